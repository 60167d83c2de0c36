# Tensors on another device than the CPU.
# Uses: arrays
#
# Note [Outlines]. The core asks many questions about layout, and never reads values. So that one piece of code
# answers them for every device, the array of another device has an outline: a NumPy array with its shape, strides,
# dtype and address. Reading an outline would crash, so none ever leaves the core, not even through the cycle collector.
#
# Note [Shells]. A sparse tensor, or one that wraps others, has a shape, a dtype, a device and a history, but no array.
# A Shell takes the array's place. It has an outline too, so it leaves every quick path where a GPU's array does, and a
# primitive that meets one is handed to it. No kernel can read a shell, so an op that does not know of it fails.

@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Placement:
    pass


cdef class Shell:
    """A subclass gives `apply`, `apply_in_place`, `blank_alias` and `unused_gradient`; see `_ops/shells.py`."""

    cdef Placement placement
    cdef readonly object dtype

    def __init__(self, shape, dtype, device):
        self.placement, self.dtype = Placement.__new__(Placement), dtype
        self.placement.device, self.placement.is_shell = device, True
        self.placement.outline = new_outline(tuple(shape), (0,) * len(shape), 1, dtype)

    @property
    def nbytes(self):
        return 0


cdef inline bint is_shell(TensorBase tensor) except -1:
    return tensor.placement is not None and tensor.placement.is_shell


cdef cnp.ndarray outline_of(object array):
    # An empty array has no address, and NumPy would allocate.
    return new_outline(array.shape, array.strides, array.data.ptr or 1, array.dtype)


cdef cnp.ndarray new_outline(tuple lengths, tuple steps, size_t address, cnp.dtype descriptor):
    cdef cnp.npy_intp dims[64]
    cdef cnp.npy_intp strides[64]
    cdef int axis
    if len(lengths) > 64:
        raise ValueError("a tensor has at most 64 dimensions")
    for axis in range(len(lengths)):
        dims[axis], strides[axis] = lengths[axis], steps[axis]
    Py_INCREF(descriptor)  # the next call steals it
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, descriptor, len(lengths), dims, strides, <void*>address,
        cnp.NPY_ARRAY_WRITEABLE, NULL,
    )


cdef Placement placement_of(object array):
    """None for a host array."""
    if cnp.PyArray_Check(array):
        return None
    if isinstance(array, Shell):
        return <Placement?>(<Shell>array).placement
    cdef Placement placement = Placement.__new__(Placement)
    placement.device = device_of(array)
    if placement.device is HOST:
        raise TypeError(f"expected an array, but got {type(array).__name__}")
    placement.outline = outline_of(array)
    return placement


cdef inline cnp.ndarray layout_of(TensorBase tensor):
    """A NumPy array to ask about the layout of `tensor`. Hot paths do this themselves, to spare a call."""
    if tensor.array is None:
        raise RuntimeError("this tensor was never initialised")
    return <cnp.ndarray>tensor.layout


cdef inline object device_holding(TensorBase tensor):
    return HOST if tensor.placement is None else tensor.placement.device


cdef inline Py_ssize_t bytes_of(object array) except -1:
    return cnp.PyArray_NBYTES(<cnp.ndarray>array) if cnp.PyArray_Check(array) else array.nbytes


cpdef object expand_array(object array, tuple shape):
    """`numpy.broadcast_to`, but writable and quick."""
    cdef Placement placement = placement_of(array)
    if placement is None:
        return expanded(<cnp.ndarray>array, shape)
    return placement.device.restrided(array, shape, (<object>expanded(placement.outline, shape)).strides)


# The kernels of the commonest views. They take the array namespace first, as all kernels do.

def expand_kernel(xp, array, shape):
    return expand_array(array, tuple(shape))


def reshape_kernel(xp, array, shape):
    """`array.reshape(shape)`, or a ValueError where that would be a copy."""
    if cnp.PyArray_Check(array):
        if can_reshape(<cnp.ndarray>array, 0, shape):
            return cnp.PyArray_Reshape(<cnp.ndarray>array, shape)
        raise ValueError("the strides do not allow this shape")
    if array.size and array.flags.c_contiguous:
        return array.reshape(shape)
    cdef Placement placement = placement_of(array)
    reshaped = (<object>placement.outline).reshape(shape, copy=False)
    return placement.device.restrided(array, reshaped.shape, reshaped.strides)


def diagonal_kernel(xp, array, Py_ssize_t offset, int first_axis, int second_axis):
    """`array.diagonal(offset, first_axis, second_axis)`, but writable. The axes are valid, and differ."""
    cdef Placement placement = placement_of(array)
    cdef cnp.ndarray layout = <cnp.ndarray>array if placement is None else placement.outline
    cdef cnp.npy_intp dims[64]
    cdef cnp.npy_intp strides[64]
    cdef int axis, ndim = 0
    cdef Py_ssize_t row = -max(min(offset, 0), -PY_SSIZE_T_MAX), column = max(offset, 0), start = 0
    for axis in range(cnp.PyArray_NDIM(layout)):
        if axis != first_axis and axis != second_axis:
            dims[ndim], strides[ndim] = cnp.PyArray_DIM(layout, axis), cnp.PyArray_STRIDE(layout, axis)
            ndim += 1
    if ndim != cnp.PyArray_NDIM(layout) - 2:
        raise ValueError(f"there is no diagonal between the axes {first_axis} and {second_axis}")
    dims[ndim] = max(0, min(cnp.PyArray_DIM(layout, first_axis) - row, cnp.PyArray_DIM(layout, second_axis) - column))
    strides[ndim] = cnp.PyArray_STRIDE(layout, first_axis) + cnp.PyArray_STRIDE(layout, second_axis)
    if dims[ndim] and cnp.PyArray_SIZE(layout):
        start = row * cnp.PyArray_STRIDE(layout, first_axis) + column * cnp.PyArray_STRIDE(layout, second_axis)
    cdef object view = view_over(layout, ndim + 1, dims, strides, layout, start)
    return view if placement is None else placement.device.restrided(array, view.shape, view.strides, start)


def can_be_viewed(TensorBase tensor not None, shape):
    """Whether `view(shape)` needs no copy. The number of elements is known to fit."""
    return can_reshape(layout_of(tensor), 0 if tensor.levels is None else len(tensor.levels), shape)
