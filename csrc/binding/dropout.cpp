#include "binding/call.h"

namespace pullback {
namespace {

template <class T>
PyObject* draw_mask(const Call& call) {
    const double p = call.real(2);
    require(0 <= p && p < 1 && PyLong_Check(call[3]));
    Array mask = Array::create(type_of<T>, call.shape(0));
    const uint64_t seed = PyLong_AsUnsignedLongLongMask(call[3]);
    execute(DropoutMask<T>{mask.elements(), p, seed, mask.data<T>()}, double(mask.elements()));
    return mask.release();
}

PyObject* dropout_mask(const Call& call) {
    call.expect(4);
    const int type = call.dtype(1);
    return type == NPY_FLOAT32 ? draw_mask<float>(call) : type == NPY_FLOAT64 ? draw_mask<double>(call) : decline();
}

BIND(dropout_mask);

}  // namespace
}  // namespace pullback
