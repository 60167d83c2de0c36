// In a zero-padded copy of a region, the input under (output position, weight) lies at the sum of an offset for the
// position and one for the weight. The forward pass sums over weights, and the weight gradient over positions.
#include "kernels/conv.h"

namespace pullback::ISA {
namespace {

// A padded copy of the inputs under a region, for a block of channels.
template <class T>
class PaddedInputs {
  public:
    PaddedInputs(const ConvShape& shape, const Region& largest, Index channels)
        : shape(shape), frame(inputs_under(shape, largest.box)), channels(channels), images(largest.images) {
        pitch = frame.volume() * sizeof(T) % 1024 == 0 ? spread_pitch<T>(frame.volume()) : frame.volume();
    }

    Index size() const { return images * channels * pitch; }

    void list_weights(Index* offsets) const {
        for (Index channel = 0; channel < channels; ++channel) {
            for_each_point(kernel_box(shape), [&](const Index(&tap)[3]) {
                *offsets = channel * pitch;
                for (int dim = 0; dim < 3; ++dim) *offsets += tap[dim] * shape.axes[dim].dilation * frame.stride(dim);
                ++offsets;
            });
        }
    }

    void list_positions(Index* offsets, const Region& region) const {
        Index steps[3];
        for (int dim = 0; dim < 3; ++dim) steps[dim] = shape.axes[dim].stride * frame.stride(dim);
        const Box from_corner{{}, {region.box.extent[0], region.box.extent[1], region.box.extent[2]}};
        for (Index image = 0; image < region.images; ++image) {
            const Index first = image * channels * pitch;
            for_each_point(from_corner, [&](const Index(&point)[3]) {
                *offsets++ = first + point[0] * steps[0] + point[1] * steps[1] + point[2] * steps[2];
            });
        }
    }

    // Writes only what is not padding.
    void fill(T* copy, const T* x, const Region& region, Index group, Index first_channel, Index count) const {
        Box placed = frame;
        std::copy_n(inputs_under(shape, region.box).origin, 3, placed.origin);
        const Pairing rows = Pairing::of(intersection(placed, input_plane(shape)), placed, input_plane(shape));
        const Index plane = shape.inputs();
        for (Index image = 0; image < region.images; ++image) {
            const T* source = x + group_offset(shape, region.first_image + image, group, shape.in_channels, plane);
            for (Index channel = 0; channel < count; ++channel) {
                rows.copy_to_a(copy + (image * channels + channel) * pitch, source + (first_channel + channel) * plane);
            }
        }
    }

    bool has_padding(const Region& region) const {
        const Box read = inputs_under(shape, region.box);
        return intersection(read, input_plane(shape)).volume() < read.volume();
    }

  private:
    const ConvShape& shape;
    Box frame;
    Index channels, images, pitch;
};

}  // namespace

template <class T>
void convolve_by_windows(const Conv<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Index taps = s.taps(), plane = s.outputs(), weights = s.in_channels * taps;
    Index limit = 768, block = even_piece(s.out_channels, 2 * panel_width<T>, panel_width<T>);
    Tiling regions(s.images, output_plane(s), limit);
    while (!is_balanced(regions.count() * s.groups * ceil_div(s.out_channels, block), threads) && limit > 48) {
        if (block > panel_width<T>) {
            block = panel_width<T>;
        } else {
            regions = Tiling(s.images, output_plane(s), limit = limit * 3 / 4);
        }
    }
    const Index blocks = ceil_div(s.out_channels, block), pitch = spread_pitch<T>(std::min(block, s.out_channels));
    const Index channels = even_piece(s.in_channels, max_depth / taps), most_rows = regions.largest.positions();
    const PaddedInputs<T> inputs(s, regions.largest, channels);
    const Workspace<T> copies(inputs.size(), threads), panels(channels * taps * panel_width<T>, threads);
    const Workspace<T> sums(most_rows * pitch, threads);
    const Workspace<Index> weight_offsets(channels * taps), position_offsets(most_rows, threads);
    inputs.list_weights(weight_offsets.get());

    parallel_tasks(regions.count() * s.groups * blocks, threads, [&](Index task, int slot) {
        const Region region = regions[task / (s.groups * blocks)];
        const Index group = task / blocks % s.groups, first_out = task % blocks * block;
        const Index outs = std::min(block, s.out_channels - first_out);
        const T* w = problem.w + (group * s.out_channels + first_out) * weights;
        inputs.list_positions(position_offsets.get(slot), region);
        if (inputs.has_padding(region)) fill_run(copies.get(slot), T(0), inputs.size());

        for (Index channel = 0; channel < s.in_channels; channel += channels) {
            const Index count = std::min(channels, s.in_channels - channel), depth = count * taps;
            inputs.fill(copies.get(slot), problem.x, region, group, channel, count);
            for (Index out = 0; out < outs; out += panel_width<T>) {
                const Index columns = std::min(panel_width<T>, outs - out), step = round_up(columns, width<T>);
                pack_matrix<T>(panels.get(slot), step, {w + out * weights + channel * taps, 1, weights}, depth,
                               columns);
                multiply_panel<T>({region.positions(), step, depth, copies.get(slot), position_offsets.get(slot),
                                   weight_offsets.get(), panels.get(slot), step, sums.get(slot) + out, pitch,
                                   channel > 0});
            }
        }

        for (Index image = 0; image < region.images; ++image) {
            const T* sum = sums.get(slot) + image * region.box.volume() * pitch;
            T* y = problem.y + group_offset(s, region.first_image + image, group, s.out_channels, plane);
            unpack_channels_last(y + first_out * plane, output_plane(s), outs, region.box, sum, pitch, region.box);
        }
    });
}

template <class T>
void convolve_by_windows(const ConvWeightGrad<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Index taps = s.taps(), plane = s.outputs(), weights = s.in_channels * taps;
    const Tiling regions(s.images, output_plane(s), max_depth);
    const Index block = even_piece(s.out_channels, 2 * panel_width<T>, panel_width<T>);
    const Index channels = even_piece(s.in_channels, 512 / taps);
    const Index out_blocks = ceil_div(s.out_channels, block), in_blocks = ceil_div(s.in_channels, channels);
    const Index blocks = s.groups * in_blocks * out_blocks, most_steps = regions.largest.positions();

    const Index pitch = spread_pitch<T>(std::min(block, s.out_channels));
    const PaddedInputs<T> inputs(s, regions.largest, channels);
    const Workspace<T> copies(inputs.size(), threads), panels(most_steps * panel_width<T>, threads);
    const Workspace<T> sums(channels * taps * pitch, threads);
    const Workspace<Index> weight_offsets(channels * taps), position_offsets(most_steps, threads);
    const PartialGradients<T> partials(problem, blocks, regions.count(), threads);
    const Index parts = partials.parts;
    inputs.list_weights(weight_offsets.get());

    parallel_tasks(parts * blocks, threads, [&](Index task, int slot) {
        const Index part = task / blocks, group = task % blocks / (in_blocks * out_blocks);
        const Index first_in = task / out_blocks % in_blocks * channels, first_out = task % out_blocks * block;
        const Index ins = std::min(channels, s.in_channels - first_in),
                    outs = std::min(block, s.out_channels - first_out);
        const Index begin = regions.count() * part / parts, end = regions.count() * (part + 1) / parts;

        for (Index index = begin; index < end; ++index) {
            const Region region = regions[index];
            const bool moved = index == begin || regions.boxes() > 1;
            if (moved && inputs.has_padding(region)) fill_run(copies.get(slot), T(0), inputs.size());
            inputs.fill(copies.get(slot), problem.x, region, group, first_in, ins);
            inputs.list_positions(position_offsets.get(slot), region);
            for (Index out = 0; out < outs; out += panel_width<T>) {
                const Index columns = std::min(panel_width<T>, outs - out), step = round_up(columns, width<T>);
                for (Index image = 0; image < region.images; ++image) {
                    const T* g = problem.g + group_offset(s, region.first_image + image, group, s.out_channels, plane);
                    pack_channels_last(panels.get(slot) + image * region.box.volume() * step, step, region.box,
                                       g + (first_out + out) * plane, output_plane(s), columns);
                }
                multiply_panel<T>({ins * taps, step, region.positions(), copies.get(slot), weight_offsets.get(),
                                   position_offsets.get(slot), panels.get(slot), step, sums.get(slot) + out, pitch,
                                   index > begin});
            }
        }
        T* dw = partials[part] + (group * s.out_channels + first_out) * weights + first_in * taps;
        copy_matrix<T>(dw, weights, {sums.get(slot), 1, pitch}, outs, ins * taps);
    });
    partials.add_up();
}

template void convolve_by_windows(const Conv<float>&, int);
template void convolve_by_windows(const Conv<double>&, int);
template void convolve_by_windows(const ConvWeightGrad<float>&, int);
template void convolve_by_windows(const ConvWeightGrad<double>&, int);

}  // namespace pullback::ISA
