// The inner loop of every product and convolution.
//
// A tile of c stays in registers while, for each step k, vectors of b's row k are multiplied by single elements of a.
// Since a is read one element at a time, it can lie anywhere: with lists of offsets it is an image under a kernel.
//
// Note [Pairs]. Some processors add two products of bfloat16 numbers to a float32 sum in one instruction. Two steps of
// a sum then travel together as one float32, which all but these loops only move. The instruction takes subnormal
// numbers, and gives them, as zero.
//
// Note [Prefetching]. A large product touches memory in runs too short for the processor to foresee, and would wait for
// them a tenth of its time. So a tile takes its steps in one stretch for each of its rows, and before each stretch asks
// for that row of c, for the next tile's row of a, and for a little of what will be packed as the next panel of b.
#pragma once

#include "kernels/problems.h"
#include "simd/vector.h"

namespace pullback::ISA {

constexpr Index tile_rows = 6;
constexpr Index tile_vectors = vector_registers == 32 ? 4 : 2;
template <class T>
constexpr Index panel_width = tile_vectors * width<T>;

// The offset of item i is list[i], or i * stride if there is no list.
struct Offsets {
    Index stride;
    const Index* list;

    Offsets(Index stride) : stride(stride), list(nullptr) {}
    Offsets(const Index* list) : stride(0), list(list) {}
    Index operator[](Index i) const { return list ? list[i] : i * stride; }
};

// What a panel asks for ahead of time, besides c. The next panel lies in `runs` runs of `length` elements.
template <class T>
struct Upcoming {
    bool rows_of_a = false;
    const T* next_panel = nullptr;
    Index runs = 0, length = 0, stride = 0;
};

// c[c_rows[i] + j] = sum over k of a[a_rows[i] + a_steps[k]] * b[b_steps[k] + j], then plus the old c, then plus
// bias[j]. Rows of b must be readable up to a whole number of vectors. If b_steps is a list, so is a_steps.
template <class T>
struct Panel {
    Index rows, columns, depth;
    const T* a;
    Offsets a_rows, a_steps;
    const T* b;
    Offsets b_steps;
    T* c;
    Offsets c_rows;
    bool accumulate;
    bool holds_pairs = false;
    const T* bias = nullptr;
    const Upcoming<T>* upcoming = nullptr;  // null if the operands are in the cache
};

template <class T>
void multiply_panel(const Panel<T>& panel);

// c[i, j] = sum over k of a[i, k] * b[b_rows[j] + k], plus the old c, with vectors along k.
// With a `mask`, only the k at which it is nonzero count, whatever b holds at the others.
template <class T>
struct Dots {
    Index rows, columns, depth;
    const T* a;
    Index a_pitch;
    const T* b;
    Offsets b_rows;
    Matrix<T> c;
    bool accumulate;
    bool holds_pairs = false;
    const T* mask = nullptr;
};

template <class T>
void multiply_dots(const Dots<T>& dots);

}  // namespace pullback::ISA
