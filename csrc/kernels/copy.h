// Copies of a strided matrix into one whose rows are contiguous and `pitch` apart.
#pragma once

#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {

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
