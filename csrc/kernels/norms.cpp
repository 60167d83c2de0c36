// Batch and layer normalisation. With u = (x - mean) / sqrt(var + eps) and h the gradient of u:
// dx = (h - mean(h) - u mean(h u)) / sqrt(var + eps).
#include "kernels/slices.h"

namespace pullback::ISA {
namespace {

template <class T>
int norm_threads(AxisSplit shape, Index sets) {
    return threads_for(0.15 * sizeof(T) * double(shape.size()) + 60.0 * double(sets));
}

// The arrays of the full shape that a kernel reads and writes. `g` is optional, and `out` may be `x`.
template <class T>
struct Full {
    const T *x, *g;
    T* out;
};

// Channels of a few elements, as in instance norm, are transposed so that each takes a lane.
template <class T, class Body>
void parallel_short_channels(AxisSplit shape, Full<T> full, const Body& body) {
    const Index length = shape.inner, slices = ceil_div(shape.length, width<T>), size = length * width<T>;
    const int threads = norm_threads<T>(shape, slices);
    const Workspace<T> buffers(3 * size, threads);
    parallel_ranges(slices, threads, 1, [&](Index begin, Index end, int slot) {
        T *x = buffers.get(slot), *g = x + size, *out = g + size;
        for (Index channel = begin * width<T>; channel < end * width<T>; channel += width<T>) {
            const Index lanes = std::min(width<T>, shape.length - channel), first = channel * length;
            pack_matrix<T>(x, width<T>, {full.x + first, 1, length}, length, lanes);
            if (full.g) pack_matrix<T>(g, width<T>, {full.g + first, 1, length}, length, lanes);
            body({0, length, width<T>, lanes, true}, channel, {x, g, out});
            copy_matrix<T>(full.out + first, length, {out, 1, width<T>}, lanes, length);
        }
    });
}

// Calls body(slice, first channel, arrays) on slices that cover every channel.
template <class T, class Body>
void parallel_channels(AxisSplit shape, Full<T> full, const Body& body) {
    if (shape.outer == 1 && shape.inner <= 4 * width<T>) return parallel_short_channels(shape, full, body);
    if (const AxisSplit columns{1, shape.outer, shape.length}; shape.inner == 1 && suits_strips<T>(columns)) {
        return parallel_strips(columns, norm_threads<T>(shape, 0), full.x, full.g, full.out,
                               [&](Slice<T> slice, Index channel, T* x, const T* g) {
                                   body(slice, channel, {x, g, x});
                               });
    }
    const Index together = shape.inner == 1 ? width<T> : 1, slices = ceil_div(shape.length, together);
    parallel_ranges(slices, norm_threads<T>(shape, slices), 1, [&](Index begin, Index end, int) {
        for (Index channel = begin * together; channel < end * together; channel += together) {
            const Index length = shape.inner == 1 ? std::min(together, shape.length - channel) : shape.inner;
            const Slice<T> slice{channel * shape.inner, shape.outer, shape.length * shape.inner, length,
                                 shape.inner == 1};
            body(slice, channel, full);
        }
    });
}

// Two passes, since a sum of squares would cancel when the mean is large.
template <class T>
INLINE std::array<Vec<T>, 2> mean_and_variance(const Slice<T>& slice, const T* x) {
    const Vec<T> mean = slice.sum([&](Index at, auto lanes) { return load(x + at, lanes); }) / slice.count();
    const Vec<T> squares = slice.sum([&](Index at, auto lanes) {
        const Vec<T> centred = load(x + at, lanes) - mean;
        return centred * centred;
    });
    return {mean, squares / slice.count()};
}

template <class T>
void batch_norm(const Norm<T>& p) {
    parallel_channels<T>(p.shape, {p.x, nullptr, p.y}, [&](const Slice<T> slice, Index channel, const Full<T> full) {
        const std::array<Vec<T>, 2> moments = mean_and_variance(slice, full.x);
        const Vec<T> mean = moments[0], bias = p.bias ? slice.read(p.bias + channel) : Vec<T>{};
        const Vec<T> scale = (p.weight ? slice.read(p.weight + channel) : splat<Vec<T>>(1)) / sqrt(moments[1] + p.eps);
        slice.write(p.mean + channel, mean);
        slice.write(p.var + channel, moments[1]);
        slice.each([&](Index at, auto lanes) {
            store(full.out + at, multiply_add(load(full.x + at, lanes) - mean, scale, bias), lanes);
        });
    });
}

template <class T>
void batch_norm_backward(const NormBackward<T>& p) {
    parallel_channels<T>(p.shape, {p.x, p.g, p.dx}, [&](const Slice<T> slice, Index channel, const Full<T> full) {
        const Vec<T> mean = slice.read(p.mean + channel), inverse = 1 / sqrt(slice.read(p.var + channel) + p.eps);
        const std::array<Vec<T>, 2> sums = slice.template sums<2>([&](Index at, auto lanes) {
            const Vec<T> g = load(full.g + at, lanes);
            return std::array<Vec<T>, 2>{g, g * (load(full.x + at, lanes) - mean)};
        });
        const Vec<T> dweight = sums[1] * inverse;
        slice.write(p.dbias + channel, sums[0]);
        slice.write(p.dweight + channel, dweight);
        const Vec<T> shift = sums[0] / slice.count(), slope = -dweight / slice.count() * inverse;
        const Vec<T> scale = p.weight ? inverse * slice.read(p.weight + channel) : inverse;
        slice.each([&](Index at, auto lanes) {
            const Vec<T> centred = load(full.x + at, lanes) - mean;
            store(full.out + at, multiply_add(centred, slope, load(full.g + at, lanes) - shift) * scale, lanes);
        });
    });
}

template <class T>
void layer_norm(const Norm<T>& problem) {
    const Index rows = problem.shape.outer, length = problem.shape.length;
    if (!problem.weight && !problem.bias) {
        Norm<T> rows_as_channels = problem;
        rows_as_channels.shape = {1, rows, length};
        return batch_norm(rows_as_channels);
    }
    parallel_ranges(rows, norm_threads<T>(problem.shape, rows), 1, [&](Index begin, Index end, int) {
        const Norm<T> p = problem;
        const Slice<T> slice = row_slice<T>(0, length);
        for (Index row = begin; row < end; ++row) {
            const T* x = p.x + row * length;
            T* y = p.y + row * length;
            const std::array<Vec<T>, 2> moments = mean_and_variance(slice, x);
            const Vec<T> inverse = 1 / sqrt(moments[1] + p.eps);
            p.mean[row] = moments[0][0];
            p.var[row] = moments[1][0];
            slice.each([&](Index at, auto lanes) {
                Vec<T> value = (load(x + at, lanes) - moments[0]) * inverse;
                if (p.weight) value *= load(p.weight + at, lanes);
                if (p.bias) value += load(p.bias + at, lanes);
                store(y + at, value, lanes);
            });
        }
    });
}

template <class T>
INLINE void layer_norm_backward_row(const NormBackward<T>& p, Index row, T* dweight, T* dbias) {
    const Slice<T> slice = row_slice<T>(0, p.shape.length);
    const T *x = p.x + row * slice.length, *g = p.g + row * slice.length;
    T* dx = p.dx + row * slice.length;
    const Vec<T> mean = splat<Vec<T>>(p.mean[row]), inverse = 1 / sqrt(splat<Vec<T>>(p.var[row] + p.eps));
    const auto unit = [&](Index at, auto lanes) { return (load(x + at, lanes) - mean) * inverse; };
    const auto weighted = [&](Index at, auto lanes) {
        return p.weight ? load(g + at, lanes) * load(p.weight + at, lanes) : load(g + at, lanes);
    };
    const std::array<Vec<T>, 2> sums = slice.template sums<2>([&](Index at, auto lanes) {
        return std::array<Vec<T>, 2>{weighted(at, lanes), weighted(at, lanes) * unit(at, lanes)};
    });
    const Vec<T> shift = sums[0] / slice.count(), slope = -sums[1] / slice.count();
    slice.each([&](Index at, auto lanes) INLINE_LAMBDA {
        const Vec<T> u = unit(at, lanes), gradient = load(g + at, lanes);
        store(dx + at, multiply_add(u, slope, weighted(at, lanes) - shift) * inverse, lanes);
        store(dweight + at, multiply_add(gradient, u, load(dweight + at, lanes)), lanes);
        store(dbias + at, gradient + load(dbias + at, lanes), lanes);
    });
}

template <class T>
void layer_norm_backward(const NormBackward<T>& problem) {
    const Index rows = problem.shape.outer, length = problem.shape.length;
    const Index block = std::clamp<Index>(rows / 8, 4, 32), blocks = ceil_div(rows, block);
    const Workspace<T> dweights(blocks * length), dbiases(blocks * length);
    parallel_tasks(blocks, norm_threads<T>(problem.shape, rows), [&](Index index, int) {
        const NormBackward<T> p = problem;
        T *dweight = dweights.get() + index * length, *dbias = dbiases.get() + index * length;
        fill_run(dweight, T(0), length);
        fill_run(dbias, T(0), length);
        for (Index row = index * block; row < std::min(rows, (index + 1) * block); ++row) {
            layer_norm_backward_row(p, row, dweight, dbias);
        }
    });
    compute(Reduce<T>{Reducer::sum, {1, blocks, length}, dweights.get(), problem.dweight});
    compute(Reduce<T>{Reducer::sum, {1, blocks, length}, dbiases.get(), problem.dbias});
}

template <class T>
void run(const Norm<T>& problem) {
    problem.kind == NormKind::batch ? batch_norm(problem) : layer_norm(problem);
}

template <class T>
void run(const NormBackward<T>& problem) {
    problem.kind == NormKind::batch ? batch_norm_backward(problem) : layer_norm_backward(problem);
}

}  // namespace

EXPORT_KERNEL(Norm)
EXPORT_KERNEL(NormBackward)

}  // namespace pullback::ISA
