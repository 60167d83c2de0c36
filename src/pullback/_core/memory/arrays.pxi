# Questions about the layout of arrays.

cdef list DTYPE_BY_NUMBER = [dtypes.BY_NUMBER.get(number) for number in range(cnp.NPY_FLOAT16 + 1)]
cdef object INT64 = dtypes.int64, FLOAT32 = dtypes.float32, FLOAT64 = dtypes.float64, HOST = host_device
cdef object COMPLEX64 = dtypes.complex64, COMPLEX128 = dtypes.complex128
cdef Kernel CAST = kernels.cast, ASSIGN = kernels.assign, FULL = kernels.full

cdef extern from "Python.h":
    """
    static PyObject* new_tuple_of_type(PyTypeObject* type, Py_ssize_t length) {
        PyObject* made = PyType_GenericAlloc(type, length);
    #if PY_VERSION_HEX >= 0x030E0000
        if (made) ((PyTupleObject*)made)->ob_hash = -1;  // not yet computed
    #endif
        return made;
    }

    static PyTypeObject* size_type;

    // Size.__getitem__. If the class had it in Python, the interpreter would call that from hot code, and not the slot.
    static PyObject* size_subscript(PyObject* size, PyObject* key) {
        PyObject* found = PyTuple_Type.tp_as_mapping->mp_subscript(size, key);
        if (!found || !PySlice_Check(key)) return found;
        PyObject* part = new_tuple_of_type(size_type, PyTuple_GET_SIZE(found));
        for (Py_ssize_t i = 0; part && i < PyTuple_GET_SIZE(found); ++i)
            PyTuple_SET_ITEM(part, i, Py_NewRef(PyTuple_GET_ITEM(found, i)));
        Py_DECREF(found);
        return part;
    }

    static int give_subscripts(PyTypeObject* type) {
        static PyMethodDef definition{"__getitem__", size_subscript, METH_O, "A length, or for a slice a `Size`."};
        PyObject* method = PyDescr_NewMethod(size_type = type, &definition);
        const int status = method ? PyObject_SetAttrString((PyObject*)type, definition.ml_name, method) : -1;
        Py_XDECREF(method);
        type->tp_as_mapping->mp_subscript = size_subscript;
        return status;
    }
    """
    int give_subscripts(PyTypeObject*) except -1
    object new_tuple_of_type(PyTypeObject*, Py_ssize_t)
    void PyObject_GC_UnTrack(void*)
    Py_ssize_t PyNumber_AsSsize_t(object, PyObject* overflow_error) except? -1

give_subscripts(<PyTypeObject*>Size)


cdef object size_of(cnp.ndarray array, int skipped):
    cdef int axis, ndim = cnp.PyArray_NDIM(array) - skipped
    size = new_tuple_of_type(<PyTypeObject*>Size, ndim)
    for axis in range(ndim):
        length = <object>cnp.PyArray_DIM(array, axis + skipped)
        Py_INCREF(length)
        PyTuple_SET_ITEM(size, axis, length)
    PyObject_GC_UnTrack(<void*>size)  # it holds only ints
    return size


cdef inline Py_ssize_t size_in_bytes(cnp.ndarray array) noexcept:
    """NumPy's own macro makes a call."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        size *= cnp.PyArray_DIM(array, axis)
    return size


cdef inline bint same_dims(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if cnp.PyArray_NDIM(a) != cnp.PyArray_NDIM(b):
        return False
    for axis in range(cnp.PyArray_NDIM(a)):
        if cnp.PyArray_DIM(a, axis) != cnp.PyArray_DIM(b, axis):
            return False
    return True


cdef bint same_layout(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if not same_dims(a, b):
        return False
    for axis in range(cnp.PyArray_NDIM(a)):
        if cnp.PyArray_DIM(a, axis) > 1 and cnp.PyArray_STRIDE(a, axis) != cnp.PyArray_STRIDE(b, axis):
            return False
    return True


cdef bint broadcasts_to(cnp.ndarray small, cnp.ndarray large) noexcept:
    cdef int axis, extra = cnp.PyArray_NDIM(large) - cnp.PyArray_NDIM(small)
    if extra < 0:
        return False
    for axis in range(cnp.PyArray_NDIM(small)):
        if cnp.PyArray_DIM(small, axis) != 1 and cnp.PyArray_DIM(small, axis) != cnp.PyArray_DIM(large, axis + extra):
            return False
    return True


cdef bint overlaps_itself(cnp.ndarray array) noexcept:
    """Whether two elements may share memory. They cannot if each stride steps over all that smaller ones span."""
    cdef int axis, other
    cdef Py_ssize_t span, stride, smaller
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return False
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) < 2:
            continue
        stride, span = cnp.PyArray_STRIDE(array, axis), 0
        for other in range(cnp.PyArray_NDIM(array)):
            smaller = cnp.PyArray_STRIDE(array, other)
            if other != axis and smaller <= stride:
                span += smaller * (cnp.PyArray_DIM(array, other) - 1)
        if stride <= span:
            return True
    return False


cdef bint can_reshape(cnp.ndarray array, int skipped, object shape) except -1:
    """Whether the axes after the `skipped` ones can be viewed in `shape`, which has as many elements.

    Where the strides jump between two axes, `shape` must have the same number of elements behind some axis.
    """
    cdef Py_ssize_t behind = 1, new_behind = 1, stride = 0, new_axis = len(shape)
    cdef int axis
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return True
    for axis in range(cnp.PyArray_NDIM(array) - 1, skipped - 1, -1):
        if cnp.PyArray_DIM(array, axis) == 1:
            continue
        if behind > 1 and cnp.PyArray_STRIDE(array, axis) != stride:
            while new_behind < behind and new_axis:
                new_axis -= 1
                new_behind *= <Py_ssize_t>shape[new_axis]
            if new_behind != behind:
                return False
        behind *= cnp.PyArray_DIM(array, axis)
        stride = cnp.PyArray_STRIDE(array, axis) * cnp.PyArray_DIM(array, axis)
    return True


cdef tuple strides_in_elements(cnp.ndarray array, int skipped):
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    return tuple([cnp.PyArray_STRIDE(array, axis) // size for axis in range(skipped, cnp.PyArray_NDIM(array))])


cdef inline object duplicate(object array):
    return CAST.run((array, array.dtype))


cdef cnp.ndarray expanded(cnp.ndarray array, tuple shape):
    cdef cnp.npy_intp dims[64]
    cdef cnp.npy_intp strides[64]
    cdef int axis, ndim = len(shape), extra = ndim - cnp.PyArray_NDIM(array)
    if extra < 0 or ndim > 64:
        raise ValueError(f"cannot expand {(<object>array).shape} to {shape}")
    for axis in range(ndim):
        dims[axis], strides[axis] = shape[axis], 0
        if axis >= extra and cnp.PyArray_DIM(array, axis - extra) == dims[axis]:
            strides[axis] = cnp.PyArray_STRIDE(array, axis - extra)
        elif dims[axis] < 0 or (axis >= extra and cnp.PyArray_DIM(array, axis - extra) != 1):
            raise ValueError(f"cannot expand {(<object>array).shape} to {shape}")
    return view_over(array, ndim, dims, strides, array)


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, PyObject*)


cdef cnp.ndarray view_over(
    cnp.ndarray array, int ndim, cnp.npy_intp* dims, cnp.npy_intp* strides, object owner, Py_ssize_t start=0
):
    cdef cnp.dtype descriptor = array.dtype
    Py_INCREF(descriptor)  # the next call steals it
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, descriptor, ndim, dims, strides, cnp.PyArray_BYTES(array) + start,
        cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(view, owner)
    return view


cdef inline cnp.ndarray view_owned_by(cnp.ndarray array, object owner):
    return view_over(array, cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), cnp.PyArray_STRIDES(array), owner)
