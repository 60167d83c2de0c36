// The kernels on complex numbers. Of complex128 they take sums of two, products and copies, and NumPy has the rest.
#include "kernels/complex.h"

#include <array>
#include <cstring>

#include "binding/planner.h"

namespace pullback {
namespace complex {
namespace {

template <class T>
using Pair = std::array<T, 2>;

template <class T>
bool read_number(PyObject* object, Pair<T>& value) {
    if (!PyComplex_CheckExact(object)) return value[1] = 0, read_scalar(object, number_of_type(type_of<T>), &value[0]);
    value = {T(PyComplex_RealAsDouble(object)), T(PyComplex_ImagAsDouble(object))};
    return true;
}

// The broadcast shape, in the order of the first operand that has all of it.
Operand pointwise_output(Planner& planner, int type, const Layout* begin, const Layout* end) {
    if (planner.has_out()) {
        const Operand out = planner.out_as_given();
        require(out.type == type && out.is_writable());
        return out;
    }
    Sizes shape = std::max_element(begin, end, [](auto& a, auto& b) { return a.ndim < b.ndim; })->shape();
    for (const Layout* input = begin; input < end; ++input) {
        for (int own = 0, dim = shape.size() - input->ndim; own < input->ndim; ++own, ++dim) {
            if (shape[dim] == 1) shape[dim] = input->dims[own];
        }
    }
    for (const Layout* input = begin; input < end; ++input) {
        if (input->shape() == shape && !input->is_broadcast())
            return planner.output(type, shape, input->order_to_keep());
    }
    return planner.output(type, shape);
}

// The operands of a pointwise op, of which some may be Python numbers.
template <class T, int arity>
struct Inputs {
    Pair<T> numbers[arity];
    bool is_number[arity];

    bool read(Planner& planner, int position, int type, Layout& layout) {
        const Operand array = planner.array(position);
        is_number[position] = !array;
        layout = array ? Layout(array) : Layout::scalar(type);
        return array ? array.type == type : read_number(planner[position], numbers[position]);
    }

    std::array<char*, 1 + arity> addresses(char* out, char* const* arguments) const {
        std::array<char*, 1 + arity> data{out};
        for (int i = 0; i < arity; ++i) {
            data[1 + i] = is_number[i] ? reinterpret_cast<char*>(const_cast<T*>(numbers[i].data())) : arguments[i];
        }
        return data;
    }
};

constexpr double cycles_of(ComplexOp op) {
    if (op == ComplexOp::log || op == ComplexOp::argument) return op == ComplexOp::log ? 10 : 3;
    if (op == ComplexOp::exp || (op >= ComplexOp::sin && op <= ComplexOp::tanh)) return 5;
    return op == ComplexOp::div || op == ComplexOp::sqrt ? 2 : 0.7;
}

template <class T, int arity>
PyObject* plan_pointwise(Planner& planner, ComplexOp op) {
    const bool gives_real = op == ComplexOp::modulus || op == ComplexOp::argument;
    Layout layouts[1 + arity];
    Inputs<T, arity> inputs;
    for (int i = 0; i < arity; ++i) {
        if (!inputs.read(planner, i, op == ComplexOp::join ? type_of<T> : complex_type_of<T>, layouts[1 + i]))
            return decline();
    }
    const Operand out =
        pointwise_output(planner, gives_real ? type_of<T> : complex_type_of<T>, layouts + 1, std::end(layouts));
    layouts[0] = out;
    const auto run = [](ComplexOp op, const Iteration& iteration, const Inputs<T, arity>& inputs, char* out,
                        char* const* arguments) {
        const int threads = threads_for(cycles_of(op) * (sizeof(T) / 4) * double(iteration.elements()));
        iteration.for_each_block(inputs.addresses(out, arguments).data(), threads,
                                 [op](const Block& block, int) { compute(ComplexBlock<T>{op, block}); });
    };
    return planner.run(out.elements(), run, op, Iteration(layouts, 1 + arity), inputs, out, ArgumentsFrom{0});
}

template <ComplexOp op, int arity, class T = float>
PyObject* pointwise(Planner& planner) {
    planner.expect(arity);
    return plan_pointwise<T, arity>(planner, op);
}

template <class T>
PyObject* join(Planner& planner) {
    planner.takes_complex = true;
    return pointwise<ComplexOp::join, 2, T>(planner);
}

template <class T>
PyObject* power(Planner& planner) {
    double exponent;
    if (planner.count() != 2 || !read_scalar(planner[1], Number::float64, &exponent)) return decline();
    if (exponent != 2 && (exponent != 0.5 || sizeof(T) > 4)) return decline();
    return plan_pointwise<T, 1>(planner, exponent == 2 ? ComplexOp::square : ComplexOp::sqrt);
}

void choose(const Block& block) {
    const auto out = block.operands[0], mask = block.operands[1], a = block.operands[2], b = block.operands[3];
    for (Index row = 0; row < block.rows; ++row) {
        for (Index i = 0; i < block.columns; ++i) {
            const auto at = [row, i](const Block::Operand& x) { return x.data + row * x.row_stride + i * x.step; };
            uint64_t first, second;
            std::memcpy(&first, at(a), 8), std::memcpy(&second, at(b), 8);
            const uint64_t chosen =
                second ^ ((first ^ second) & -uint64_t(*at(mask) != 0));  // a branch would be a guess
            std::memcpy(at(out), &chosen, 8);
        }
    }
}

PyObject* where(Planner& planner) {
    planner.expect(3);
    Layout layouts[4];
    Inputs<float, 3> inputs;
    for (int i = 0; i < 3; ++i) {
        if (!inputs.read(planner, i, i ? NPY_COMPLEX64 : NPY_BOOL, layouts[1 + i]) || inputs.is_number[0])
            return decline();
    }
    const Operand out = pointwise_output(planner, NPY_COMPLEX64, layouts + 1, layouts + 4);
    layouts[0] = out;
    const auto run = [](const Iteration& iteration, const Inputs<float, 3>& inputs, char* out, char* const* arguments) {
        iteration.for_each_block(inputs.addresses(out, arguments).data(), threads_for(2 * double(iteration.elements())),
                                 [](const Block& block, int) { choose(block); });
    };
    return planner.run(out.elements(), run, Iteration(layouts, 4), inputs, out, ArgumentsFrom{0});
}

bool is_complex64(PyObject* dtype) {
    return PyArray_DescrCheck(dtype) && reinterpret_cast<PyArray_Descr*>(dtype)->type_num == NPY_COMPLEX64 &&
           PyDataType_ISNOTSWAPPED(reinterpret_cast<PyArray_Descr*>(dtype));
}

PyObject* full(Planner& planner) {
    planner.expect(3);
    Pair<float> value;
    if (!is_complex64(planner[2]) || !read_number(planner[1], value)) return decline();
    const Operand out = planner.output(NPY_COMPLEX64, planner.shape(0));
    uint64_t word;
    std::memcpy(&word, value.data(), 8);
    const auto run = [](const Copy& copy, char* out, const uint64_t& word) {
        copy.run(out, reinterpret_cast<const char*>(&word));
    };
    return planner.run(out.elements(), run, Copy(out, Layout::scalar(NPY_COMPLEX64)), out, word);
}

// From complex64, or from float32.
PyObject* cast(Planner& planner) {
    planner.expect(2);
    const Operand x = planner.array(0);
    if (!is_complex64(planner[1]) || (x.type != NPY_COMPLEX64 && x.type != NPY_FLOAT32)) return decline();
    const Operand out = planner.output(NPY_COMPLEX64, x.shape(), x.order_to_keep());
    if (x.type == NPY_COMPLEX64) return planner.run(x.elements(), &Copy::run, Copy(out, x), out, x);
    const auto run = [](const Iteration& iteration, char* out, char* x) {
        float zero = 0;
        char* const data[] = {out, x, reinterpret_cast<char*>(&zero)};
        iteration.for_each_block(data, threads_for(0.7 * double(iteration.elements())),
                                 [](const Block& block, int) { compute(ComplexBlock<float>{ComplexOp::join, block}); });
    };
    return planner.run(x.elements(), run, Iteration{out, x, Layout::scalar(NPY_FLOAT32)}, out, x);
}

// Each line is cut into pieces of a fixed length, so the result does not depend on the number of threads.
// add_up(line, start, count, total) gives the sum of one piece.
template <class AddUp>
void sum_in_pieces(Index lines, Index length, float* out, const AddUp& add_up) {
    constexpr Index piece = 1 << 14;
    const Index pieces = ceil_div(length, piece);
    const Workspace<double> totals(2 * lines * pieces);
    parallel_ranges(lines * pieces, threads_for(0.4 * double(lines * length)), 1, [&](Index begin, Index end, int) {
        for (Index task = begin; task < end; ++task) {
            const Index start = task % pieces * piece;
            add_up(task / pieces, start, std::min(piece, length - start), totals.get() + 2 * task);
        }
    });
    for (Index part = 0; part < 2 * lines; ++part) {
        double total = 0;
        for (Index i = 0; i < pieces; ++i) total += totals.get()[2 * (part / 2 * pieces + i) + part % 2];
        out[part] = float(total);
    }
}

void sum_lines(AxisSplit shape, const float* x, float* out) {
    if (shape.inner > 1)
        return compute(Reduce<float>{Reducer::sum, {shape.outer, shape.length, 2 * shape.inner}, x, out});
    sum_in_pieces(shape.outer, shape.length, out, [&](Index line, Index start, Index count, double* total) {
        compute(ComplexTotal{count, x + 2 * (line * shape.length + start), total});
    });
}

// The product of two vectors.
PyObject* dot(Planner& planner) {
    planner.expect(3);
    const Operand x = planner.array(0), y = planner.array(1);
    if (x.type != NPY_COMPLEX64 || y.type != x.type || x.ndim != 1 || !(x.shape() == y.shape()) || !x.elements())
        return decline();
    const auto run = [](Index length, bool conjugates, const float* x, const float* y, float* out) {
        sum_in_pieces(1, length, out, [&](Index, Index start, Index count, double* total) {
            compute(ComplexDot{count, conjugates, x + 2 * start, y + 2 * start, total});
        });
    };
    return planner.run(x.elements(), run, x.elements(), planner.flag(2), planner.contiguous(x), planner.contiguous(y),
                       planner.output(x.type, {}));
}

// Over adjacent axes, in rising order.
PyObject* sum(Planner& planner) {
    planner.expect(3);
    const Operand x = planner.array(0);
    const Sizes axes = planner.shape(1);
    if (x.type != NPY_COMPLEX64 || !x.elements() || !axes.size() || (x.is_broadcast() && x.elements() > 1 << 24))
        return decline();
    for (int i = 0; i < axes.size(); ++i) {
        if (axes[i] != axes[0] + i || axes[i] >= x.ndim) return decline();
    }
    const int first = int(axes[0]), end = first + axes.size();
    Sizes shape(x.dims, first);
    for (int axis = first; planner.flag(2) && axis < end; ++axis) shape.push(1);
    shape.append(x.dims + end, x.ndim - end);
    const AxisSplit split{x.elements(0, first), x.elements(first, end), x.elements(end, x.ndim)};
    return planner.run(x.elements(), sum_lines, split, planner.contiguous(x), planner.output(x.type, shape));
}

// A complex product is a real one. A row of a is read as 2k reals, and each row of b is followed by i times itself:
//     (x + iy) b = x b + y (i b)
template <class T>
struct ComplexProduct {
    Index m, n, k, b_rows;  // `b_rows` counts those of all its matrices
    bool accumulate;
    int batch_dims;
    BatchAxis batch[max_dims];

    void run(const T* a, const T* b, T* doubled, T* c) const {
        parallel_ranges(b_rows, threads_for(2 * double(b_rows * n)), 1, [&](Index begin, Index end, int) {
            for (Index row = begin; row < end; ++row) {
                const T* source = b + 2 * n * row;
                T *plain = doubled + 4 * n * row, *turned = plain + 2 * n;
                std::memcpy(plain, source, 2 * n * sizeof(T));
                for (Index i = 0; i < 2 * n; i += 2) turned[i] = -source[i + 1], turned[i + 1] = source[i];
            }
        });
        const Product<T> first{m, 2 * n, 2 * k, {a, 2 * k, 1}, {doubled, 2 * n, 1}, {c, 2 * n, 1}, false, accumulate};
        compute(Matmul<T>{first, batch_dims, batch});
    }
};

// The matrices lie one after another, each by rows once it has been transposed if that is asked for.
Operand by_rows(Planner& planner, const Operand& x, bool is_transposed) {
    if (!is_transposed) return planner.contiguous(x);
    Sizes order;
    for (int axis = 0; axis < x.ndim; ++axis) order.push(axis < x.ndim - 2 ? axis : 2 * x.ndim - 3 - axis);
    return planner.copy(x, x.shape(), order);
}

// With `accumulate`, the first argument is what the product is added to.
template <class T, bool accumulate>
PyObject* matmul(Planner& planner) {
    planner.expect(accumulate + 4);
    const Operand a = planner.array(accumulate), b = planner.array(accumulate + 1);
    if (a.type != complex_type_of<T> || b.type != a.type || a.ndim < 2 || b.ndim < 2 || !a.elements() || !b.elements())
        return decline();
    const bool flip_a = planner.flag(accumulate + 2), flip_b = planner.flag(accumulate + 3);
    ComplexProduct<T> p{a.size(flip_a - 2), b.size(-1 - flip_b), a.size(-1 - flip_a), 0, accumulate, 0, {}};
    require(b.size(flip_b - 2) == p.k);
    p.b_rows = b.elements() / p.n;
    Sizes shape;
    for (int axis = -std::max(a.ndim, b.ndim); axis < -2; ++axis) {
        const Index a_size = -axis <= a.ndim ? a.size(axis) : 1, b_size = -axis <= b.ndim ? b.size(axis) : 1;
        require(a_size == b_size || a_size == 1 || b_size == 1);
        shape.push(std::max(a_size, b_size));
        if (shape.back() == 1) continue;
        p.batch[p.batch_dims++] = {shape.back(), a_size == 1 ? 0 : 2 * a.elements(a.ndim + axis + 1, a.ndim),
                                   b_size == 1 ? 0 : 4 * b.elements(b.ndim + axis + 1, b.ndim), 0};
    }
    shape.push(p.m), shape.push(p.n);
    Index stride = 2 * p.m * p.n;
    for (int dim = p.batch_dims - 1; dim >= 0; stride *= p.batch[dim--].size) p.batch[dim].c_stride = stride;
    const Operand c = accumulate ? planner.array(0) : planner.output(a.type, shape);
    if (accumulate) {
        if (c.type != a.type || !(c.shape() == shape) || !c.is_contiguous() || !c.is_writable()) return decline();
        if (planner.may_overlap(c, a)) return decline();
    }
    return planner.run(double(stride) * double(p.k), &ComplexProduct<T>::run, p, by_rows(planner, a, flip_a),
                       by_rows(planner, b, flip_b), planner.scratch(type_of<T>, {p.b_rows, 4 * p.n}), c);
}

const Registration join_registration("complex", by_dtype<join<float>, join<double>>);

const ComplexRegistration registrations[] = {
    {"add", pointwise<ComplexOp::add, 2>, pointwise<ComplexOp::add, 2, double>},
    {"sub", pointwise<ComplexOp::sub, 2>, pointwise<ComplexOp::sub, 2, double>},
    {"mul", pointwise<ComplexOp::mul, 2>, pointwise<ComplexOp::mul, 2, double>},
    {"div", pointwise<ComplexOp::div, 2>},
    {"neg", pointwise<ComplexOp::neg, 1>, pointwise<ComplexOp::neg, 1, double>},
    {"conj", pointwise<ComplexOp::conj, 1>, pointwise<ComplexOp::conj, 1, double>},
    {"exp", pointwise<ComplexOp::exp, 1>},
    {"log", pointwise<ComplexOp::log, 1>},
    {"sqrt", pointwise<ComplexOp::sqrt, 1>},
    {"sin", pointwise<ComplexOp::sin, 1>},
    {"cos", pointwise<ComplexOp::cos, 1>},
    {"sinh", pointwise<ComplexOp::sinh, 1>},
    {"cosh", pointwise<ComplexOp::cosh, 1>},
    {"tanh", pointwise<ComplexOp::tanh, 1>},
    {"phase_factor", pointwise<ComplexOp::phase_factor, 1>},
    {"modulus", pointwise<ComplexOp::modulus, 1>},
    {"argument", pointwise<ComplexOp::argument, 1>},
    {"pow", power<float>, power<double>},
    {"where", where},
    {"full", full},
    {"cast", cast},
    {"sum", sum},
    {"complex_dot", dot},
    {"matmul", matmul<float, false>, matmul<double, false>},
    {"matmul_add", matmul<float, true>, matmul<double, true>},
    {"copy", real_binding, real_binding},
    {"assign", real_binding},
    {"concatenate", real_binding, real_binding},
    {"take_rows", real_binding},
    {"put_rows", real_binding},
};

}  // namespace
}  // namespace complex
}  // namespace pullback
