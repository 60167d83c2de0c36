// The elements that share a statistic, such as one row's maximum or one channel's mean.
//
// Kernels hold statistics as vectors, which lets one body serve two layouts: either a slice's lanes are elements of one
// set and its statistics fill every lane, or each lane is a set of its own, next to the others in memory.
#pragma once

#include <array>

#include "kernels/problems.h"
#include "simd/vector.h"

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
            UNROLL for (int i = 0; i < N; ++i) low[i] += first_lanes(values[i], lanes);
            if (++taken % fan_in != 0) return;
            UNROLL for (int i = 0; i < N; ++i) middle[i] += std::exchange(low[i], V{});
            if (taken % (4 * fan_in * fan_in) != 0) return;
            UNROLL for (int i = 0; i < N; ++i) high[i] += std::exchange(middle[i], V{});
        });
        UNROLL for (int i = 0; i < N; ++i) {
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
INLINE Slice<T> row_slice(Index first, Index length) { return {first, 1, 0, length, false}; }

}  // namespace pullback::ISA
