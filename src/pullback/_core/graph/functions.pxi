# The bookkeeping that each call of a custom Function needs. `autograd/function.py` has all the rest.
# Uses: state, placement, tensor, views, entry, cuts

def survey_arguments(tuple args not None):
    """The edges of `args`, or None if none is recorded; whether each has one; their shapes; their versions; and whether
    any has tangents. What is no tensor has None for its edge, its shape and its version."""
    cdef ThreadState state = thread_state()
    cdef list edges = [], shapes = [], versions = []
    cdef bint has_edges = False, has_tangents = False
    cdef TensorBase tensor
    for value in args:
        edge = shape = version = None
        if is_tensor(value):
            tensor = <TensorBase>value
            refresh(tensor)
            if tensor.needs_grad and is_recording(state):
                edge, has_edges = (edge_of(tensor), tensor.index), True
            shape, version = shape_of(tensor), tensor.storage.version
            has_tangents |= tensor.tangents is not None
        edges.append(edge)
        shapes.append(shape)
        versions.append(version)
    return edges if has_edges else None, tuple([edge is not None for edge in edges]), shapes, versions, has_tangents


cdef inline bint is_one_of(object value, object values) except -1:
    for other in values:
        if other is value:
            return True
    return False


def changed_and_returned(tuple args not None, list versions not None, tuple returned not None):
    """The inputs that come back changed. Marked dirty or not, their old history no longer describes them."""
    return tuple([
        value for value, version in zip(args, versions)
        if version is not None and is_one_of(value, returned) and value._version != version and not value.is_leaf
    ])


def attach_returned(Node node not None, call, tuple args not None, list outputs not None, with_class_of):
    """Replace each tensor that forward returned by an output of `node`, which may have no edges.

    Gives, by the id of each returned tensor that stands for an output, that output and its index.
    """
    cdef list kinds = [], seen = [(<TensorBase>value).storage for value in args if is_tensor(value)]
    cdef dict by_id = {}
    cdef TensorBase given, output
    cdef Py_ssize_t index
    cdef bint is_dirty
    for index in range(len(outputs)):
        if not is_tensor(outputs[index]):
            kinds.append(None)
            continue
        given = <TensorBase>outputs[index]
        kind = (shape_of(given), given.dtype, device_holding(given))
        kinds.append(given.array.unused_gradient(*kind) if is_shell(given) else kind)
        output = tensor_on(given.array, given.storage)
        output.levels, output.size = given.levels, given.size
        if Py_TYPE(given) != TENSOR_TYPE:
            output = with_class_of(given, output)
        if given.differentiable and not is_one_of(given, call.non_differentiable):
            is_dirty = is_one_of(given, call.dirty)
            # Were it to share memory with an input or another output, a write to one would outdate the other's history.
            if not is_dirty and is_one_of(given.storage, seen):
                output = apply(linked.clone, (output,)) if Py_TYPE(output) == TENSOR_TYPE else output.clone()
            seen.append(given.storage)
            call.watch.forgive(output)
            inherit_cut(output, args)
            if node.edges is not None:
                attach(node, output, index)
            if is_dirty or not is_one_of(given, args):
                by_id[id(given)] = output, index
        outputs[index] = output
    call.output_kinds = kinds
    return by_id
