// The elements that share a statistic, such as one row's maximum or one channel's mean.
//
// Kernels hold statistics as vectors, which lets one body serve two layouts: either a slice's lanes are elements of one
// set and its statistics fill every lane, or each lane is a set of its own, next to the others in memory.
#pragma once

#include <array>

#include "kernels/copy.h"

namespace pullback::ISA {

template <class T>
struct Slice {
    using V = Vec<T>;

    Index first, runs, stride, length;  // `runs` runs of `length` elements
    bool set_per_lane;                  // if so, `length` is at most one vector

    T count() const { return T(set_per_lane ? runs : runs * length); }

    // Calls body(offset, lanes) on each vector.
    template <class Body>
    INLINE void each(const Body& body) const {
        for (Index run = 0, at = first; run < runs; ++run, at += stride) for_each_vector<T>(at, at + length, body);
    }

    // The sums of the N vectors that terms(offset, lanes) gives, in a cascade of three levels.
    template <int N, class Terms>
    INLINE std::array<V, N> sums(const Terms& terms) const {
        constexpr Index fan_in = 32;
        std::array<V, N> low{}, middle{}, high{};
        Index taken = 0;
        each([&](Index at, auto lanes) INLINE_LAMBDA {
            const std::array<V, N> values = terms(at, lanes);
            UNROLLED_FOR (int i = 0; i < N; ++i) low[i] += first_lanes(values[i], lanes);
            if (++taken % fan_in != 0) return;
            UNROLLED_FOR (int i = 0; i < N; ++i) middle[i] += std::exchange(low[i], V{});
            if (taken % (4 * fan_in * fan_in) != 0) return;
            UNROLLED_FOR (int i = 0; i < N; ++i) high[i] += std::exchange(middle[i], V{});
        });
        UNROLLED_FOR (int i = 0; i < N; ++i) {
            const V total = low[i] + middle[i] + high[i];
            low[i] = set_per_lane ? total : sum_lanes(total);
        }
        return low;
    }

    template <class Term>
    INLINE V sum(const Term& term) const {
        return sums<1>([&](Index at, auto lanes) INLINE_LAMBDA { return std::array<V, 1>{term(at, lanes)}; })[0];
    }

    // Ignores NaN.
    INLINE V peak(const T* x) const {
        const V lowest = splat<V>(-infinity<T>);
        V peak = lowest;
        each([&](Index at, auto lanes) { peak = larger(first_lanes(load(x + at, lanes), lanes, lowest), peak); });
        return set_per_lane ? peak : fold_lanes(peak, [](V a, V b) { return larger(a, b); });
    }

    // Between a statistic and an array with an element for each set.
    INLINE V read(const T* per_set) const { return set_per_lane ? load(per_set, length) : splat<V>(*per_set); }
    INLINE void write(T* per_set, V statistic) const {
        if (set_per_lane) return store(per_set, statistic, length);
        *per_set = statistic[0];
    }
};

template <class T>
INLINE Slice<T> row_slice(Index first, Index length) {
    return {first, 1, 0, length, false};
}

// Whether lines along the middle axis have their elements far apart, and a strip of them fits the cache.
template <class T>
bool suits_strips(AxisSplit shape) {
    return shape.inner * sizeof(T) >= 1024 && shape.length <= 512;
}

// Calls body(slice, inner index, copy of a, copy of b) on such lines, a wide strip at a time. The body leaves its
// result in the copy of `a`, from where it goes to `out`. `b` is optional.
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
                body({at, shape.length, pitch, std::min(width<T>, columns - at), true}, column + at, a_copy, b_copy);
            }
            copy_matrix<T>(out + first, shape.inner, {a_copy, pitch, 1}, shape.length, columns);
        }
    });
}

}  // namespace pullback::ISA
