#include "binding/call.h"

namespace pullback {
namespace {

template <class T>
Array read_gates(const Call& call, int position, const Array& c) {
    require(c.ndim() == 2);
    return call.contiguous<T>(position, {c.size(0), 4 * c.size(1)});
}

template <class T>
PyObject* lstm_cell(const Call& call) {
    call.expect(2);
    const Array c = call.contiguous<T>(1), gates = read_gates<T>(call, 0, c);
    const Array h = c.like(c.type()), c_new = c.like(c.type());
    execute(LstmCell<T>{c.size(0), c.size(1), gates.data<T>(), c.data<T>(), h.data<T>(), c_new.data<T>()},
            double(gates.elements()));
    return tuple_of(h, c_new);
}

template <class T>
PyObject* lstm_cell_backward(const Call& call) {
    call.expect(4);
    const Array c = call.contiguous<T>(3), gates = read_gates<T>(call, 2, c);
    const Array gh = call.contiguous<T>(0, c.shape()), gc = call.contiguous<T>(1, c.shape());
    const Array dgates = gates.like(c.type()), dc = c.like(c.type());
    execute(LstmCellBackward<T>{c.size(0), c.size(1), gh.data<T>(), gc.data<T>(), gates.data<T>(), c.data<T>(),
                                dgates.data<T>(), dc.data<T>()},
            double(gates.elements()));
    return tuple_of(dgates, dc);
}

template <class T>
PyObject* lstm_cell_double_backward(const Call& call) {
    call.expect(6);
    const Array c = call.contiguous<T>(5), gates = read_gates<T>(call, 4, c), ugates = read_gates<T>(call, 0, c);
    const Array uc = call.contiguous<T>(1, c.shape());
    const Array gh = call.contiguous<T>(2, c.shape()), gc = call.contiguous<T>(3, c.shape());
    const Array dgh = c.like(c.type()), dgc = c.like(c.type()), dgates = gates.like(c.type()), dc = c.like(c.type());
    execute(LstmCellDoubleBackward<T>{c.size(0), c.size(1), ugates.data<T>(), uc.data<T>(), gh.data<T>(), gc.data<T>(),
                                      gates.data<T>(), c.data<T>(), dgh.data<T>(), dgc.data<T>(), dgates.data<T>(),
                                      dc.data<T>()},
            double(gates.elements()));
    return tuple_of(dgh, dgc, dgates, dc);
}

BIND_FLOATING(lstm_cell);
BIND_FLOATING(lstm_cell_backward);
BIND_FLOATING(lstm_cell_double_backward);

}  // namespace
}  // namespace pullback
