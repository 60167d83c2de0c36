// Convolution of float32 images by tiles, with the algorithms of winograd.h. Each sum of a tile is a row of one matrix
// product over the channels.
//
// The transforms add and subtract neighbours, which the plain sum does not. So the result is given up, and the caller
// takes the plain sum, if it is not finite or if a weight is exactly zero, as in a masked kernel.
#include "kernels/conv.h"
#include "kernels/winograd.h"

namespace pullback::ISA {
namespace {

using V = Vec<float>;
constexpr Index lanes = width<float>, panel = panel_width<float>;

template <class Method>
struct Counts {
    static constexpr int terms = std::size(Method::inputs), taps = std::size(Method::weights[0]);
    static constexpr int tile = std::size(Method::outputs), sums = terms / Method::phases;

    // Which of a tile's sums the term (i, j) goes to, and which of that sum's terms it is.
    static constexpr int sum_of(int i, int j) { return i / Method::phases * sums + j / Method::phases; }
    static constexpr int phase_of(int i, int j) { return i % Method::phases * Method::phases + j % Method::phases; }
    static Index depth(Index channels) { return Method::phases * Method::phases * channels; }
    static Box tiles_over(const Box& outputs) {
        return {{}, {1, ceil_div(outputs.extent[1], tile), ceil_div(outputs.extent[2], tile)}};
    }
};

// For each thread, a stack of matrices.
class Matrices {
  public:
    const Index pitch, stride;

    Matrices(Index count, Index rows, Index columns, int threads)
        : pitch(spread_pitch<float>(columns)),
          stride(spread_pitch<float>(rows * pitch)),
          memory(count * stride, threads) {}
    float* get(int slot) const { return memory.get(slot); }

  private:
    Workspace<float> memory;
};

// Moves a block of channels between images and tiles, by way of a copy with channels last. The points of a tile that
// lie outside the image share the copy's first row.
class TiledImages {
  public:
    // Tiles are `span` wide and `step` apart, and the first begins at minus the padding.
    struct Grid {
        Box plane;
        Index channels, span, step, top_padding, left_padding;
    };

    TiledImages(const Grid& grid, const Box& most_tiles, Index block, int threads)
        : grid(grid),
          pitch(spread_pitch<float>(block)),
          copies((frame_of(most_tiles).volume() + 1) * pitch, threads),
          offsets(frame_of(most_tiles).volume(), threads) {}

    // Calls write(tile, channel, i, j, value) with the transform of each tile.
    template <class Map, class Write>
    void split(const float* images, const Region& region, Index first, Index count, int slot,
               const Write& write) const {
        float* copy = copies.get(slot);
        const Box part = list_points(region.box, slot);
        fill_run(copy, 0.f, pitch);
        for (Index image = 0; image < region.images; ++image) {
            pack_channels_last(copy + pitch, pitch, part, images + offset_of(region, image, first), grid.plane, count);
            for_each_tile(region, image, count, slot, [=](Index tile, Index channel, auto point) INLINE_LAMBDA {
                Map::apply([&](int i, int j) INLINE_LAMBDA { return load(point(i, j)); },
                           [&](int i, int j, V value) INLINE_LAMBDA { write(tile, channel, i, j, value); });
            });
        }
    }

    // The reverse, with read(tile, channel, i, j). Returns whether all was finite.
    template <class Map, class Read>
    bool join(float* images, const Region& region, Index first, Index count, int slot, const Read& read) const {
        const Box part = list_points(region.box, slot);
        V total{};
        for (Index image = 0; image < region.images; ++image) {
            for_each_tile(region, image, count, slot, [=, &total](Index tile, Index channel, auto point) INLINE_LAMBDA {
                V of_tile{};
                Map::apply([&](int i, int j) INLINE_LAMBDA { return read(tile, channel, i, j); },
                           [&](int i, int j, V value) INLINE_LAMBDA { store(point(i, j), value), of_tile += value; });
                total += of_tile * 0;
            });
            unpack_channels_last(images + offset_of(region, image, first), grid.plane, count, part,
                                 copies.get(slot) + pitch, pitch, part);
        }
        return !any(total != total);
    }

  private:
    const Grid grid;
    const Index pitch;
    const Workspace<float> copies;
    const Workspace<Index> offsets;

    Box frame_of(const Box& tiles) const {
        return {{0, tiles.origin[1] * grid.step - grid.top_padding, tiles.origin[2] * grid.step - grid.left_padding},
                {1, (tiles.extent[1] - 1) * grid.step + grid.span, (tiles.extent[2] - 1) * grid.step + grid.span}};
    }

    Index offset_of(const Region& region, Index image, Index channel) const {
        return ((region.first_image + image) * grid.channels + channel) * grid.plane.volume();
    }

    // Notes where each point of the frame lies in the copy, and returns the part of the image that the copy holds.
    Box list_points(const Box& tiles, int slot) const {
        const Box frame = frame_of(tiles), part = intersection(frame, grid.plane);
        Index* listed = offsets.get(slot);
        std::fill_n(listed, frame.volume(), 0);
        Index row = 0;
        for_each_point(part, [&](const Index(&point)[3]) { listed[frame.offset_of(point)] = ++row * pitch; });
        return part;
    }

    template <class Body>
    INLINE void for_each_tile(const Region& region, Index image, Index count, int slot, const Body& body) const {
        const Index across = frame_of(region.box).extent[2], step = grid.step;
        Index tile = image * region.box.volume();
        for (Index y = 0; y < region.box.extent[1]; ++y) {
            for (Index x = 0; x < region.box.extent[2]; ++x, ++tile) {
                const Index* corner = offsets.get(slot) + (y * across + x) * step;
                for (Index channel = 0; channel < count; channel += lanes) {
                    float* copy = copies.get(slot) + channel;
                    body(tile, channel, [=](int i, int j) INLINE_LAMBDA { return copy + corner[i * across + j]; });
                }
            }
        }
    }
};

// The inputs' terms, as one matrix for each sum, with a row for each tile and a column for each phase and channel.
template <class Method>
void split_inputs(const TiledImages& images, const float* x, const Region& region, Index first, Index count,
                  const Matrices& terms, int slot) {
    using N = Counts<Method>;
    images.split<Transform<Method::inputs>>(
        x, region, first, count, slot,
        [target = terms.get(slot), pitch = terms.pitch, stride = terms.stride, count](Index tile, Index channel, int i,
                                                                                      int j, V value) INLINE_LAMBDA {
            store(target + tile * pitch + channel + N::sum_of(i, j) * stride + N::phase_of(i, j) * count, value);
        });
}

// A convolution or a transposed one.
struct Filtering {
    Index images, ins, outs;
    Box input, output;
    Index top_padding, left_padding;
    const float* x;
    Matrix<const float> kernels;  // [ins, outs], each with contiguous taps
    float* y;
};

// The weights' terms, as one panel for each block of output channels and each sum.
template <class Method>
class WeightPanels {
  public:
    using N = Counts<Method>;
    std::atomic<bool> has_zero{false};

    WeightPanels(const Filtering& f, int threads)
        : stride(spread_pitch<float>(N::depth(f.ins) * panel)), memory(ceil_div(f.outs, panel) * sums * stride) {
        parallel_ranges(ceil_div(f.outs, panel) * f.ins, threads, 1, [&](Index begin, Index end, int) {
            for (Index row = begin; row < end; ++row) transform(f, row % f.ins, row / f.ins * panel);
        });
    }
    float* get(Index first_out, int sum) const { return memory.get() + (first_out / panel * sums + sum) * stride; }

  private:
    static constexpr int taps = N::taps * N::taps, sums = N::sums * N::sums;
    const Index stride;
    const Workspace<float> memory;

    void transform(const Filtering& f, Index in, Index first_out) {
        const Index count = std::min(panel, f.outs - first_out), ins = f.ins, sum_stride = stride;
        alignas(memory::alignment) float by_tap[taps * panel];
        pack_matrix<float>(by_tap, panel, {f.kernels.at(in, first_out), 1, f.kernels.column_stride}, taps, count);
        for (Index out = 0; out < count; out += lanes) {
            float* target = get(first_out, 0) + in * panel + out;
            V least = splat<V>(1);
            Transform<Method::weights>::apply(
                [&](int i, int j) INLINE_LAMBDA {
                    const V weight = load(by_tap + (i * N::taps + j) * panel + out);
                    least = smaller(abs(weight), least);
                    return weight;
                },
                [&](int i, int j, V value) INLINE_LAMBDA {
                    store(target + N::sum_of(i, j) * sum_stride + N::phase_of(i, j) * ins * panel, value);
                });
            if (any(first_lanes(least, count - out, splat<V>(1)) == 0)) has_zero = true;
        }
    }
};

template <class Method>
bool filter(const Filtering& f, int threads) {
    using N = Counts<Method>;
    const WeightPanels<Method> weights(f, threads);
    if (weights.has_zero) return false;

    // A region's terms should stay in the second-level cache, and each panel be used for enough of them.
    const Index depth = N::depth(f.ins), piece = even_piece(depth, max_depth);
    Index limit = std::clamp<Index>((96 << 10) / (N::sums * N::sums * (depth + panel)), 64, 128), block = f.outs;
    Tiling regions(f.images, N::tiles_over(f.output), limit);
    while (!is_balanced(regions.count() * ceil_div(f.outs, block), threads) && limit > 12) {
        if (limit <= 64 && block > 2 * panel) {
            block = round_up(ceil_div(block, 2), panel);
        } else {
            regions = Tiling(f.images, N::tiles_over(f.output), limit = limit * 3 / 4);
        }
    }
    const Index blocks = ceil_div(f.outs, block), most_tiles = regions.largest.positions();
    const TiledImages inputs(
        {f.input, f.ins, std::size(Method::inputs[0]), Method::input_step, f.top_padding, f.left_padding},
        regions.largest.box, f.ins, threads);
    const TiledImages outputs({f.output, f.outs, N::tile, N::tile, 0, 0}, regions.largest.box, panel, threads);
    const Matrices terms(N::sums * N::sums, most_tiles, depth, threads);
    const Matrices sums(N::sums * N::sums, most_tiles, std::min(panel, f.outs), threads);
    std::atomic<bool> is_finite{true};

    parallel_tasks(regions.count() * blocks, threads, [&](Index task, int slot) {
        const Region region = regions[task / blocks];
        split_inputs<Method>(inputs, f.x, region, 0, f.ins, terms, slot);
        const Index begin = task % blocks * block, end = std::min(begin + block, f.outs);
        for (Index out = begin; out < end; out += panel) {
            const Index count = std::min(panel, end - out);
            for (int sum = 0; sum < N::sums * N::sums; ++sum) {
                for (Index k = 0; k < depth; k += piece) {
                    multiply_panel<float>({region.positions(), round_up(count, lanes), std::min(piece, depth - k),
                                           terms.get(slot) + sum * terms.stride + k, terms.pitch, 1,
                                           weights.get(out, sum) + k * panel, panel, sums.get(slot) + sum * sums.stride,
                                           sums.pitch, k > 0});
                }
            }
            const auto read = [source = sums.get(slot), pitch = sums.pitch, stride = sums.stride](
                                  Index tile, Index channel, int i, int j) INLINE_LAMBDA {
                return load(source + tile * pitch + channel + (i * N::sums + j) * stride);
            };
            if (!outputs.join<Transform<Method::outputs>>(f.y, region, out, count, slot, read)) is_finite = false;
        }
    });
    return is_finite;
}

// The adjoint of `filter` in the weights. A kernel's entries are differences of its sums, so one that is lost in their
// rounding, above all one that should be zero, is summed again the plain way.
template <class Method>
class WeightGradient {
  public:
    using N = Counts<Method>;

    WeightGradient(const ConvWeightGrad<float>& problem)
        : problem(problem), s(problem.shape), regions(s.images, N::tiles_over(output_plane(s)), 64) {}

    bool run(int threads) {
        const Index in_block = even_piece(s.in_channels, 64 / Method::phases, lanes);
        const Index out_block = even_piece(s.out_channels, 128, lanes), most_tiles = regions.largest.positions();
        const Index out_blocks = ceil_div(s.out_channels, out_block);
        const Index blocks = ceil_div(s.in_channels, in_block) * out_blocks;
        const TiledImages inputs({input_plane(s), s.in_channels, std::size(Method::inputs[0]), Method::input_step,
                                  s.axes[1].padding, s.axes[2].padding},
                                 regions.largest.box, in_block, threads);
        const TiledImages outputs({output_plane(s), s.out_channels, N::tile, N::tile, 0, 0}, regions.largest.box,
                                  out_block, threads);
        const Matrices terms(N::sums * N::sums, most_tiles, N::depth(in_block), threads);
        const Matrices slopes(N::sums * N::sums, most_tiles, out_block, threads);
        const Matrices sums(N::sums * N::sums, N::depth(in_block), out_block, threads);
        const PartialGradients<float> partials(problem, blocks, regions.count(), threads);

        parallel_tasks(partials.parts * blocks, threads, [&](Index task, int slot) {
            const Index part = task / blocks, in = task % blocks / out_blocks * in_block,
                        out = task % out_blocks * out_block;
            const Share share{in,
                              std::min(in_block, s.in_channels - in),
                              out,
                              std::min(out_block, s.out_channels - out),
                              regions.count() * part / partials.parts,
                              regions.count() * (part + 1) / partials.parts};
            for (Index index = share.begin; index < share.end; ++index) {
                const Region region = regions[index];
                split_inputs<Method>(inputs, problem.x, region, in, share.ins, terms, slot);
                outputs.split<Transform<Method::outputs, true>>(
                    problem.g, region, out, share.outs, slot,
                    [target = slopes.get(slot), pitch = slopes.pitch, stride = slopes.stride](Index tile, Index channel,
                                                                                              int i, int j, V value)
                        INLINE_LAMBDA { store(target + tile * pitch + channel + (i * N::sums + j) * stride, value); });
                for (int sum = 0; sum < N::sums * N::sums; ++sum) {
                    multiply_panel<float>({N::depth(share.ins), round_up(share.outs, lanes), region.positions(),
                                           terms.get(slot) + sum * terms.stride, 1, terms.pitch,
                                           slopes.get(slot) + sum * slopes.stride, slopes.pitch,
                                           sums.get(slot) + sum * sums.stride, sums.pitch, index > share.begin});
                }
            }
            if (!join(partials[part], share, sums, slot)) is_sound = false;
        });
        if (is_sound) partials.add_up();
        return is_sound;
    }

  private:
    static constexpr int taps = N::taps * N::taps;
    static constexpr float lost = 0x1p-15;  // of the kernel's largest entry

    // Of the channels and the regions.
    struct Share {
        Index first_in, ins, first_out, outs, begin, end;
    };

    const ConvWeightGrad<float>& problem;
    const ConvShape& s;
    const Tiling regions;
    std::atomic<bool> is_sound{true};

    bool join(float* dw, const Share& share, const Matrices& sums, int slot) const {
        Index repairs_left = share.ins * share.outs * taps / 64;
        for (Index out = 0; out < share.outs; out += lanes) {
            const Index count = std::min(lanes, share.outs - out), first_out = share.first_out + out;
            for (Index in = 0; in < share.ins; ++in) {
                const float* source = sums.get(slot) + in * sums.pitch + out;
                V entries[taps], largest{}, least = splat<V>(infinity<float>), total{};
                Transform<Method::weights, true>::apply(
                    [&](int i, int j) INLINE_LAMBDA {
                        return load(source + N::sum_of(i, j) * sums.stride +
                                    N::phase_of(i, j) * share.ins * sums.pitch);
                    },
                    [&](int i, int j, V value) INLINE_LAMBDA {
                        entries[i * N::taps + j] = value, total += value, largest = larger(abs(value), largest);
                        least = value == 0 ? least : smaller(abs(value), least);
                    });
                if (any(total * 0 != 0)) return false;
                for (Index at = 0; any(least < lost * largest) && at < taps * count; ++at) {
                    const Index tap = at / count, lane = at % count;
                    if (entries[tap][lane] == 0 || std::abs(entries[tap][lane]) >= lost * largest[lane]) continue;
                    if (--repairs_left < 0) return false;
                    entries[tap][lane] = plain_sum(share, first_out + lane, share.first_in + in, tap);
                }
                copy_matrix<float>(dw + (first_out * s.in_channels + share.first_in + in) * taps, s.in_channels * taps,
                                   {reinterpret_cast<const float*>(entries), 1, lanes}, count, taps);
            }
        }
        return true;
    }

    float plain_sum(const Share& share, Index out, Index in, Index tap) const {
        const Index shift[3] = {0, tap / N::taps - s.axes[1].padding, tap % N::taps - s.axes[2].padding};
        Box reaching;
        for (int dim = 0; dim < 3; ++dim)
            solve_axis(reaching, dim, s.axes[dim].stride, shift[dim], 0, s.axes[dim].input);
        reaching = intersection(reaching, output_plane(s));
        double sum = 0;
        for (Index index = share.begin; index < share.end; ++index) {
            Region region = regions[index];
            for (int dim : {1, 2}) region.box.origin[dim] *= N::tile, region.box.extent[dim] *= N::tile;
            const Pairing pairs =
                Pairing::strided(intersection(reaching, region.box), output_plane(s), input_plane(s), s, shift);
            for (Index image = region.first_image; image < region.first_image + region.images; ++image) {
                const float* g = problem.g + (image * s.out_channels + out) * s.outputs();
                const float* x = problem.x + (image * s.in_channels + in) * s.inputs();
                pairs.for_each_row([&](Index output, Index input, Index length) {
                    for (Index k = 0; k < length; ++k) sum += double(g[output + k]) * x[input + k * s.axes[2].stride];
                });
            }
        }
        return float(sum);
    }
};

// Whether the kernel is square, with these taps and this stride, and there is enough work to pay for the transforms.
bool suits(const ConvShape& s, Index taps, Index stride) {
    const auto fits = [&](const WindowAxis& axis) {
        return axis.kernel == taps && axis.stride == stride && axis.dilation == 1 && axis.padding < taps &&
               axis.output >= (stride == 1 || axis.output % 2 == 0 ? 4 : 15);
    };
    const bool is_flat =
        s.axes[0].input == 1 && s.axes[0].output == 1 && s.axes[0].kernel == 1 && s.axes[0].padding == 0;
    const bool fills_lanes = stride == 1 || s.in_channels % lanes == 0;  // so that phases begin at whole vectors
    // The more the weights' terms outgrow the cache, the more tiles must share them.
    const Index fewest_outputs = std::max<Index>(256, s.in_channels * s.out_channels * stride / 256);
    return is_flat && fits(s.axes[1]) && fits(s.axes[2]) && s.groups == 1 && fills_lanes && !s.holds_pairs &&
           std::min(s.in_channels, s.out_channels) >= 16 * stride && s.images * s.outputs() >= fewest_outputs;
}

}  // namespace

bool convolve_by_tiles(const Conv<float>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Filtering f{s.images,          s.in_channels,   s.out_channels,
                      input_plane(s),    output_plane(s), s.axes[1].padding,
                      s.axes[2].padding, problem.x,       {problem.w, s.taps(), s.in_channels * s.taps()},
                      problem.y};
    return suits(s, 3, 1) ? filter<ThreeTaps>(f, threads) : suits(s, 4, 2) && filter<FourTaps>(f, threads);
}

bool convolve_by_tiles(const ConvInputGrad<float>& problem, int threads) {
    const ConvShape& s = problem.shape;
    const Filtering f{s.images,
                      s.out_channels,
                      s.in_channels,
                      output_plane(s),
                      input_plane(s),
                      2 - s.axes[1].padding,
                      2 - s.axes[2].padding,
                      problem.g,
                      {problem.w, s.in_channels * s.taps(), s.taps()},
                      problem.dx};
    if (suits(s, 3, 1)) return filter<ThreeTapsTransposed>(f, threads);
    return suits(s, 4, 2) && s.axes[1].padding == 1 && s.axes[2].padding == 1 && filter<FourTapsTransposed>(f, threads);
}

bool convolve_by_tiles(const ConvWeightGrad<float>& problem, int threads) {
    if (suits(problem.shape, 3, 1)) return WeightGradient<ThreeTaps>(problem).run(threads);
    return suits(problem.shape, 4, 2) && WeightGradient<FourTaps>(problem).run(threads);
}

}  // namespace pullback::ISA
