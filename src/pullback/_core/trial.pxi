# Rule 5 on a GPU.
#
# Note [Trials]. Asking after each op whether it made a NaN (Note [Reach]) would make the host wait for the GPU each
# time. So once a gradient with a reach arrives, the pass runs on trial: those ops only raise a flag on the GPU, and
# nothing is freed. The flag is read once, before the user's code could see a gradient. If it is up, the pass goes
# back to where the trial began, and from there on asks after each op.

@cython.final
cdef class Trial:
    """A pass as it stood. Holding its sums keeps the engine from adding to them in place."""

    cdef list sums  # (node, total, totals)
    cdef priority_queue[pair[uint64_t, size_t]] queue
    cdef Py_ssize_t leaf_count
    cdef list visited  # the nodes whose saved values are still to be freed


cdef bint carries_reach(Sum pending) except -1:
    for total in pending.totals or (pending.total,):
        if is_tensor(total) and reach_of(<TensorBase>total) is not None:
            return True
    return False


cdef int begin_trial(Pass run) except -1:
    cdef Trial trial = Trial.__new__(Trial)
    cdef Sum pending
    trial.sums = [
        (node, pending.total, pending.totals and list(pending.totals)) for node, pending in run.pending.items()
    ]
    trial.queue, trial.leaf_count, trial.visited = run.queue, len(run.leaves), []
    run.trial, run.state.nan_flags = trial, {}
    return 0


cdef int end_trial(Pass run) except -1:
    cdef Trial trial = run.trial
    cdef dict flags = run.state.nan_flags
    cdef Sum pending
    run.trial = run.state.nan_flags = None
    if not any_raised(flags):
        for node in trial.visited:
            run.free_saved(<Node>node)
        return 0
    run.pending, run.queue, run.has_failed_trial = {}, trial.queue, True
    del run.leaves[trial.leaf_count :]
    for node, total, totals in trial.sums:
        run.pending[node] = pending = Sum.__new__(Sum)
        pending.total, pending.totals = total, totals
    return 0
