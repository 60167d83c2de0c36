#include "kernels/copy.h"
#include "kernels/slices.h"
#include "simd/math.h"

namespace pullback::ISA {
namespace {

// Lines along a middle axis whose elements lie far apart are copied to buffers first, a wide strip at a time.
template <class T, class Body>
void parallel_strips(AxisSplit shape, int threads, const T* a, const T* b, T* out, const Body& body) {
    constexpr Index strip = 512 / sizeof(T), pitch = spread_pitch<T>(strip);
    const Index strips = ceil_div(shape.inner, strip), size = shape.length * pitch;
    const Workspace<T> buffers(2 * size, threads);
    parallel_ranges(shape.outer * strips, threads, 1, [&](Index begin, Index end, int slot) {
        T *a_copy = buffers.get(slot), *b_copy = a_copy + size;
        for (Index index = begin; index < end; ++index) {
            const Index column = index % strips * strip, columns = std::min(strip, shape.inner - column);
            const Index first = index / strips * shape.length * shape.inner + column;
            pack_matrix<T>(a_copy, pitch, {a + first, shape.inner, 1}, shape.length, columns);
            if (b) pack_matrix<T>(b_copy, pitch, {b + first, shape.inner, 1}, shape.length, columns);
            for (Index at = 0; at < columns; at += width<T>) {
                body({at, shape.length, pitch, width<T>, true}, a_copy, b_copy, a_copy);
            }
            copy_matrix<T>(out + first, shape.inner, {a_copy, pitch, 1}, shape.length, columns);
        }
    });
}

// Calls body(slice, a, b, out) on slices that cover every line along the middle axis. `b` is optional, and the body
// must allow `out` to be `a`.
template <class T, class Body>
void parallel_lines(AxisSplit shape, const T* a, const T* b, T* out, const Body& body) {
    const Index strips = ceil_div(shape.inner, width<T>), slices = shape.outer * strips;
    const int threads = threads_for(0.2 * sizeof(T) * double(shape.size()) + 50.0 * double(slices));
    if (shape.inner * sizeof(T) >= 1024 && shape.length <= 512) return parallel_strips(shape, threads, a, b, out, body);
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
