// Matrix products.
#include "binding/narrow.h"
#include "binding/pointwise.h"

namespace pullback {
namespace {

template <class T>
class BatchedProduct {
  public:
    static constexpr bool is_wide = std::is_floating_point_v<T>;
    using Problem = std::conditional_t<is_wide, Matmul<T>, Narrow<Matmul<uint16_t>>>;

    Sizes shape;  // of the result
    double work;

    // An `a` with one axis is a row, and a `b` with one a column. The result has no axis for such a side.
    INLINE BatchedProduct(const Operand& a, const Operand& b, bool transpose_a, bool transpose_b)
        : a_slot(a.slot), b_slot(b.slot) {
        const bool has_rows = a.ndim > 1;
        product.m = has_rows ? a.size(-2) : 1;
        product.k = a.size(-1);
        product.a = {nullptr, has_rows ? a.stride(-2) : 0, a.stride(-1)};
        const bool has_columns = b.ndim > 1;
        product.b = {nullptr, b.stride(has_columns ? -2 : -1), has_columns ? b.stride(-1) : 0};
        if (transpose_a) std::swap(product.m, product.k), product.a = product.a.transposed();
        if (transpose_b) product.b = product.b.transposed();
        require(b.size(transpose_b || !has_columns ? -1 : -2) == product.k);
        product.n = has_columns ? b.size(transpose_b ? -2 : -1) : 1;

        for (int axis = -std::max(a.ndim, b.ndim); axis < -2; ++axis) {
            const bool in_a = -axis <= a.ndim, in_b = -axis <= b.ndim;
            const Index a_size = in_a ? a.size(axis) : 1, b_size = in_b ? b.size(axis) : 1;
            require(a_size == b_size || a_size == 1 || b_size == 1);
            const Index size = std::max(a_size, b_size);
            shape.push(size);
            if (size > 1) batch[batch_dims++] = {size, in_a ? a.stride(axis) : 0, in_b ? b.stride(axis) : 0, 0};
        }
        if (has_rows) shape.push(product.m);
        if (has_columns) shape.push(product.n);

        product.c = {nullptr, product.n, 1};
        Index stride = product.m * product.n;
        for (int dim = batch_dims - 1; dim >= 0; stride *= batch[dim--].size) batch[dim].c_stride = stride;
        work = double(stride) * (1 + double(product.k) / 16);
        fold_batch_into_rows();
    }

    // `out` is contiguous, and has the result's shape.
    const BatchedProduct& into(const Operand& out, bool accumulate = false, const Operand& bias = {}) {
        c_slot = out.slot;
        bias_slot = bias.slot;
        product.accumulate = accumulate;
        return *this;
    }

    Problem resolve(char* const* addresses) const {
        const auto placed = [addresses](const auto& matrix, int slot) -> std::decay_t<decltype(matrix)> {
            return {Address{addresses[slot]}, matrix.row_stride, matrix.column_stride};
        };
        const Matmul<Stored<T>> problem{
            {product.m, product.n, product.k, placed(product.a, a_slot), placed(product.b, b_slot),
             placed(product.c, c_slot), false, product.accumulate, Address{addresses[bias_slot]}},
            batch_dims,
            batch};
        if constexpr (is_wide) {
            return problem;
        } else {
            return {number_of_type(type_of<T>), problem};
        }
    }

    PyObject* solve(Planner& planner) const { return planner.solve<Problem>(work, *this); }

  private:
    int a_slot, b_slot, c_slot, bias_slot;
    Product<Stored<T>> product;
    int batch_dims = 0;
    BatchAxis batch[max_dims];

    void fold_batch_into_rows() {
        for (; batch_dims > 0 && batch[batch_dims - 1].b_stride == 0; --batch_dims) {
            const BatchAxis& axis = batch[batch_dims - 1];
            if (product.m == 1) product.a.row_stride = axis.a_stride;
            if (axis.a_stride != product.m * product.a.row_stride) break;
            product.m *= axis.size;
        }
    }
};

template <class T>
INLINE BatchedProduct<T> read_product(Planner& planner, int first) {
    planner.expect(first + 4);
    const Operand a = planner.strided<T>(first), b = planner.strided<T>(first + 1);
    require(a.ndim >= 2 && b.ndim >= 2);
    return {a, b, planner.flag(first + 2), planner.flag(first + 3)};
}

template <class T>
PyObject* matmul(Planner& planner) {
    BatchedProduct<T> product = read_product<T>(planner, 0);
    return product.into(planner.output(type_of<T>, product.shape)).solve(planner);
}

template <class T>
PyObject* matmul_add(Planner& planner) {
    BatchedProduct<T> product = read_product<T>(planner, 1);
    const Operand total = planner.strided<T>(0);
    require(total.is_writable());
    const bool is_operand =
        planner.may_overlap(total, planner.array(1)) || planner.may_overlap(total, planner.array(2));
    if (total.is_contiguous() && total.shape() == product.shape && !is_operand) {
        return product.into(total, true).solve(planner);
    }
    if (!product.is_wide) return decline();  // a term in memory would be rounded twice
    const Operand term = planner.scratch(total.type, product.shape);
    const Layout layouts[] = {total, total, term};
    const StridedLoop add(pointwise_ops()[find_pointwise("add")], total.number(), layouts);
    const auto run = [](const typename BatchedProduct<T>::Problem& product, const StridedLoop& add, char* total,
                        char* term) {
        compute(product);
        char* const data[] = {total, total, term};
        add.run(data);
    };
    return planner.run(product.work, run, product.into(term), add, total, term);
}

template <class T>
PyObject* linear(Planner& planner) {
    planner.expect(3);
    const Operand x = planner.strided<T>(0), weight = planner.strided<T>(1);
    require(x.ndim >= 1 && weight.ndim == 2);
    const Operand bias = planner.optional<T>(2, {weight.size(0)});
    BatchedProduct<T> product(x, weight, false, true);
    const Operand result = planner.output(type_of<T>, product.shape);
    return product.into(result, false, bias).solve(planner);
}

template <class T>
PyObject* matvec(Planner& planner) {
    planner.expect(2);
    const Operand a = planner.strided<T>(0), vector = planner.strided<T>(1);
    require(a.ndim >= 1 && vector.ndim == 1);
    BatchedProduct<T> product(a, vector, false, false);
    return product.into(planner.output(type_of<T>, product.shape)).solve(planner);
}

BIND_ALL_FLOATS(matmul);
BIND_ALL_FLOATS(matmul_add);
BIND_ALL_FLOATS(linear);
BIND_ALL_FLOATS(matvec);

}  // namespace
}  // namespace pullback
