// The interface between the bindings and the vector code, which is built once per instruction set.
//
// A kernel is a struct that describes a problem, and `compute` solves it. The binding has checked everything: sizes are
// positive, arrays are contiguous unless they come with strides, and pointers marked optional may be null.
#pragma once

#include <cstdint>

#include "kernels/cell_step.h"
#include "runtime/instruction_sets.h"
#include "runtime/parallel.h"

namespace pullback {

constexpr int max_dims = 64;
constexpr int max_operands = 5;

// Two axes of a pointwise loop. Operand 0 is the output, and strides are in bytes.
struct Block {
    struct Operand {
        char* data;
        Index row_stride, step;
    };
    Index rows, columns;
    Operand operands[max_operands];
    unsigned scalars = 0;  // a bit for each operand that is a Python number. Among 16-bit floats, it is a float32
};

enum class Number { float32, float64, float16, bfloat16, int64, int32, int16, int8, uint8, boolean, other };

constexpr bool is_narrow_float(Number number) { return number == Number::float16 || number == Number::bfloat16; }

struct PointwiseOp {
    const char* name;
    int arity;
    int mask_position;  // of the bool operand, or -1
    bool returns_bool;
    bool divides;     // by its second operand, in which an integer zero is an error
    double exponent;  // of the power that this op computes, or 0
    float cycles;     // per float32 element
    // By Number, null where there is none. The output's step is its item size; an input's is that or 0.
    void (*loops[int(Number::other) + 1])(const Block&);
    // By Number, and by which operand is carried over from the step before: none, the first or the second.
    AnyFunction cell_steps[2][3];
};

// What runs a CellStep, by Number. Each of the two requests fills in its part.
struct CellMachine {
    int bytes;                                                  // that a cell has room for
    bool (*run[2])(const CellStep* steps, char* const* bases);  // false if a NaN turned up
    AnyFunction last, load[2], store[2], sum[2];
};
struct FindCellMoves {
    CellMachine& machine;
};
struct FindCellSums {
    CellMachine& machine;
};

struct FindPointwiseOps {
    const PointwiseOp** table;  // ends with a null name, and has the same order on every instruction set
};

struct CopyBlock {
    const Block& block;
    int item_size;
};

struct ConvertBlock {
    const Block& block;
    Number to, from;
};

struct FindNarrowNan {
    const Block& block;
    Number number;
    bool or_infinity;
    std::atomic<bool>& found;
};

template <class T>
struct FindNan {
    const Block& block;
    bool or_infinity;
    std::atomic<bool>& found;
};

// An array seen as [outer, length, inner], for work along the middle axis.
struct AxisSplit {
    Index outer, length, inner;
    Index size() const { return outer * length * inner; }
};

enum class Reducer { sum, max, min };

template <class T>
struct Reduce {
    Reducer reducer;
    AxisSplit shape;
    const T* x;
    T* out;
};

template <class T>
struct Softmax {
    bool logarithm;
    AxisSplit shape;
    const T* x;
    T* y;
};

template <class T>
struct SoftmaxBackward {
    bool logarithm;
    AxisSplit shape;
    const T *g, *y;
    T* dx;
};

// Batch norm has statistics and parameters per index of the middle axis. Layer norm has inner == 1, statistics per
// outer index, and parameters per index of the middle axis.
enum class NormKind { batch, layer };

template <class T>
struct Norm {
    NormKind kind;
    AxisSplit shape;
    T eps;
    const T *x, *weight, *bias;  // weight and bias are optional
    T *y, *mean, *deviation;
};

template <class T>
struct NormBackward {
    NormKind kind;
    AxisSplit shape;
    T eps;
    const T *g, *x, *weight, *mean, *deviation;  // weight is optional
    T *dx, *dweight, *dbias;
};

// Strides are in elements.
template <class T>
struct Matrix {
    T* data;
    Index row_stride, column_stride;

    T* at(Index row, Index column) const { return data + row * row_stride + column * column_stride; }
    Matrix from(Index row, Index column) const { return {at(row, column), row_stride, column_stride}; }
    Matrix transposed() const { return {data, column_stride, row_stride}; }
    operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

// c[m, n] = a[m, k] b[k, n], plus the old c if `accumulate`, plus the optional bias[n]. c has a column stride of 1.
template <class T>
struct Product {
    Index m, n, k;
    Matrix<const T> a, b;
    Matrix<T> c;
    bool holds_pairs = false;  // see Note [Pairs]
    bool accumulate = false;
    const T* bias = nullptr;
};

struct BatchAxis {
    Index size, a_stride, b_stride, c_stride;
};

template <class T>
struct Matmul {
    Product<T> first;
    int batch_dims = 0;
    const BatchAxis* batch = nullptr;
};

// A problem on the bits of 16-bit floats. Its sums are float32, and are rounded once.
template <class Problem>
struct Narrow {
    Number number;
    Problem problem;
};

// One spatial axis of a convolution or a pooling. Problems have three, padded in front with trivial ones.
struct WindowAxis {
    Index input = 1, output = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

    // The inputs that `outputs` adjacent outputs span.
    Index reach(Index outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
};

struct Windows {
    WindowAxis axes[3];

    Index inputs() const { return axes[0].input * axes[1].input * axes[2].input; }
    Index outputs() const { return axes[0].output * axes[1].output * axes[2].output; }
    Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
};

struct ConvShape : Windows {
    Index images, groups, in_channels, out_channels;  // channels are per group
    bool holds_pairs = false;                         // see Note [Pairs]
};

template <class T>
struct Conv {
    ConvShape shape;
    const T *x, *w;
    T* y;
};

template <class T>
struct ConvInputGrad {
    ConvShape shape;
    const T *g, *w;
    T* dx;
};

template <class T>
struct ConvWeightGrad {
    ConvShape shape;
    const T *g, *x;
    T* dw;
};

// Takes maxima if `indices` is given, and sums otherwise.
template <class T>
struct Pooling {
    Windows shape;
    Index planes;
    const T* x;
    T* y;
    int64_t* indices;
};

template <class T>
struct SumPoolBackward {
    Windows shape;
    Index planes;
    const T* g;
    T* dx;
};

template <class T>
struct AddRows {
    Index tables, rows, columns, count;
    const int64_t* indices;  // in [0, rows)
    const T* values;
    T* out;
};

template <class T>
struct Adam {
    Index size;
    T *param, *exp_avg, *exp_avg_sq, *max_exp_avg_sq;  // the last is optional
    const T* grad;
    double step, lr, beta1, beta2, eps, weight_decay;
    bool decoupled, maximize;
};

template <class T>
struct Sgd {
    Index size;
    T *param, *momentum_buffer;  // the last is optional
    const T* grad;
    double lr, momentum, dampening, weight_decay;
    bool first_step, nesterov, maximize;
};

// The state of a generator, byte for byte as PyTorch saves it. Sizes of draws may be zero.
struct Twister {
    static constexpr Index size = 624;
    uint64_t seed;
    int32_t left, is_seeded;  // `left` is one more than the number of unread words
    uint64_t next, words[size];
    double unused, spare_normal, also_unused;
    int32_t has_spare_normal, rest[3];
};
static_assert(sizeof(Twister) == 5056);

// Results are clamped to [least, most], since rounding can pass either end.
template <class T>
struct DrawUniform {
    Twister* state;
    Index size;
    T low, high, least, most;
    T* out;
};

// Where blocks leave a rest, the last values are drawn anew as one more block. `blocks` first wastes words on that
// rest.
constexpr Index normal_block = 16;
enum class NormalMethod { one_by_one, blocks, whole_blocks };

template <class T>
struct DrawNormal {
    Twister* state;
    Index size;
    NormalMethod method;
    double mean, deviation;
    T* out;
};

// `value` with probability `p`, and otherwise zero.
template <class T>
struct DrawBernoulli {
    Twister* state;
    Index size;
    double p;
    T value;
    T* out;
};

// A float32 uniform, with the eight spare bits of its word as further digits, for the sake of rare events.
struct DrawFineUniform {
    Twister* state;
    Index size;
    double* out;
};

struct DrawIntegers {
    Twister* state;
    Index size;
    uint64_t low, span;  // modulo 2^64
    bool is_wide;        // two words for each; otherwise the span is at most 2^32
    int64_t* out;
};

struct DrawPermutations {
    Twister* state;
    Index size, length;
    int64_t* out;
};

enum class Distribution { log_gamma, poisson, binomial };

struct DrawVariates {
    Twister* state;
    Index size;
    Distribution distribution;
    const double *first, *second;  // the parameters
    double* out;
};

template <class T>
struct LstmCell {
    Index rows, hidden;
    const T *gates, *c;
    T *h, *c_new;
};

template <class T>
struct LstmCellBackward {
    Index rows, hidden;
    const T *gh, *gc, *gates, *c;
    T *dgates, *dc;
};

// The vjp of LstmCellBackward: `ugates` and `uc` are the gradients of its two results.
template <class T>
struct LstmCellDoubleBackward {
    Index rows, hidden;
    const T *ugates, *uc, *gh, *gc, *gates, *c;
    T *dgh, *dgc, *dgates, *dc;
};

// A matrix for each head of each batch entry.
template <class T>
struct Heads {
    Matrix<T> first;
    Index batch_stride, head_stride;

    Matrix<T> of(Index entry, Index head) const {
        return {first.data + entry * batch_stride + head * head_stride, first.row_stride, first.column_stride};
    }
};

template <class T>
struct AttentionInputs {
    Index batch, heads, queries, keys, key_size, value_size;
    Heads<const T> q, k, v, bias;  // bias is optional; its column stride is 1
    T scale;
    bool causal;
};

// Outputs, and `g` and `out` below, have a column stride of 1.
template <class T>
struct Attention {
    AttentionInputs<T> inputs;
    Heads<T> out;
    T* logsumexp;
};

template <class T>
struct AttentionBackward {
    AttentionInputs<T> inputs;
    Heads<const T> g;
    const T* logsumexp;
    Heads<T> dq, dk, dv;
};

namespace baseline {
template <class Problem>
void solve(const Problem&);
}
namespace avx2 {
template <class Problem>
void solve(const Problem&);
}
namespace avx512 {
template <class Problem>
void solve(const Problem&);
}

template <class Problem>
void compute(const Problem& problem) {
#ifdef __x86_64__
    const InstructionSet chosen = instruction_set.load(std::memory_order_relaxed);
    if (chosen == InstructionSet::avx512) return avx512::solve(problem);
    if (chosen == InstructionSet::avx2) return avx2::solve(problem);
#endif
    baseline::solve(problem);
}

// Makes the overload `run(const Problem&)` this instruction set's solution.
#define EXPORT_PROBLEM(Problem)          \
    template <>                          \
    void solve(const Problem& problem) { \
        run(problem);                    \
    }

// The same for a template, in both floating types.
#define EXPORT_KERNEL(Problem) EXPORT_PROBLEM(Problem<float>) EXPORT_PROBLEM(Problem<double>)

}  // namespace pullback
