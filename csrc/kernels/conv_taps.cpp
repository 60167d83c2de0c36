// With channels last, one kernel tap is a matrix product between two lists of positions. The forward pass and the
// input gradient differ only in which list is read and which is added to.
#include "kernels/conv.h"

namespace pullback::ISA {
namespace {

constexpr Index max_source_channels = 128;
constexpr Index packed_weight_bytes = 288 << 10;
constexpr Index sum_bytes = 288 << 10;

// One side of the convolution.
template <class T>
struct Side {
    T* data;
    Box plane;
    Index channels, weight_stride;
};

template <class T>
class TapConvolution {
  public:
    TapConvolution(const ConvShape& shape, bool forward, const T* w, Side<const T> source, Side<T> target)
        : s(shape), forward(forward), w(w), source(source), target(target) {}

    void run(int threads) {
        block = std::min(panel_width<T>, round_up(target.channels, width<T>));
        const Index blocks = ceil_div(target.channels, block);
        const Index fitting = packed_weight_bytes / (s.taps() * block * Index(sizeof(T)));
        depth = even_piece(source.channels, std::min(max_source_channels, fitting), width<T>);
        depth = std::min(depth, source.channels);
        source_pitch = spread_pitch<T>(depth);
        tap_pitch = spread_pitch<T>(depth * block);

        const Index density = ceil_div(target.plane.volume(), source.plane.volume());
        Index limit = std::min<Index>(sum_bytes / (block * sizeof(T)), 256 * density);
        Tiling regions(s.images, target.plane, limit);
        while (!is_balanced(regions.count() * s.groups * blocks, threads) && limit > 48) {
            regions = Tiling(s.images, target.plane, limit = limit * 3 / 4);
        }
        const Index positions = regions.largest.positions();
        const Workspace<T> copies(regions.largest.images * most_sources(regions.largest.box) * source_pitch, threads);
        const Workspace<T> panels(s.taps() * tap_pitch, threads), sums(positions * block, threads);
        const Workspace<Index> source_rows(positions, threads), target_rows(positions, threads);

        parallel_tasks(regions.count() * s.groups * blocks, threads, [&](Index task, int slot) {
            const Scratch scratch{copies.get(slot), panels.get(slot), sums.get(slot), source_rows.get(slot),
                                  target_rows.get(slot)};
            compute_block(regions[task / (s.groups * blocks)], task / blocks % s.groups, task % blocks * block, scratch);
        });
    }

  private:
    struct Scratch {
        T *copy, *panels, *sums;
        Index *source_rows, *target_rows;
    };

    const ConvShape& s;
    bool forward;
    const T* w;
    Side<const T> source;
    Side<T> target;
    Index block = 0, depth = 0, source_pitch = 0, tap_pitch = 0;

    // The source positions that contribute to a box of targets.
    Box sources_of(const Box& targets) const {
        if (forward) return intersection(inputs_under(s, targets), source.plane);
        Box outputs;
        for (int dim = 0; dim < 3; ++dim) {
            const WindowAxis& axis = s.axes[dim];
            const Index span = axis.reach(1) - 1;
            solve_axis(outputs, dim, axis.stride, -axis.padding, targets.origin[dim] - span, targets.extent[dim] + span);
        }
        return intersection(outputs, source.plane);
    }

    Index most_sources(const Box& targets) const {
        Index count = 1;
        for (int dim = 0; dim < 3; ++dim) {
            const WindowAxis& axis = s.axes[dim];
            const Index extent = targets.extent[dim];
            const Index bound = forward ? axis.reach(extent) : ceil_div(extent + axis.reach(1) - 1, axis.stride);
            count *= std::min(bound, source.plane.extent[dim]);
        }
        return count;
    }

    void compute_block(const Region& region, Index group, Index first_target, const Scratch& scratch) const {
        const Index columns = std::min(block, target.channels - first_target);
        const T* weights = w + group * s.out_channels * s.in_channels * s.taps() + first_target * target.weight_stride;
        const Box sources = sources_of(region.box);
        fill_run(scratch.sums, T(0), region.positions() * block);
        for (Index first = 0; sources.volume() > 0 && first < source.channels; first += depth) {
            const Index count = std::min(depth, source.channels - first);
            copy_sources(scratch.copy, region, sources, group, first, count);
            for (Index channel = 0; channel < count; ++channel) {
                const Matrix<const T> by_tap{weights + (first + channel) * source.weight_stride, 1, target.weight_stride};
                pack_matrix(scratch.panels + channel * block, tap_pitch, by_tap, s.taps(), columns);
            }
            const T* panel = scratch.panels;
            for_each_point(kernel_box(s), [&](const Index(&tap)[3]) {
                if (const Index rows = list_rows(tap, region, sources, scratch)) {
                    multiply_panel<T>({rows, round_up(columns, width<T>), count, scratch.copy, scratch.source_rows, 1,
                                       panel, block, scratch.sums, scratch.target_rows, true});
                }
                panel += tap_pitch;
            });
        }
        write_targets(scratch.sums, region, group, first_target, columns);
    }

    void copy_sources(T* copy, const Region& region, const Box& sources, Index group, Index first, Index count) const {
        const Index plane = source.plane.volume();
        const Pairing rows = Pairing::of(sources, sources, source.plane);
        for (Index image = 0; image < region.images; ++image, copy += sources.volume() * source_pitch) {
            const T* data = source.data + group_offset(s, region.first_image + image, group, source.channels, plane);
            rows.for_each_row([&](Index to, Index from, Index length) {
                pack_matrix<T>(copy + to * source_pitch, source_pitch, {data + first * plane + from, 1, plane}, length,
                               count);
            });
        }
    }

    Index list_rows(const Index (&tap)[3], const Region& region, const Box& sources, const Scratch& scratch) const {
        const Box &outputs = forward ? region.box : sources, &inputs = forward ? sources : region.box;
        Index shift[3];
        const Pairing pairs = Pairing::strided(outputs_reaching(s, tap, outputs, inputs, shift), outputs, inputs, s, shift);
        Index *from = scratch.source_rows, *to = scratch.target_rows, count = 0;
        pairs.for_each_row([&](Index output, Index input, Index length) {
            for (Index x = 0; x < length; ++x, ++count, ++output, input += pairs.b.strides[2]) {
                from[count] = (forward ? input : output) * source_pitch;
                to[count] = (forward ? output : input) * block;
            }
        });
        const Index source_image = sources.volume() * source_pitch, target_image = region.box.volume() * block;
        for (Index row = count; row < count * region.images; ++row) {
            from[row] = from[row - count] + source_image;
            to[row] = to[row - count] + target_image;
        }
        return count * region.images;
    }

    void write_targets(const T* sums, const Region& region, Index group, Index first, Index count) const {
        const Index plane = target.plane.volume();
        const Pairing rows = Pairing::of(region.box, region.box, target.plane);
        for (Index image = 0; image < region.images; ++image, sums += region.box.volume() * block) {
            T* data = target.data + group_offset(s, region.first_image + image, group, target.channels, plane);
            rows.for_each_row([&](Index from, Index to, Index length) {
                copy_matrix<T>(data + first * plane + to, plane, {sums + from * block, 1, block}, count, length);
            });
        }
    }
};

template <class T>
Side<T> input_side(const ConvShape& s, T* data) { return {data, input_plane(s), s.in_channels, s.taps()}; }

template <class T>
Side<T> output_side(const ConvShape& s, T* data) {
    return {data, output_plane(s), s.out_channels, s.in_channels * s.taps()};
}

}  // namespace

template <class T>
void convolve_by_taps(const Conv<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    TapConvolution<T>(s, true, problem.w, input_side(s, problem.x), output_side(s, problem.y)).run(threads);
}

template <class T>
void convolve_by_taps(const ConvInputGrad<T>& problem, int threads) {
    const ConvShape& s = problem.shape;
    TapConvolution<T>(s, false, problem.w, output_side(s, problem.g), input_side(s, problem.dx)).run(threads);
}

template void convolve_by_taps(const Conv<float>&, int);
template void convolve_by_taps(const Conv<double>&, int);
template void convolve_by_taps(const ConvInputGrad<float>&, int);
template void convolve_by_taps(const ConvInputGrad<double>&, int);

}  // namespace pullback::ISA
