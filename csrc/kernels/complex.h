// The problems of the kernels on complex numbers. A complex array is passed as twice as many real ones.
#pragma once

#include "kernels/problems.h"

namespace pullback {

enum class ComplexOp {
    add,
    sub,
    mul,
    neg,
    conj,
    square,
    join,  // the operands are real
    // Those below are only for single precision.
    div,
    exp,
    log,
    sqrt,
    sin,
    cos,
    sinh,
    cosh,
    tanh,
    phase_factor,
    modulus,   // the result is real
    argument,  // so is this one
};

// The operands of the block may have any steps.
template <class T>
struct ComplexBlock {
    ComplexOp op;
    const Block& block;
};

// The sum of `count` contiguous numbers, as a pair of doubles.
struct ComplexTotal {
    Index count;
    const float* x;
    double* total;
};

// The same for the products of two such runs, of which the first may be conjugated.
struct ComplexDot {
    Index count;
    bool conjugates;
    const float *x, *y;
    double* total;
};

}  // namespace pullback
