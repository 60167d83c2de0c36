// Making, copying, converting and joining arrays.
#include <cstring>

#include "binding/iteration.h"

namespace pullback {
namespace {

bool can_convert(int target_type, const Array& source) {
    const bool to_floats = target_type == NPY_FLOAT32 || target_type == NPY_FLOAT64;
    return target_type == source.type() || (to_floats && source.number() != Number::other);
}

void convert(const Array& target, const Array& source) {
    if (target.type() == source.type()) return copy_view(target.view(), source.view());
    const View views[] = {target.view(), source.view()};
    const Iteration iteration(views, 2);
    const Number from = source.number(), to = target.number();
    iteration.for_each_block(threads_for(0.4 * double(iteration.elements())), [&](const Block& block, int) {
        to == Number::float32 ? compute(ConvertBlock<float>{block, from}) : compute(ConvertBlock<double>{block, from});
    });
}

bool fill(const Array& target, PyObject* value) {
    double item;
    if (!read_scalar(value, target.number(), &item)) return false;
    copy_view(target.view(), {reinterpret_cast<char*>(&item), 0, nullptr, nullptr, target.item_size()});
    return true;
}

PyObject* empty(const Call& call) {
    call.expect(2);
    const int type = call.dtype(1);
    return type < 0 ? decline() : Array::create(type, call.shape(0)).release();
}

PyObject* full(const Call& call) {
    call.expect(3);
    const int type = call.dtype(2);
    if (type < 0) return decline();
    Array result = Array::create(type, call.shape(0));
    return fill(result, call[1]) ? result.release() : decline();
}

PyObject* copy(const Call& call) {
    call.expect(1);
    return is_plain_array(call[0]) ? Array::borrow(call[0]).copy().release() : decline();
}

PyObject* cast(const Call& call) {
    call.expect(2);
    const int type = call.dtype(1);
    if (type < 0 || !is_plain_array(call[0])) return decline();
    const Array source = Array::borrow(call[0]);
    if (!can_convert(type, source)) return decline();
    Array result = source.laid_out_like(type);
    convert(result, source);
    return result.release();
}

PyObject* assign(const Call& call) {
    call.expect(2);
    if (!is_plain_array(call[0])) return decline();
    const Array target = Array::borrow(call[0]);
    if (!target.is_writable()) return decline();
    if (!is_plain_array(call[1])) return fill(target, call[1]) ? none() : decline();
    const Array source = Array::borrow(call[1]);
    if (!can_convert(target.type(), source)) return decline();
    convert(target, target.may_overlap(source) ? source.copy() : source);
    return none();
}

PyObject* concatenate(const Call& call) {
    for (int position = 1; position < call.count(); ++position) {
        if (!is_plain_array(call[position])) return decline();
    }
    const Array first = Array::borrow(call[1]);
    const Index given = call.integer(0);
    require(-first.ndim() <= given && given < first.ndim());
    const int axis = int(given < 0 ? given + first.ndim() : given);
    Sizes shape = first.shape();
    Index length = 0;
    for (int position = 1; position < call.count(); ++position) {
        const Array part = Array::borrow(call[position]);
        if (part.type() != first.type() || part.ndim() != first.ndim()) return decline();
        shape[axis] = part.size(axis);
        require(part.shape() == shape && !__builtin_add_overflow(length, part.size(axis), &length));
    }
    shape[axis] = length;
    Array result = Array::create(first.type(), shape);
    if (result.elements() == 0) return result.release();
    View target = result.view();
    target.shape = shape.data();
    for (int position = 1; position < call.count(); ++position) {
        const Array part = Array::borrow(call[position]);
        shape[axis] = part.size(axis);
        copy_view(target, part.view());
        target.data += shape[axis] * target.strides[axis];
    }
    return result.release();
}

BIND(empty);
BIND(full);
BIND(copy);
BIND(cast);
BIND(assign);
BIND(concatenate);

}  // namespace
}  // namespace pullback
