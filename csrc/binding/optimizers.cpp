// Optimizer steps, which walk a dense parameter in the order of its memory.
#include "binding/iteration.h"

namespace pullback {
namespace {

bool has_layout_of(const Array& param, const Array& other) {
    if (!(other.shape() == param.shape())) return false;
    for (int axis = 0; !(param.is_contiguous() && other.is_contiguous()) && axis < param.ndim(); ++axis) {
        if (other.stride(axis) != param.stride(axis)) return false;
    }
    return true;
}

template <class T>
Array read_param(const Call& call) {
    Array param = call.strided<T>(0);
    require(param.is_dense() && param.is_writable());
    return param;
}

template <class T>
Array read_grad(const Call& call, const Array& param) {
    const Array given = call.strided<T>(1);
    if (has_layout_of(param, given) && !given.may_overlap(param)) return given;
    Array grad = param.laid_out_like(param.type());
    copy_view(grad.view(), given.view());
    return grad;
}

template <class T>
Array read_state(const Call& call, int position, const Array& param, bool optional = false) {
    if (optional && call[position] == Py_None) return {};
    Array state = call.strided<T>(position);
    require(has_layout_of(param, state) && state.is_writable());
    return state;
}

template <class T>
PyObject* adam(const Call& call) {
    call.expect(13);
    const Array param = read_param<T>(call), grad = read_grad<T>(call, param);
    const Array exp_avg = read_state<T>(call, 2, param), exp_avg_sq = read_state<T>(call, 3, param);
    const Array max_exp_avg_sq = read_state<T>(call, 4, param, true);
    execute(Adam<T>{param.elements(), param.data<T>(), exp_avg.data<T>(), exp_avg_sq.data<T>(),
                    max_exp_avg_sq.data<T>(), grad.data<T>(), call.real(5), call.real(6), call.real(7), call.real(8),
                    call.real(9), call.real(10), call.flag(11), call.flag(12)},
            double(param.elements()));
    return none();
}

template <class T>
PyObject* sgd(const Call& call) {
    call.expect(10);
    const Array param = read_param<T>(call), grad = read_grad<T>(call, param);
    const Array momentum_buffer = read_state<T>(call, 2, param, true);
    execute(Sgd<T>{param.elements(), param.data<T>(), momentum_buffer.data<T>(), grad.data<T>(), call.real(4),
                   call.real(5), call.real(6), call.real(7), call.flag(3), call.flag(8), call.flag(9)},
            double(param.elements()));
    return none();
}

BIND_FLOATING(adam);
BIND_FLOATING(sgd);

}  // namespace
}  // namespace pullback
