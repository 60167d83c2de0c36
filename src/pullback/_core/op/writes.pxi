# Writes that the graph must know about. See Note [Views].
# Uses: state, arrays, placement, ownership, tensor, features, runs, barrier, record, views, entry, conversions, cuts

cdef inline int check_memory(TensorBase target, bint is_uniform) except -1:
    if not cnp.PyArray_ISWRITEABLE(layout_of(target)):
        raise errors.read_only_write()
    if not is_uniform and overlaps_itself(layout_of(target)):
        raise errors.overlapping_write(shape_of(target))
    return 0


cdef bint is_all_that_is_left(TensorBase view) except -1:
    """Whether `view` shows the whole of a temporary that only it holds. A write to it then needs no scatter."""
    return (
        is_held_once(<PyObject*>view.base)
        and view.follows_base
        and not (view.base.needs_grad and is_leaf(view.base))
        and cnp.PyArray_NBYTES(layout_of(view)) == cnp.PyArray_NBYTES(layout_of(view.base))
        and not overlaps_itself(layout_of(view))
        and not overlaps_itself(layout_of(view.base))
    )


cdef bint check_write(TensorBase target, bint value_needs_grad, ThreadState state) except -1:
    """Refuse a write that the graph cannot express. Returns whether it is recorded."""
    refresh(target)
    if target.base is not None and is_all_that_is_left(target):
        target.base = None
    cdef TensorBase root = target.base if is_on_its_base(target) else target
    if not (is_recording(state) and (root.needs_grad or target.needs_grad or value_needs_grad)):
        return False
    if root.needs_grad and is_leaf(root):
        raise errors.write_to_leaf(root is not target)
    if root is not target and not target.follows_base:
        raise errors.write_to_unrecorded_view()
    if root is not target and overlaps_itself(layout_of(root)):
        raise errors.overlapping_write(shape_of(root))
    return True


cdef int check_levels(TensorBase target, TensorBase value) except -1:
    if value.levels is not None and not set(value.levels) <= set(target._levels):
        raise errors.batched_write()
    return 0


cdef int rebase(TensorBase target, TensorBase result, ThreadState state) except -1:
    """Make the history of `result` that of the memory which `target` shows."""
    cdef TensorBase root = target if target.base is None else target.base
    cdef bint recorded = is_recording(state) and (root.needs_grad or result.needs_grad) and target.differentiable
    cdef bint pushed = state.forward_enabled and (root.tangents is not None or result.tangents is not None)
    cdef tuple args
    if not (recorded or pushed):
        return 0
    if root is not target:
        before = through_hooks(target, state) if recorded and root._view_uses is not None else root
        args = (before, result, window_of(target))
        result = bare_alias(root)
        give_history(linked.window_put, args, result, with_modes(flags_of_all(args), state), state)
    if recorded:
        set_history(root, result.node, result.index)
    if pushed:
        root.tangents = run_features(ON_WRITE, flags_of(root), None, (root,), result.tangents, state)
    root.epoch += 1
    if target.retains_grad:
        refresh(target)
    return 0


cdef TensorBase store(TensorBase target, TensorBase value, TensorBase history, bint may_swap, ThreadState state):
    """Give `target` the values of `value` and the history of `history`. The write has been checked."""
    cdef Reach reach = reach_of(value)
    if may_swap and can_swap(target, value, state):
        value.storage.version, value.reach = target.storage.version + 1, None
        share_memory(target, value)
    else:
        before_write(target, state)
        array = value.array
        if target.levels is not None:
            array = memory.align_levels(array, value.levels or (), target.levels, rank_of(target))
        ASSIGN.run((target.array, array))
    note_write(target, value, state)
    rebase(target, history, state)
    if reach is not None and is_user_in_backward(state):  # rule 5 holds for a hook that edits a gradient in place
        set_reach(target, reach)
    return target


cdef bint can_swap(TensorBase target, TensorBase result, ThreadState state) except -1:
    """Whether `target` can take over the memory of `result` unseen, which spares two copies."""
    return (
        target.base is None
        and state.observer is None
        and target.levels == result.levels
        and same_layout(layout_of(target), layout_of(result))
        and is_sole_owner(target)
        and is_sole_owner(result)
    )


cdef TensorBase copy_into(TensorBase target, TensorBase given):
    cdef ThreadState state = thread_state()
    if is_complex(given) and not is_complex(target):
        return copy_into(target, apply(linked.cast, (given, target.dtype)))
    cdef TensorBase source = moved_to(given, device_holding(target)), history = source
    cdef tuple args = (target, source)
    cdef int flags = with_modes(flags_of_all(args), state)
    check_levels(target, source)
    if not (memory.broadcasts(shape_of(source), shape_of(target)) if flags & HAS_LEVELS
            else broadcasts_to(layout_of(source), layout_of(target))):
        raise errors.unfit_result(shape_of(source), shape_of(target))
    check_memory(target, rank_of(source) == 0 and not source.needs_grad)
    check_write(target, source.needs_grad and target.differentiable, state)
    if flags & (HAS_GRAD | HAS_TANGENTS) and target.base is None:
        history = bare_alias(target)
        give_history(linked.copy, args, history, flags, state)
    if wakes(ON_DONE, flags):
        run_features(ON_DONE, flags, linked.copy, args, target, state)
    return store(target, source, history, False, state)


cdef TensorBase overwrite(TensorBase target, TensorBase given):
    cdef ThreadState state = thread_state()
    cdef TensorBase result = given
    if result is target:
        return target
    if device_holding(result) is not device_holding(target):
        raise errors.mixed_devices("an in-place op", [target, result])
    if not has_shape(result, shape_of(target)):
        raise errors.unfit_result(shape_of(result), shape_of(target))
    if result.dtype is not target.dtype:
        if not dtypes.can_cast(result.dtype, target.dtype):
            raise errors.unfit_dtype(result.dtype, target.dtype)
        result = apply(linked.cast, (result, target.dtype))
    if not check_write(target, result.needs_grad, state) or is_leaf(result) or result.base is not None:
        return copy_into(target, result)
    check_levels(target, result)
    check_memory(target, False)
    return store(target, result, result, True, state)


cdef TensorBase apply_in_place(Primitive primitive, tuple given):
    cdef ThreadState state = thread_state()
    cdef int flags = 0
    cdef tuple args = prepared(primitive, given, &flags, state)
    if not is_tensor(given[0]):
        raise errors.not_a_tensor(primitive, given[0])
    cdef TensorBase target = <TensorBase>given[0], history = None
    if flags & HAS_SHELL:
        return first_shell(given).apply_in_place(primitive, given)
    if args is None:
        return overwrite(target, primitive.apply_widened(primitive, given))
    if flags & HAS_COMPLEX and not primitive.takes_complex:
        return overwrite(target, linked.for_complex(primitive)(*args))
    cdef bint recorded = check_write(target, flags & HAS_GRAD, state)
    if args[0] is not target or needs_own_result(primitive, args, flags, recorded, state):
        return overwrite(target, run_op(primitive, args, flags, False, state))
    check_memory(target, False)
    if primitive.updates:
        history = bare_alias(target)
        give_history(primitive, args, history, flags, state)
    before_write(target, state)
    compute_or_explain(primitive, args, FIRST_TENSOR)
    if history is not None:
        note_write(target, history, state)
        rebase(target, history, state)
    return target


cdef bint needs_own_result(Primitive primitive, tuple args, int flags, bint recorded, ThreadState state) except -1:
    """Whether an in-place op must first run out of place, since something needs the old values as well."""
    if wakes(ON_KERNEL, flags) or wakes(ON_DONE, flags) or not is_apart(primitive, args):
        return True
    if not primitive.updates and (recorded or flags & (HAS_TANGENTS | WATCHED)):
        return True
    return not state.in_rule and reach_of(<TensorBase>args[0]) is not None


cdef bint is_apart(Primitive primitive, tuple args) except -1:
    """Whether the kernel can write straight to the first argument while it reads the others."""
    cdef TensorBase target = <TensorBase>args[0], other
    cdef Py_ssize_t position
    if not (primitive.updates or (primitive.elementwise and primitive.differentiable_outputs)):
        return False
    for position in range(1, len(args)):
        if is_tensor(args[position]):
            other = <TensorBase>args[position]
            if primitive.elementwise and not broadcasts_to(layout_of(other), layout_of(target)):
                return False
            if primitive.elementwise and other.array is target.array:
                continue
            if other.storage is target.storage or (other.storage.address_known and target.storage.address_known):
                if np.may_share_memory(layout_of(other), layout_of(target)):
                    return False
    return True


cdef int rebind(TensorBase tensor, TensorBase source) except -1:
    """`tensor.data = source`: new memory, the old history."""
    cdef AccumulateGrad accumulator = tensor.accumulator
    cdef ThreadState state = thread_state()
    refresh(tensor)
    cdef bint is_alike = source.dtype is tensor.dtype and has_shape(source, shape_of(tensor))
    is_alike &= device_holding(source) is device_holding(tensor)
    if tensor.needs_grad and not source.differentiable:
        raise RuntimeError(f"this tensor requires grad, so its .data must be floating point, not {source.dtype}")
    if not is_leaf(tensor) and not has_shape(source, shape_of(tensor)):
        raise errors.reshaped_history(tensor.node, shape_of(tensor), shape_of(source))
    if state.observer is not None:
        state.observer.rebind(tensor)
        state.observer.assign_data(tensor, source)
    if tensor.storage is not None and tensor.storage.noted_count:
        save_noted(tensor.storage)
    share_memory(tensor, source)
    note_write(tensor, source, state)
    tensor.base = tensor.reach = tensor.past_edges = None
    if accumulator is not None and accumulator.leaf() is tensor:
        accumulator.memory, accumulator.rebound_at = bare_alias(source), user_site()
        if not is_alike:  # graphs recorded so far go on producing gradients of the old kind
            tensor.accumulator = new_accumulator(tensor)
            tensor.accumulator._hooks, tensor.accumulator.leads_to_user = accumulator._hooks, accumulator.leads_to_user
    return 0


cdef TensorBase become_view(TensorBase tensor, TensorBase view):
    cdef ThreadState state = thread_state()
    if view is tensor:
        return tensor
    if view.storage is not tensor.storage:
        raise RuntimeError("an in-place change of shape needs a view of the same memory")
    if is_recording(state) and tensor.needs_grad and is_leaf(tensor):
        raise errors.write_to_leaf(False)
    cdef TensorBase base = tensor.base
    if view.needs_grad:
        share_memory(tensor, view)
        tensor.past_edges = None
        set_history(tensor, view.node, view.index)
    else:
        rebind(tensor, view)
    tensor.base, tensor.tangents = base, view.tangents
    return tensor
