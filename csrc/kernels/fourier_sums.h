// Fourier transforms of many short lines, as plain products with a table of cosines and one of sines. That takes time
// n^2 for a length n, but at the speed of the product's tile. binding/fourier.cpp chooses between this and pocketfft.
#pragma once

#include "kernels/problems.h"

namespace pullback {

// An axis of an operand and of its result. The steps are in bytes.
struct FourierAxis {
    Index size, in, out;
};

// A real line has all n points. A complex one has n, or only the first n / 2 + 1 bins of a real signal's spectrum.
template <class T>
struct FourierSums {
    Index n, out_length;
    bool reads_complex, writes_complex, is_inverse;
    T scale, outer_scale;  // the second is a further factor for the bins that are their own mirror images
    FourierAxis line;      // its size is the operand's
    const FourierAxis* others;
    int other_count;  // Either the line or the last of the others is contiguous in the result.
    int threads;
    const char* in;
    char* out;  // may be `in`
};

}  // namespace pullback
