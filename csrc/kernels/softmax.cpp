#include "kernels/slices.h"
#include "simd/math.h"

namespace pullback::ISA {
namespace {

// Calls body(slice, a, b, out) on slices that cover every line along the middle axis. `b` is optional, and the body
// must allow `out` to be `a`.
template <class T, class Body>
void parallel_lines(AxisSplit shape, const T* a, const T* b, T* out, const Body& body) {
    const Index strips = ceil_div(shape.inner, width<T>), slices = shape.outer * strips;
    const int threads = threads_for(0.2 * sizeof(T) * double(shape.size()) + 50.0 * double(slices));
    if (suits_strips<T>(shape)) {
        return parallel_strips(shape, threads, a, b, out, [&](Slice<T> slice, Index, T* a_copy, const T* b_copy) {
            body(slice, a_copy, b_copy, a_copy);
        });
    }
    parallel_ranges(slices, threads, 1, [&](Index begin, Index end, int) {
        for (Index index = begin; index < end; ++index) {
            Slice<T> slice = row_slice<T>(index * shape.length, shape.length);
            if (shape.inner > 1) {
                const Index column = index % strips * width<T>;
                slice = {index / strips * shape.length * shape.inner + column, shape.length, shape.inner,
                         std::min(width<T>, shape.inner - column), true};
            }
            body(slice, a, b, out);
        }
    });
}

template <class T>
void run(const Softmax<T>& p) {
    parallel_lines<T>(p.shape, p.x, nullptr, p.y, [&](const Slice<T> line, const T* x, const T*, T* y) {
        const Vec<T> peak = line.peak(x);
        const bool logarithm = p.logarithm;
        const Vec<T> total = line.sum([&](Index at, auto lanes) INLINE_LAMBDA {
            const Vec<T> weight = decay(first_lanes(load(x + at, lanes) - peak, lanes));
            if (!logarithm) store(y + at, weight, lanes);
            return weight;
        });
        if (logarithm) {
            const Vec<T> shift = log(total);
            line.each([&](Index at, auto lanes) { store(y + at, load(x + at, lanes) - peak - shift, lanes); });
        } else {
            const Vec<T> scale = 1 / total;
            line.each([&](Index at, auto lanes) { store(y + at, load(y + at, lanes) * scale, lanes); });
        }
    });
}

template <class T>
void run(const SoftmaxBackward<T>& p) {
    parallel_lines<T>(p.shape, p.g, p.y, p.dx, [&](const Slice<T> line, const T* g, const T* y, T* dx) {
        if (p.logarithm) {
            const Vec<T> total = line.sum([&](Index at, auto lanes) { return load(g + at, lanes); });
            line.each([&](Index at, auto lanes) INLINE_LAMBDA {
                store(dx + at, load(g + at, lanes) - exp(load(y + at, lanes)) * total, lanes);
            });
        } else {
            const Vec<T> mean =
                line.sum([&](Index at, auto lanes) { return load(g + at, lanes) * load(y + at, lanes); });
            line.each([&](Index at, auto lanes) {
                store(dx + at, load(y + at, lanes) * (load(g + at, lanes) - mean), lanes);
            });
        }
    });
}

}  // namespace

EXPORT_KERNEL(Softmax)
EXPORT_KERNEL(SoftmaxBackward)

}  // namespace pullback::ISA
