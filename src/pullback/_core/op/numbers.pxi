# Python numbers as tensors, and operands of mixed dtypes, in the cases that need no care. The rest is for promotion.py.
# Uses: state, arrays, tensor, record, entry, cuts

cdef object INT32 = dtypes.int32, UINT8 = dtypes.uint8


cdef inline bint fits_float32(double value) noexcept:
    return 1e-37 < fabs(value) < 1e38 or not value


cdef inline bint plainly_fits(object value, object dtype) except -1:
    """Whether `value` is a number that `dtype` holds without overflow, and that no kernel converts otherwise."""
    if type(value) is float:
        return dtype is FLOAT64 or ((dtype is FLOAT32 or is_complex_dtype(dtype)) and fits_float32(value))
    if type(value) is complex:
        return is_complex_dtype(dtype) and fits_float32(value.real) and fits_float32(value.imag)
    if type(value) is not int and value is not True and value is not False:
        return False
    cdef Py_ssize_t whole = PyNumber_AsSsize_t(value, NULL)
    if dtype is FLOAT32 or dtype is FLOAT64 or dtype is INT64 or dtype is INT32 or is_complex_dtype(dtype):
        return -(1 << 30) < whole < 1 << 30
    return 0 <= whole <= (255 if dtype is UINT8 else 1)


cpdef TensorBase plainly_filled(tuple shape, object value, object dtype, object device):
    """A new tensor that is `value` everywhere, or None unless that plainly fits. An infinity does."""
    if not (plainly_fits(value, dtype) or (dtype is FLOAT32 and type(value) is float and isinf(<double>value))):
        return None
    cdef tuple args = (shape, value, dtype.numpy)
    cdef TensorBase tensor = new_tensor(FULL.run(args) if device is HOST else FULL.on(device, *args))
    if type(value) is float or type(value) is complex or (value != 0 and value != 1):
        note_return(tensor, thread_state())
    return tensor


cdef dict common_dtypes = {}  # by `kinds_among`: what promotion.py chose


cdef tuple kinds_among(Primitive primitive, tuple args):
    """All that the common dtype depends on, or None if an operand is neither a tensor nor a Python number."""
    cdef list kinds = [primitive.promotion, dtypes.get_default_dtype()]
    cdef Py_ssize_t position
    for position in range(len(args)):
        if primitive.promoted_mask & bit_for(primitive, position):
            value = args[position]
            if is_tensor(value):
                kinds += ((<TensorBase>value).dtype, rank_of(<TensorBase>value) > 0)
            elif type(value) is float or type(value) is int or type(value) is complex or type(value) is bool:
                kinds.append(type(value))
            else:
                return None
    return tuple(kinds)


cdef tuple converted_to(object dtype, Primitive primitive, tuple args):
    """The promoted arguments, or None if a number among them does not plainly fit."""
    cdef list operands = list(args)
    cdef Py_ssize_t position
    cdef bint takes_numbers = False
    for position in range(len(args)):
        if primitive.promoted_mask & bit_for(primitive, position):
            if is_tensor(args[position]):
                takes_numbers = dtype is FLOAT32 or dtype is FLOAT64 or dtype is INT64 or is_complex_dtype(dtype)
            elif not plainly_fits(args[position], dtype):
                return None
    for position in range(len(args)):
        value = args[position]
        if not primitive.promoted_mask & bit_for(primitive, position):
            continue
        if is_tensor(value):
            operands[position] = value if (<TensorBase>value).dtype is dtype else apply(linked.cast, (value, dtype))
        elif takes_numbers and type(value) is not complex and not primitive.wrapped_mask & bit_for(primitive, position):
            operands[position] = int(value) if dtype is INT64 else float(value)
        else:
            operands[position] = plainly_filled((), value, dtype, HOST)
    return tuple(operands)


def promote_as_before(promote, Primitive primitive not None, tuple args not None):
    """`promote(primitive, args)`, which is asked only once for each mix of wide dtypes and ordinary numbers."""
    cdef tuple operands, kinds = kinds_among(primitive, args) if len(args) <= 8 else None
    cdef Py_ssize_t position
    dtype = None if kinds is None or primitive.promotion == SAME else common_dtypes.get(kinds)
    if dtype is not None and (operands := converted_to(dtype, primitive, args)) is not None:
        return operands
    operands = promote(primitive, args)
    for position in range(0 if operands is None or kinds is None else len(operands)):
        value = operands[position]
        if primitive.promoted_mask & bit_for(primitive, position) and is_tensor(value):
            if not is_narrow(<TensorBase>value):
                common_dtypes[kinds] = (<TensorBase>value).dtype
    return operands
