#include "binding/pointwise.h"

#include <cstring>

#include "binding/iteration.h"

namespace pullback {
namespace {

const PointwiseOp* pointwise_ops() {
    const PointwiseOp* table;
    compute(FindPointwiseOps{&table});
    return table;
}

PyArrayObject* as_array(PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); }

// The op of one operand that a power with this exponent comes to, or -1.
int simple_power(PyObject* exponent) {
    static const std::pair<double, int> powers[] = {
        {2, find_pointwise("square")},       {3, find_pointwise("cube")},
        {4, find_pointwise("fourth_power")}, {1, find_pointwise("identity")},
        {0.5, find_pointwise("sqrt")},       {-0.5, find_pointwise("rsqrt")},
        {-1, find_pointwise("reciprocal")},  {-2, find_pointwise("inverse_square")},
    };
    double value;
    if (!read_scalar(exponent, Number::float64, &value)) return -1;
    for (const auto& [power, op] : powers) {
        if (power == value) return op;
    }
    return -1;
}

class Operands {
  public:
    View views[max_operands];  // the output's is views[0]
    Number number = Number::other;
    int type = 0;

    // False if native code does not serve these arguments.
    bool read(const PointwiseOp& op, PyObject* const* args) {
        count = op.arity + 1;
        for (int position = 0; position < op.arity; ++position) {
            if (!PyFloat_CheckExact(args[position]) && PyArray_Check(args[position]) &&
                !read_array(op, position, args)) {
                return false;
            }
        }
        if (number > Number::int64 || !op.loops[int(number)]) return false;
        for (int position = 0; position < op.arity; ++position) {
            if (arrays[position]) continue;
            if (position == op.mask_position || !read_scalar(args[position], number, &scalars[position])) return false;
            views[position + 1] = {reinterpret_cast<char*>(&scalars[position]), 0, nullptr, nullptr, 8};
        }
        return true;
    }

    // In the layout of the first operand that has the whole shape, if that is dense.
    Array allocate(int result_type) const {
        const View* longest =
            std::max_element(views + 1, views + count, [](auto& a, auto& b) { return a.ndim < b.ndim; });
        Sizes shape(longest->shape, longest->ndim);
        bool all_contiguous = true;
        for (int operand = 1; operand < count; ++operand) {
            const View& view = views[operand];
            for (int own = 0, dim = shape.size() - view.ndim; own < view.ndim; ++own, ++dim) {
                if (shape[dim] == 1) shape[dim] = view.shape[own];
                require(view.shape[own] == 1 || view.shape[own] == shape[dim]);
            }
            all_contiguous &= !arrays[operand - 1] || PyArray_IS_C_CONTIGUOUS(as_array(arrays[operand - 1]));
        }
        for (int position = 0; !all_contiguous && position < count - 1; ++position) {
            if (!arrays[position]) continue;
            const Array array = Array::borrow(arrays[position]);
            if (array.shape() == shape && !array.is_broadcast()) return array.laid_out_like(result_type);
        }
        return Array::create(result_type, shape);
    }

    // Fills `block` if every input is a single element, or contiguous like the output and of its shape.
    bool as_one_run(Block& block) const {
        const View& out = views[0];
        block.operands[0] = {out.data, 0, out.item_size};
        for (int operand = 1; operand < count; ++operand) {
            const View& view = views[operand];
            bool single = true, whole = view.ndim == out.ndim;
            for (int dim = 0; dim < view.ndim; ++dim) {
                single &= view.shape[dim] == 1;
                whole = whole && view.shape[dim] == out.shape[dim];
            }
            if (single ? view.ndim > out.ndim : !whole || !PyArray_IS_C_CONTIGUOUS(as_array(arrays[operand - 1]))) {
                return false;
            }
            block.operands[operand] = {view.data, 0, single ? 0 : view.item_size};
        }
        return true;
    }

  private:
    int count = 0;
    PyObject* arrays[max_operands - 1] = {};
    double scalars[max_operands - 1];

    bool read_array(const PointwiseOp& op, int position, PyObject* const* args) {
        const Number own = number_in(args[position]);
        if (own == Number::other) return false;
        const Array array = Array::borrow(args[position]);
        arrays[position] = args[position];
        views[position + 1] = array.view();
        if (position == op.mask_position) return own == Number::boolean;
        if (number != Number::other) return own == number;
        number = own;
        type = array.type();
        return true;
    }
};

// The loops need contiguous rows, so operands with other steps pass through buffers, a block at a time.
void run_blocks(const PointwiseOp& op, const Operands& operands) {
    const int count = op.arity + 1;
    const Iteration iteration(operands.views, count);
    const int threads =
        threads_for(op.cycles * double(iteration.elements()) * (operands.number == Number::float32 ? 1 : 2));
    const auto loop = op.loops[int(operands.number)];
    int sizes[max_operands];
    bool buffered[max_operands], any_buffered = false;
    for (int operand = 0; operand < count; ++operand) {
        sizes[operand] = operands.views[operand].item_size;
        const Index step = iteration.step(operand);
        any_buffered |= buffered[operand] = step != sizes[operand] && (step != 0 || operand == 0);
    }
    if (!any_buffered) return iteration.for_each_block(threads, [&](const Block& block, int) { loop(block); });

    const Workspace<double> buffers(iteration.largest_block(), threads * count);
    iteration.for_each_block(threads, [&](Block block, int slot) {
        const Block::Operand out = block.operands[0];
        for (int operand = 0; operand < count; ++operand) {
            if (!buffered[operand]) continue;
            char* memory = reinterpret_cast<char*>(buffers.get(slot * count + operand));
            const Block::Operand buffer{memory, block.columns * sizes[operand], sizes[operand]};
            if (operand > 0)
                compute(CopyBlock{{block.rows, block.columns, {buffer, block.operands[operand]}}, sizes[operand]});
            block.operands[operand] = buffer;
        }
        loop(block);
        if (buffered[0]) compute(CopyBlock{{block.rows, block.columns, {out, block.operands[0]}}, sizes[0]});
    });
}

}  // namespace

int find_pointwise(const char* name) {
    const PointwiseOp* ops = pointwise_ops();
    for (int op = 0; ops[op].name; ++op) {
        if (std::strcmp(ops[op].name, name) == 0) return op;
    }
    return -1;
}

PyObject* apply_pointwise(int index, PyObject* const* args, int count, PyObject* out) {
    static const int power = find_pointwise("pow");
    if (index == power && count == 2) {
        if (const int simpler = simple_power(args[1]); simpler >= 0) return apply_pointwise(simpler, args, 1, out);
    }
    const PointwiseOp& op = pointwise_ops()[index];
    Operands operands;
    if (count != op.arity || !operands.read(op, args)) return decline();
    if (out && number_in(out) != (op.returns_bool ? Number::boolean : operands.number)) return decline();
    Array result = out ? Array::borrow(out) : operands.allocate(op.returns_bool ? NPY_BOOL : operands.type);
    if (out && !result.is_writable()) return decline();
    operands.views[0] = result.view();

    Block block;
    block.rows = 1;
    block.columns = result.elements();
    if (block.columns <= Iteration::block_elements && result.is_contiguous() && operands.as_one_run(block)) {
        op.loops[int(operands.number)](block);
    } else {
        run_blocks(op, operands);
    }
    return result.release();
}

}  // namespace pullback
