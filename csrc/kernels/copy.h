// Copies of a strided matrix into one whose rows are contiguous and `pitch` apart.
#pragma once

#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {

// Of two rows `Distance` apart, what the upper (0) or lower (1) holds once their off-diagonal blocks are swapped.
template <int Distance, int Lower>
struct SwapBlocks {
    static constexpr int source(int lane, int lanes) {
        return (lane & Distance ? lanes + lane - Distance : lane) + Lower * Distance;
    }
};

template <class V, int Distance = lanes_of<V> / 2>
INLINE void transpose(V (&rows)[lanes_of<V>]) {
    UNROLLED_FOR (int row = 0; row < lanes_of<V>; ++row) {
        if (row & Distance) continue;
        const V upper = rows[row], lower = rows[row + Distance];
        rows[row] = shuffle<SwapBlocks<Distance, 0>>(upper, lower);
        rows[row + Distance] = shuffle<SwapBlocks<Distance, 1>>(upper, lower);
    }
    if constexpr (Distance > 1) transpose<V, Distance / 2>(rows);
}

template <class T>
void copy_matrix(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns);

// The same, but fills each row with zeros up to a whole number of vectors.
template <class T>
void pack_matrix(T* target, Index pitch, Matrix<const T> source, Index rows, Index columns);

// A pitch for rows of `columns` elements that spreads them over the cache's sets.
template <class T>
constexpr Index spread_pitch(Index columns) {
    const Index pitch = round_up(columns, width<T>);
    return pitch * sizeof(T) % 512 == 0 ? pitch + 64 / sizeof(T) : pitch;
}

}  // namespace pullback::ISA
