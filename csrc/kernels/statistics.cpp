#include "kernels/statistics.h"

#include <cmath>

#include "simd/vector.h"

namespace pullback::ISA {
namespace {

constexpr Index column_strip = 256;

// Calls line(outer) if lines are contiguous, and otherwise strip(outer, first column, columns).
template <class Line, class Strip>
void lines_or_strips(AxisSplit shape, const Line& line, const Strip& strip) {
    const Index strips = ceil_div(shape.inner, column_strip), tasks = shape.outer * strips;
    parallel_ranges(tasks, threads_for(0.3 * double(shape.size()) + 10 * double(tasks)), 1,
                    [&](Index begin, Index end, int) {
                        for (Index task = begin; task < end && shape.inner == 1; ++task) line(task);
                        for (Index task = begin; task < end && shape.inner > 1; ++task) {
                            const Index column = task % strips * column_strip;
                            strip(task / strips, column, std::min(column_strip, shape.inner - column));
                        }
                    });
}

template <class T>
T product_of_run(const T* x, Index length) {
    constexpr Index lanes = 32;
    Index done = 0;
    double product = 1;
    if (length >= 2 * lanes) {
        constexpr int wide = width<double>, chains = lanes / wide;
        Vec<double> products[chains];
        UNROLLED_FOR (int i = 0; i < chains; ++i) products[i] = splat<Vec<double>>(1);
        const auto factors = [x](Index at) INLINE_LAMBDA {
            Vec<double> widened;
            UNROLLED_FOR (int lane = 0; lane < wide; ++lane) widened[lane] = x[at + lane];
            return widened;
        };
        for (; done + lanes <= length; done += lanes) {
            UNROLLED_FOR (int i = 0; i < chains; ++i) products[i] *= factors(done + i * wide);
        }
        for (; done + wide <= length; done += wide) products[0] *= factors(done);
        Vec<double> least = abs(products[0]), most = least, all = products[0];
        UNROLLED_FOR (int i = 1; i < chains; ++i) {
            least = smaller(abs(products[i]), least), most = larger(abs(products[i]), most), all *= products[i];
        }
        product = fold_lanes(all, [](auto a, auto b) { return a * b; })[0];
        // If lanes have run far in both directions, they may have left the range where the whole product does not.
        constexpr double near = sizeof(T) == 4 ? 0x1p20 : 1;
        if ((any(least < 0x1p-30) && any(most > near)) || (any(most > 0x1p30) && any(least < 1 / near)))
            done = 0, product = 1;
    }
    for (; done < length; ++done) product *= x[done];
    return T(product);
}

template <class T>
void run(const MultiplyOut<T>& p) {
    const Index length = p.shape.length, inner = p.shape.inner;
    const auto line = [&](Index outer) { p.out[outer] = product_of_run(p.x + outer * length, length); };
    lines_or_strips(p.shape, line, [&](Index outer, Index column, Index columns) {
        double products[column_strip];
        std::fill_n(products, columns, 1);
        const T* row = p.x + outer * length * inner + column;
        Index left = length;
        for (; left >= 4; left -= 4, row += 4 * inner) {
            VECTOR_FOR (Index j = 0; j < columns; ++j) {
                products[j] = products[j] * row[j] * row[inner + j] * row[2 * inner + j] * row[3 * inner + j];
            }
        }
        for (; left > 0; --left, row += inner) {
            VECTOR_FOR (Index j = 0; j < columns; ++j) products[j] *= row[j];
        }
        std::copy_n(products, columns, p.out + outer * inner + column);
    });
}

template <class T>
void run(const FindExtreme<T>& p) {
    using V = Vec<T>;
    using Places = Ints<V>;
    const Index length = p.shape.length, inner = p.shape.inner;
    const T sign = p.largest ? 1 : -1;
    const auto line = [&](Index outer) {
        const T* x = p.x + outer * length;
        const V lowest = splat<V>(-infinity<T>);
        V peaks[4] = {lowest, lowest, lowest, lowest};
        Index at = 0;
        for (; at + 4 * width<T> <= length; at += 4 * width<T>) {
            UNROLLED_FOR (int i = 0; i < 4; ++i) peaks[i] = maximum(load(x + at + i * width<T>) * sign, peaks[i]);
        }
        V peak = maximum(maximum(peaks[0], peaks[1]), maximum(peaks[2], peaks[3]));
        for_each_vector<T>(at, length, [&](Index rest, auto lanes) {
            peak = maximum(first_lanes(load(x + rest, lanes) * sign, lanes, lowest), peak);
        });
        peak = fold_lanes(peak, [](V a, V b) { return maximum(a, b); }) * sign;
        const auto wins = [&](V found) { return (found == peak) | (found != found); };
        for (at = 0; at + width<T> < length && !any(wins(load(x + at)));) at += width<T>;
        const V lanes = wins(load(x + at, std::min(width<T>, length - at))) ? lane_numbers<V>() : -lowest;
        at += Index(fold_lanes(lanes, [](V a, V b) { return smaller(a, b); })[0]);
        p.values[outer] = x[at], p.indices[outer] = at;
    };
    lines_or_strips(p.shape, line, [&](Index outer, Index column, Index columns) {
        const T* x = p.x + outer * length * inner + column;
        V peaks[column_strip / width<T>];
        Places places[column_strip / width<T>];
        for (Index j = 0; j * width<T> < columns; ++j) peaks[j] = splat<V>(-infinity<T>), places[j] = Places{};
        for (Index i = 0; i < length; ++i) {
            for_each_vector<T>(0, columns, [&](Index at, auto lanes) {
                const V found = load(x + i * inner + at, lanes) * sign, peak = peaks[at / width<T>];
                const Places wins = ~(found <= peak) & (peak == peak);
                peaks[at / width<T>] = wins ? found : peak;
                places[at / width<T>] = wins ? splat<Places>(Element<Places>(i)) : places[at / width<T>];
            });
        }
        for (Index j = 0; j < columns; ++j) {
            const Index place = places[j / width<T>][j % width<T>], at = outer * inner + column + j;
            p.values[at] = x[place * inner + j], p.indices[at] = place;
        }
    });
}

}  // namespace

EXPORT_KERNEL(MultiplyOut)
EXPORT_KERNEL(FindExtreme)

}  // namespace pullback::ISA
