#include "kernels/slices.h"
#include "simd/math.h"

namespace pullback::ISA {
namespace {

// Calls body(slice) on slices that cover every line along the middle axis.
template <class T, class Body>
void parallel_lines(AxisSplit shape, double cycles_per_element, const Body& body) {
    const Index strips = ceil_div(shape.inner, width<T>), slices = shape.outer * strips;
    const int threads = threads_for(cycles_per_element * sizeof(T) / 4 * double(shape.size()) + 50.0 * double(slices));
    parallel_ranges(slices, threads, 1, [&](Index begin, Index end, int) {
        for (Index index = begin; index < end; ++index) {
            Slice<T> slice = row_slice<T>(index * shape.length, shape.length);
            if (shape.inner > 1) {
                const Index column = index % strips * width<T>;
                slice = {index / strips * shape.length * shape.inner + column, shape.length, shape.inner,
                         std::min(width<T>, shape.inner - column), true};
            }
            body(slice);
        }
    });
}

template <class T>
void run(const Softmax<T>& problem) {
    parallel_lines<T>(problem.shape, 1, [x = problem.x, y = problem.y, &problem](const Slice<T> line) {
        const Vec<T> peak = line.peak(x);
        const bool logarithm = problem.logarithm;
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
void run(const SoftmaxBackward<T>& problem) {
    parallel_lines<T>(problem.shape, 0.7, [g = problem.g, y = problem.y, dx = problem.dx, &problem](const Slice<T> line) {
        if (problem.logarithm) {
            const Vec<T> total = line.sum([&](Index at, auto lanes) { return load(g + at, lanes); });
            line.each([&](Index at, auto lanes) INLINE_LAMBDA {
                store(dx + at, load(g + at, lanes) - exp(load(y + at, lanes)) * total, lanes);
            });
        } else {
            const Vec<T> mean = line.sum([&](Index at, auto lanes) { return load(g + at, lanes) * load(y + at, lanes); });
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
