// Products with a sparse matrix, and the softmax of its lines.
#include "binding/sparse.h"

namespace pullback::sparse {
namespace {

template <class T>
PyObject* sparse_product(Planner& planner) {
    planner.expect(5);
    const Operand values = list_at<T>(planner, 0), dense = planner.contiguous<T>(1);
    const Index height = planner.integer(4), count = values.size(0);
    require(dense.ndim == 2 && height > 0);
    const Operand rows = list_at<int64_t>(planner, 2, count), columns = list_at<int64_t>(planner, 3, count);
    const auto run = [](Index count, Index height, Index depth, Index length, const int64_t* rows,
                        const int64_t* columns, const T* values, const T* dense, T* out) {
        bool is_valid;
        compute(SparseProduct<T>{{count, rows, columns}, height, depth, length, values, dense, out, is_valid});
        require(is_valid);
    };
    const Index length = dense.size(1);
    const Operand out = planner.output(dense.type, {height, length});
    const double elements = (double(count) + double(height)) * double(length);
    return planner.run(elements, run, count, height, dense.size(0), length, rows, columns, values, dense, out);
}

template <class T>
PyObject* sampled_product(Planner& planner) {
    planner.expect(4);
    const Operand left = planner.contiguous<T>(0), right = planner.contiguous<T>(1);
    const Operand rows = list_at<int64_t>(planner, 2), columns = list_at<int64_t>(planner, 3, rows.size(0));
    require(left.ndim == 2 && right.ndim == 2 && left.size(1) == right.size(1));
    const auto run = [](Index count, Index height, Index breadth, Index length, const int64_t* rows,
                        const int64_t* columns, const T* left, const T* right, T* out) {
        check_indices(rows, count, height);
        check_indices(columns, count, breadth);
        compute(SampledProduct<T>{{count, rows, columns}, length, left, right, out});
    };
    const Index count = rows.size(0), length = left.size(1);
    return planner.run(double(count) * double(length), run, count, left.size(0), right.size(0), length, rows, columns,
                       left, right, planner.output(left.type, rows.shape()));
}

template <class T>
PyObject* extreme_terms(Planner& planner) {
    planner.expect(6);
    const Operand values = planner.contiguous<T>(0), dense = planner.contiguous<T>(1);
    const Index height = planner.integer(4), count = values.elements();
    require(values.ndim == 1 && dense.ndim == 2 && height > 0);
    const Operand rows = list_at<int64_t>(planner, 2, count), columns = list_at<int64_t>(planner, 3, count);
    const auto run = [](Index count, Index height, Index depth, Index length, bool is_maximum, const int64_t* rows,
                        const int64_t* columns, const T* values, const T* dense, int64_t* entries, int64_t* sources,
                        bool* has_terms) {
        check_indices(columns, count, depth);
        require(check_indices(rows, count, height));
        compute(ExtremeTerms<T>{
            {count, rows, columns}, is_maximum, height, length, values, dense, entries, sources, has_terms});
    };
    const Index length = dense.size(1);
    const Operand entries = planner.output(NPY_INT64, {height, length}), sources = planner.output_like(entries);
    return planner.run((double(count) + double(height)) * double(length), run, count, height, dense.size(0), length,
                       planner.flag(5), rows, columns, values, dense, entries, sources,
                       planner.output(NPY_BOOL, {height, 1}));
}

// With `is_backward`, the first argument is the gradient.
template <class T, bool is_backward>
PyObject* group_softmax(Planner& planner) {
    planner.expect(is_backward + 4);
    const Operand values = planner.contiguous<T>(is_backward);
    const Index count = values.elements(), group_count = planner.integer(is_backward + 2);
    require(values.ndim == 1 && group_count > 0);
    const Operand gradient = is_backward ? list_at<T>(planner, 0, count) : Operand{};
    const Operand groups = list_at<int64_t>(planner, is_backward + 1, count);
    const auto run = [](Index count, Index group_count, bool takes_log, const int64_t* groups, const T* values,
                        const T* gradient, T* out) {
        check_indices(groups, count, group_count);
        compute(GroupSoftmax<T>{count, group_count, takes_log, groups, values, gradient, out});
    };
    return planner.run(count, run, count, group_count, planner.flag(is_backward + 3), groups, values, gradient,
                       planner.output_like(values));
}

BIND_FLOATING(sparse_product);
BIND_FLOATING(sampled_product);
BIND_FLOATING(extreme_terms);
BIND_VARIANT(group_softmax, group_softmax, false);
BIND_VARIANT(group_softmax_backward, group_softmax, true);

}  // namespace
}  // namespace pullback::sparse
