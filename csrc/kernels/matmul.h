// Matrix products, for the kernels that are built from them.
#pragma once

#include "kernels/copy.h"
#include "kernels/panel.h"

namespace pullback::ISA {

// The most steps that a tile takes before it is added to memory.
constexpr Index max_depth = 256;

// The cycles that `count` multiply-adds take at two vectors a cycle.
template <class T>
constexpr double product_cycles(double count) {
    return count / (2 * width<T>);
}

// The elements of scratch that multiply_block needs.
template <class T>
constexpr Index block_scratch = max_depth* panel_width<T>;

// A product of operands that fit the cache, on the calling thread.
template <class T>
void multiply_block(const Product<T>& product, T* scratch);

template <class T>
void run(const Matmul<T>& problem);

}  // namespace pullback::ISA
