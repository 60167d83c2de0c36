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

template <class T>
Product<T> transposed(const Product<T>& p) {
    return {p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c.transposed(), p.holds_pairs};
}

template <class T>
Product<T> block_of(Product<T> p, Index row, Index rows, Index column, Index columns) {
    return {std::min(rows, p.m - row),
            std::min(columns, p.n - column),
            p.k,
            p.a.from(row, 0),
            p.b.from(0, column),
            p.c.from(row, column),
            p.holds_pairs,
            p.accumulate,
            p.bias ? p.bias + column : nullptr};
}

// Any stride describes an axis of size 1, and 1 opens the most paths.
template <class T>
Product<T> with_unit_strides(Product<T> p) {
    if (p.m == 1) p.a.row_stride = 1;
    if (p.n == 1) p.b.column_stride = 1;
    if (p.k == 1) p.a.column_stride = p.b.row_stride = 1;
    return p;
}

template <class T>
Product<T> batch_entry(const Matmul<T>& problem, Product<T> p, Index entry) {
    for (int dim = problem.batch_dims - 1; dim >= 0; --dim) {
        const BatchAxis& axis = problem.batch[dim];
        const Index position = dim == 0 ? entry : entry % axis.size;
        if (dim > 0) entry /= axis.size;
        p.a.data += position * axis.a_stride;
        p.b.data += position * axis.b_stride;
        p.c.data += position * axis.c_stride;
    }
    return p;
}

// The elements of scratch that multiply_block needs.
template <class T>
constexpr Index block_scratch = max_depth * panel_width<T>;

// A product of operands that fit the cache, on the calling thread.
template <class T>
void multiply_block(const Product<T>& product, T* scratch);

template <class T>
void run(const Matmul<T>& problem);

}  // namespace pullback::ISA
