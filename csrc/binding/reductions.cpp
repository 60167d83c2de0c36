// Reductions over a set of axes, and softmax along one.
#include "binding/call.h"

namespace pullback {
namespace {

// Reduces a contiguous array whose axes are kept and reduced in turn, starting with a kept one.
template <class T>
void reduce_alternate_axes(Reducer reducer, const Index* sizes, int count, Index inner, const T* x, T* out) {
    Index outer = 1;
    for (int i = 0; i < count - 1; ++i) outer *= sizes[i];
    const AxisSplit shape{outer, sizes[count - 1], inner};
    if (count == 2) return compute(Reduce<T>{reducer, shape, x, out});
    const Workspace<T> partial(outer * inner);
    compute(Reduce<T>{reducer, shape, x, partial.get()});
    reduce_alternate_axes<T>(reducer, sizes, count - 2, inner * sizes[count - 2], partial.get(), out);
}

// `x` is dense, with its axes in memory in `order`, and `out` has the kept ones in that order too.
template <class T>
void reduce_dense(Reducer reducer, const Array& x, const Sizes& order, const bool* reduced, T* out) {
    Index sizes[max_dims + 2] = {1};
    int count = 1;
    for (int i = 0; i < order.size(); ++i) {
        const Index size = x.size(int(order[i]));
        if (size == 1) continue;
        if (reduced[order[i]] != (count % 2 == 0)) sizes[count++] = 1;
        sizes[count - 1] *= size;
    }
    const Index inner = count % 2 == 1 ? sizes[--count] : 1;
    if (count == 0) sizes[count++] = 1, sizes[count++] = 1;
    const T* data = x.data<T>();
    without_gil(double(x.elements()), [&] { reduce_alternate_axes(reducer, sizes, count, inner, data, out); });
}

template <class T>
PyObject* reduce(const Call& call, Reducer reducer) {
    call.expect(3);
    Array x = call.strided<T>(0);
    const Sizes axes = call.shape(1);
    const bool keep_dims = call.flag(2);
    bool reduced[max_dims] = {};
    for (int i = 0; i < axes.size(); ++i) require(axes[i] < x.ndim() && !std::exchange(reduced[axes[i]], true));
    if (!x.is_dense()) {
        // A large broadcast view may stand for more memory than there is.
        if (x.is_broadcast() && x.elements() > (1 << 24)) return decline();
        x = x.copy();
    }

    const Sizes order = x.axes_by_stride();
    Sizes shape, result_order;
    int place[max_dims];
    for (int axis = 0; axis < x.ndim(); ++axis) {
        place[axis] = keep_dims || !reduced[axis] ? shape.size() : -1;
        if (place[axis] >= 0) shape.push(reduced[axis] ? 1 : x.size(axis));
    }
    for (int i = 0; i < order.size(); ++i) {
        if (place[order[i]] >= 0) result_order.push(place[order[i]]);
    }
    const Array result =
        x.is_contiguous() ? Array::create(x.type(), shape) : Array::create_in_order(x.type(), shape, result_order);
    reduce_dense(reducer, x, order, reduced, result.data<T>());
    return result.contiguous().release();
}

template <class T>
PyObject* sum(const Call& call) {
    return reduce<T>(call, Reducer::sum);
}
template <class T>
PyObject* amax(const Call& call) {
    return reduce<T>(call, Reducer::max);
}
template <class T>
PyObject* amin(const Call& call) {
    return reduce<T>(call, Reducer::min);
}

AxisSplit split_at(const Array& x, Index given) {
    require(-x.ndim() <= given && given < x.ndim());
    const int axis = int(given < 0 ? given + x.ndim() : given);
    return {x.elements(0, axis), x.size(axis), x.elements(axis + 1, x.ndim())};
}

template <class T, bool Logarithm = false>
PyObject* softmax(const Call& call) {
    call.expect(2);
    const Array x = call.contiguous<T>(0);
    Array y = x.like(x.type());
    execute(Softmax<T>{Logarithm, split_at(x, call.integer(1)), x.data<T>(), y.data<T>()}, double(x.elements()));
    return y.release();
}

template <class T, bool Logarithm = false>
PyObject* softmax_backward(const Call& call) {
    call.expect(3);
    const Array g = call.contiguous<T>(0), y = call.contiguous<T>(1, g.shape());
    Array dx = g.like(g.type());
    execute(SoftmaxBackward<T>{Logarithm, split_at(g, call.integer(2)), g.data<T>(), y.data<T>(), dx.data<T>()},
            double(g.elements()));
    return dx.release();
}

template <class T>
PyObject* log_softmax(const Call& call) {
    return softmax<T, true>(call);
}
template <class T>
PyObject* log_softmax_backward(const Call& call) {
    return softmax_backward<T, true>(call);
}

BIND_FLOATING(sum);
BIND_FLOATING(amax);
BIND_FLOATING(amin);
BIND_FLOATING(softmax);
BIND_FLOATING(softmax_backward);
BIND_FLOATING(log_softmax);
BIND_FLOATING(log_softmax_backward);

}  // namespace
}  // namespace pullback
