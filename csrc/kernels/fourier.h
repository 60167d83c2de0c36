// Fourier transforms along some axes of an array, one axis after another.
#pragma once

#include <vector>

#include "kernels/problems.h"

namespace pullback {

// An axis of an operand and of its result. The steps count real numbers.
struct FourierAxis {
    Index size, in, out;
};

// One transform along one axis, for every line. A real line has all n points. A complex one has n, or only the first
// n / 2 + 1 bins of a real signal's spectrum.
struct FourierPass {
    Index n, out_length;
    bool reads_complex, writes_complex, is_inverse;
    double scale, outer_scale;        // the second is for a real signal's bins that are their own mirror images
    FourierAxis line;                 // its size is the operand's
    std::vector<FourierAxis> others;  // Either the line or the last of these is contiguous in the result.
    Index lines;
};

// The first pass reads `x`, those in the middle work in place, and the last writes `out`.
template <class T>
struct Fourier {
    const std::vector<FourierPass>& passes;
    Index batch;  // the number of items that lie before all the transformed axes
    const T* x;
    T *middle, *out;
};

}  // namespace pullback
