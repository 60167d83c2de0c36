# Making tensors and their aliases, and the edges that join them to the graph.
# Uses: state, arrays, placement, storage

class Tensor(TensorBase):
    """An n-dimensional array of one dtype, on one device, that can record how it was computed.

    Make one with `torch.tensor` or a factory such as `zeros`. Calling the class is the old way: integers give sizes.
    """

    __module__ = "pullback"


cdef extern from "Python.h":
    """
    static inline PyObject* new_instance(PyTypeObject* base, PyTypeObject* type, PyObject* no_arguments) {
        return base->tp_new(type, no_arguments, nullptr);
    }

    static bool refers_to(PyObject* reference, PyObject* target) {
        return ((PyWeakReference*)reference)->wr_object == target;
    }
    """
    bint refers_to(object weak_reference, object target)
    object new_instance(PyTypeObject* base, PyTypeObject* cls, tuple no_arguments)

cdef PyTypeObject* TENSOR_TYPE = <PyTypeObject*>Tensor
cdef uint64_t last_sequence = 0
cdef list names_in_errors = []  # a class only borrows the bytes of its name


def name_in_errors(cls, str name not None):
    """Set what the interpreter's own errors call a class. Its `__name__` stays as it is."""
    if not isinstance(cls, type):
        raise TypeError(f"expected a class, not {type(cls).__name__}")
    cdef bytes encoded = name.encode()
    names_in_errors.append(encoded)
    (<PyTypeObject*>cls).tp_name = encoded


cdef inline bint is_tensor(object value) noexcept:
    cdef PyTypeObject* cls = Py_TYPE(value)  # numbers and tuples are of static types, and need no search of their bases
    return cls == TENSOR_TYPE or (cls.tp_flags & Py_TPFLAGS_HEAPTYPE and isinstance(value, TensorBase))


cdef inline TensorBase allocate_tensor(PyTypeObject* cls):
    return <TensorBase>new_instance(<PyTypeObject*>TensorBase, cls, ())


cdef inline int set_memory(TensorBase tensor, object array, Storage storage) except -1:
    tensor.placement = placement_of(array)
    tensor.layout = <PyObject*>array if tensor.placement is None else <PyObject*>tensor.placement.outline
    tensor.array, tensor.storage = array, storage
    return 0


cdef TensorBase tensor_on(object array, Storage storage):
    cdef TensorBase tensor = allocate_tensor(TENSOR_TYPE)
    if cnp.PyArray_CheckExact(array):
        tensor.array, tensor.layout, tensor.storage = array, <PyObject*>array, storage
    else:
        set_memory(tensor, array, storage)
    cdef int number = cnp.PyArray_TYPE(<cnp.ndarray>tensor.layout)
    if number <= cnp.NPY_FLOAT16 and cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>tensor.layout):
        tensor.dtype = DTYPE_BY_NUMBER[number]
        tensor.floating = cnp.PyTypeNum_ISFLOAT(number)
        tensor.differentiable = tensor.floating or cnp.PyTypeNum_ISCOMPLEX(number)
    if tensor.dtype is None:
        tensor.dtype = dtypes.from_numpy(array.dtype)
        tensor.floating, tensor.differentiable = tensor.dtype.is_floating_point, tensor.dtype.is_differentiable
    tensor.made_in_inference = thread_state().inference
    return tensor


cdef inline TensorBase new_tensor(object array):
    return tensor_on(array, new_storage(array))


cdef inline int share_memory(TensorBase tensor, TensorBase source) except -1:
    array = array_of(source)
    tensor.layout = source.layout  # first, since dropping the old array may run any code
    tensor.array, tensor.storage, tensor.levels = array, source.storage, source.levels
    tensor.dtype, tensor.size = source.dtype, source.size
    tensor.floating, tensor.differentiable = source.floating, source.differentiable
    tensor.placement, tensor.made_in_inference = source.placement, source.made_in_inference
    return 0


cdef inline TensorBase bare_alias(TensorBase source):
    cdef TensorBase tensor = blank_alias(source) if is_shell(source) else allocate_tensor(TENSOR_TYPE)
    share_memory(tensor, source)
    return tensor


cdef TensorBase blank_alias(TensorBase source):
    return <TensorBase?>source.array.blank_alias(source)


def shell_tensor(cls, Shell shell not None):
    """A new leaf of type `cls`. See Note [Shells]."""
    if not issubclass(cls, Tensor):
        raise TypeError(f"{cls.__name__} is not a subclass of Tensor")
    cdef TensorBase tensor = allocate_tensor(<PyTypeObject*>cls)
    share_memory(tensor, new_tensor(shell))
    return tensor


cdef TensorBase alias_of(TensorBase source):
    cdef TensorBase tensor = bare_alias(source)
    if source.needs_grad:
        tensor.node, tensor.index, tensor.needs_grad = edge_of(source), source.index, True
    tensor.accumulator = leaf_shown_by(source)
    tensor.cut, tensor.tangents = source.cut, source.tangents
    tensor.reach, tensor.reach_version = source.reach, source.reach_version
    return tensor


cdef inline object array_of(TensorBase tensor):
    if tensor.array is None:
        raise RuntimeError("this tensor was never initialised")
    return tensor.array


cdef inline int rank_of(TensorBase tensor) except -1:
    return cnp.PyArray_NDIM(layout_of(tensor)) - (0 if tensor.levels is None else len(tensor.levels))


cdef inline object shape_of(TensorBase tensor):
    if tensor.size is None:
        tensor.size = size_of(layout_of(tensor), 0 if tensor.levels is None else len(tensor.levels))
    return tensor.size


cdef inline bint has_shape(TensorBase tensor, object shape) except -1:
    cdef int axis
    if tensor.size is shape:
        return True
    if tensor.levels is not None or type(shape) is not Size:
        return shape_of(tensor) == shape
    if tensor.array is None or cnp.PyArray_NDIM(<cnp.ndarray>tensor.layout) != len(<tuple>shape):
        return False
    for axis in range(len(<tuple>shape)):
        if cnp.PyArray_DIM(<cnp.ndarray>tensor.layout, axis) != <Py_ssize_t>(<tuple>shape)[axis]:
            return False
    tensor.size = shape
    return True


cdef inline bint is_narrow(TensorBase tensor) except -1:
    return tensor.floating and cnp.PyArray_ITEMSIZE(layout_of(tensor)) == 2


cdef inline bint is_complex(TensorBase tensor) except -1:
    return tensor.differentiable != tensor.floating


cdef inline bint is_complex_dtype(object dtype) noexcept:
    return dtype is COMPLEX64 or dtype is COMPLEX128


cdef inline Reach reach_of(TensorBase tensor):
    return tensor.reach if tensor.reach is not None and tensor.reach_version == tensor.storage.version else None


cdef inline int set_reach(TensorBase tensor, Reach reach) except -1:
    tensor.reach, tensor.reach_version = reach, tensor.storage.version
    return 0


cdef inline int note_grad_use(TensorBase tensor, bint is_assignment) except -1:
    if thread_state().grad_uses is not None:
        thread_state().grad_uses.setdefault(id(tensor) if tensor is not None else None, is_assignment)
    return 0


cdef inline bint is_leaf(TensorBase tensor) except -1:
    return tensor.node is None or tensor.node is tensor.accumulator


cdef inline Node edge_of(TensorBase tensor):
    """The node that takes the gradient of `tensor`, which requires grad and is up to date."""
    if tensor.node is not None:
        return tensor.node
    if tensor.accumulator is None or not refers_to(tensor.accumulator.leaf, tensor):
        tensor.accumulator = new_accumulator(tensor)
    return tensor.accumulator


cdef inline AccumulateGrad leaf_shown_by(TensorBase tensor):
    """The accumulator of the leaf requiring grad that `tensor` is, or is a view of."""
    cdef TensorBase root = tensor if tensor.base is None else tensor.base
    if not root.needs_grad or root.storage is not tensor.storage:
        return None
    return <AccumulateGrad>edge_of(root) if root.node is None else root.accumulator


cdef int set_history(TensorBase tensor, Node node, int index) except -1:
    tensor.node, tensor.index, tensor.needs_grad = node, index, node is not None
    tensor.accumulator = None
    if tensor.retains_grad and node is not None:
        hooks.retain_grad(tensor, node, index)
    return 0


cdef inline int edge_index(Node node, Py_ssize_t position) except -1:
    return 0 if node.indices is None else node.indices[position]


cdef inline Output output_of(Node node, int index):
    if index == 0:
        return node
    if index < 0 or node.later_outputs is None or index > len(node.later_outputs):
        raise IndexError(f"{node.name()} has no output {index}")
    return <Output>node.later_outputs[index - 1]


cdef inline int describe(Output output, TensorBase tensor) except -1:
    output.shape, output.dtype, output.levels = shape_of(tensor), tensor.dtype, tensor.levels
    output.is_narrow = is_narrow(tensor)
    output.device = device_holding(tensor)
    output.is_on_gpu = tensor.placement is not None and output.device.type == "cuda"
    return 0


cdef inline int set_edge(TensorBase tensor, Node node, int index) except -1:
    tensor.node, tensor.index, tensor.needs_grad = node, index, True
    return 0


cdef inline int attach(Node node, TensorBase tensor, int index) except -1:
    describe(output_of(node, index), tensor)
    return set_edge(tensor, node, index)


cdef AccumulateGrad new_accumulator(TensorBase leaf):
    global last_sequence
    cdef AccumulateGrad accumulator = AccumulateGrad.__new__(AccumulateGrad)
    accumulator.leaf, accumulator.memory, accumulator.edges = weakref.ref(leaf), bare_alias(leaf), ()
    describe(accumulator, leaf)
    last_sequence += 1
    accumulator.sequence = last_sequence
    return accumulator
