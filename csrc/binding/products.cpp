// Matrix products.
#include "binding/pointwise.h"

namespace pullback {
namespace {

template <class T>
class BatchedProduct {
  public:
    Sizes shape;  // of the result

    // An `a` with one axis is a row, and the result then has no axis for rows.
    BatchedProduct(const Array& a, const Array& b, bool transpose_a, bool transpose_b) {
        const bool has_rows = a.ndim() > 1;
        product.m = has_rows ? a.size(-2) : 1;
        product.k = a.size(-1);
        product.a = {a.data<T>(), has_rows ? a.stride(-2) : 0, a.stride(-1)};
        product.b = {b.data<T>(), b.stride(-2), b.stride(-1)};
        if (transpose_a) std::swap(product.m, product.k), product.a = product.a.transposed();
        if (transpose_b) product.b = product.b.transposed();
        require(b.size(transpose_b ? -1 : -2) == product.k);
        product.n = b.size(transpose_b ? -2 : -1);

        for (int axis = -std::max(a.ndim(), b.ndim()); axis < -2; ++axis) {
            const bool in_a = -axis <= a.ndim(), in_b = -axis <= b.ndim();
            const Index a_size = in_a ? a.size(axis) : 1, b_size = in_b ? b.size(axis) : 1;
            require(a_size == b_size || a_size == 1 || b_size == 1);
            const Index size = std::max(a_size, b_size);
            shape.push(size);
            if (size > 1) batch[batch_dims++] = {size, in_a ? a.stride(axis) : 0, in_b ? b.stride(axis) : 0, 0};
        }
        if (has_rows) shape.push(product.m);
        shape.push(product.n);
    }

    // `out` is contiguous, and has the result's shape.
    void write_to(const Array& out, bool accumulate, const T* bias) {
        product.c = {out.data<T>(), product.n, 1};
        product.accumulate = accumulate;
        product.bias = bias;
        Index stride = product.m * product.n;
        for (int dim = batch_dims - 1; dim >= 0; stride *= batch[dim--].size) batch[dim].c_stride = stride;
        fold_batch_into_rows();
        execute(Matmul<T>{product, batch_dims, batch}, double(stride) * (1 + double(product.k) / 16));
    }

  private:
    Product<T> product;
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
BatchedProduct<T> read_product(const Call& call, int first) {
    call.expect(first + 4);
    const Array a = call.strided<T>(first), b = call.strided<T>(first + 1);
    require(a.ndim() >= 2 && b.ndim() >= 2);
    return {a, b, call.flag(first + 2), call.flag(first + 3)};
}

template <class T>
PyObject* matmul(const Call& call) {
    BatchedProduct<T> product = read_product<T>(call, 0);
    Array result = Array::create(type_of<T>, product.shape);
    product.write_to(result, false, nullptr);
    return result.release();
}

template <class T>
PyObject* matmul_add(const Call& call) {
    BatchedProduct<T> product = read_product<T>(call, 1);
    const Array out = call.strided<T>(0);
    require(out.is_writable());
    const bool is_operand = out.may_overlap(Array::borrow(call[1])) || out.may_overlap(Array::borrow(call[2]));
    if (out.is_contiguous() && out.shape() == product.shape && !is_operand) {
        product.write_to(out, true, nullptr);
        return none();
    }
    const Array term = Array::create(type_of<T>, product.shape);
    product.write_to(term, false, nullptr);
    PyObject* const operands[] = {out.object(), term.object()};
    Py_DECREF(apply_pointwise(find_pointwise("add"), operands, 2, out.object()));
    return none();
}

template <class T>
PyObject* linear(const Call& call) {
    call.expect(3);
    const Array x = call.strided<T>(0), weight = call.strided<T>(1);
    require(x.ndim() >= 1 && weight.ndim() == 2);
    const Array bias = call.optional<T>(2, {weight.size(0)});
    BatchedProduct<T> product(x, weight, false, true);
    Array result = Array::create(type_of<T>, product.shape);
    product.write_to(result, false, bias.data<T>());
    return result.release();
}

BIND_FLOATING(matmul);
BIND_FLOATING(matmul_add);
BIND_FLOATING(linear);

}  // namespace
}  // namespace pullback
