# Where steps begin and end, and whether each is followed, recorded or left to the engine. See Note [Following].
# Uses: state, arrays, placement, tensor, features, traces, runs, materializing, record, views, schedule, listening,
# Uses: phases, matching, following, planned_events, recording, pass_recording
#
# A backward pass that frees its graph or fills `.grad` closes a part. A step is one part, unless a later pass has been
# seen to reach back into a part like it, as a generator's loss reaches back past its critic's step.

cdef extern from *:
    """
    static inline void prefetch(const PyObject* object) { __builtin_prefetch(object), __builtin_prefetch(object + 4); }
    """
    void prefetch(PyObject*)

cdef enum:
    MOST_PARTS = 8
    MOST_OPS = 30_000  # in a step that is recorded

cdef struct Part:
    uint64_t signature, first_sequence, last_sequence

cdef int replay_mode = policy.mode
cdef uint64_t hit_count = 0


def set_replay_mode(int mode):
    global replay_mode
    replay_mode = mode
    outdate_plans()


def count_hits():
    return hit_count


@cython.final
cdef class Follower:
    """A thread's traces, and the step that it is in."""

    cdef dict branches  # an event, or None for the start: the traces that go on from there, the latest used first
    cdef readonly object policy
    cdef uint64_t epoch, hits  # `hits` are those that the policy has not yet been told of
    cdef set open_parts  # the signatures of the parts that end no step
    cdef Part parts[MOST_PARTS]  # the latest ones, as a ring
    cdef uint64_t part_count

    cdef bint is_in_step
    cdef Run run
    cdef Recording recording
    cdef uint64_t signature, part_signature, part_start  # hashes of the ops and their sizes; a sequence number
    cdef Py_ssize_t op_count, byte_count, parts_in_step
    cdef Event missed_after
    cdef bint could_branch  # a trace from `missed_after` on might serve steps like this one
    cdef object obstacle  # (cause, site) of the first op since the last step that could not be an event
    cdef object miss  # (cause, site) of the first thing that kept this step from being followed

    def __cinit__(self):
        self.branches, self.open_parts, self.policy, self.epoch = {}, set(), policy.Policy(), plan_epoch()

    def __dealloc__(self):
        if self.run is not None:
            self.run.is_orphan = True


cdef inline Follower follower_of(ThreadState state):
    if state.follower is None:
        state.follower = Follower()
    return <Follower>state.follower


def forget_steps():
    """Start afresh on this thread."""
    cdef ThreadState state = thread_state()
    stop_following(follower_of(state), state)
    state.follower = None


cdef int stop_following(Follower follower, ThreadState state) except -1:
    cdef Run run = follower.run
    follower.run = None
    state.shortcut = NULL
    return 0 if run is None else end_run(run)


@cython.nonecheck(False)
cdef inline void count_op(Follower follower, object op, Py_ssize_t size) noexcept:
    follower.part_signature = mixed(follower.part_signature, <size_t><PyObject*>op + (size << 32))
    follower.op_count += 1
    follower.byte_count += size


cdef inline uint64_t mixed(uint64_t signature, uint64_t more) noexcept:
    signature = (signature ^ more) * 0x9E3779B97F4A7C15ULL
    return signature ^ signature >> 29


cdef str obstacle_in(ThreadState state, int flags):
    """What keeps the ops of a thread in this state, on operands with `flags`, from being events."""
    if is_recorded():
        return "a compiled function is being recorded"
    if state.observer is not None:
        return "checkpointing, a profiler, anomaly detection or explain is watching"
    if flags & OFF_HOST:
        return "a tensor is sparse, or is not on the CPU"
    if state.watch is not None:
        return "it is inside a custom Function"
    if flags & ~PLAIN_FLAGS or state.levels:
        return "it is under vmap or forward mode"
    if state.saved_hooks is not None or state.allow_stale:
        return "saved-tensor hooks or allow_stale_weights are in force"
    return None


@cython.nonecheck(False)
cdef object take_shortcut(Primitive primitive, tuple args, ThreadState state):
    cdef PyObject* follower = <PyObject*>state.follower
    cdef Run run = (<Follower>follower).run
    cdef PyObject* events = <PyObject*>run.trace.events
    if run.position >= PyList_GET_SIZE(<object>events) or run.is_over:
        return None
    cdef PyObject* event = PyList_GET_ITEM(<object>events, run.position)
    if (<Event>event).primitive is not primitive or (<OpEvent>event).routine is None or not is_plain_forward(state):
        return None
    if (<Follower>follower).epoch != plan_epoch() or is_recorded():
        return None
    if run.position + 2 < PyList_GET_SIZE(<object>events):  # a long step does not fit the fastest caches
        prefetch(PyList_GET_ITEM(<object>events, run.position + 2))
    result = compute_and_follow(run, <OpEvent>event, args)
    if result is not None:
        count_op(<Follower>follower, primitive, size_in_bytes(<cnp.ndarray>result.layout))
    return result


@cython.nonecheck(False)
cdef inline bint is_plain_forward(ThreadState state) noexcept:
    """Whether it records, with none of the obstacles that `obstacle_in` names."""
    return (
        state.grad_enabled and not (state.inference or state.backward_depth or state.in_rule or state.allow_stale)
        and state.observer is None and state.watch is None and state.saved_hooks is None
        and not PyTuple_GET_SIZE(state.levels)
    )


cdef object replay_op(Primitive primitive, tuple args, object result, int flags, ThreadState state):
    """Give `result` its history. Returns whether it has one."""
    if not replay_mode or state.backward_depth or state.in_rule:
        return add_node(primitive, args, result, flags, state) is not None
    cdef Follower follower = follower_of(state)
    cdef tuple outputs = <tuple>result if type(result) is tuple else (result,)
    obstacle = obstacle_in(state, flags | flags_of(<TensorBase>outputs[0]))
    if obstacle is None and not primitive.is_builtin:
        obstacle = f"the op {primitive.name} is not built in"
    if obstacle is not None and follower.obstacle is None:
        follower.obstacle = obstacle, user_site()
    if obstacle is not None or not is_event(follower, primitive, args):
        return add_node(primitive, args, result, flags, state) is not None
    if not follower.is_in_step:
        begin_step(follower, state)
    count_op(follower, primitive, size_in_bytes(layout_of(<TensorBase>outputs[0])))
    if follower.run is not None and follow(follower, primitive, args, outputs, state):
        return True
    cdef Node node = add_node(primitive, args, result, flags, state)
    if follower.recording is not None:
        try:
            if follower.op_count > MOST_OPS:
                raise Unplannable(f"it has more than {MOST_OPS} ops")
            record_op(follower.recording, node, args, outputs)
        except BaseException as error:
            give_up(follower, error)
    return True


attach_handler(ON_RECORD, HAS_GRAD, replay_op)


cdef inline bint is_event(Follower follower, Primitive primitive, tuple args) except -1:
    """It must make a node. An op on what an earlier step computed, as for a log, begins no new step."""
    cdef Py_ssize_t position
    cdef bint makes_node = False
    for position in range(len(args)):
        if is_tensor(args[position]) and (<TensorBase>args[position]).needs_grad:
            if not follower.is_in_step and not is_leaf(<TensorBase>args[position]):
                return False
            makes_node |= bool(primitive.differentiable_mask & bit_for(primitive, position))
    return makes_node


cdef int begin_step(Follower follower, ThreadState state) except -1:
    if follower.epoch != plan_epoch():
        follower.branches, follower.policy, follower.epoch = {}, policy.Policy(), plan_epoch()
    follower.is_in_step, follower.part_start, follower.miss = True, last_sequence, None
    follower.signature = follower.part_signature = follower.op_count = follower.byte_count = follower.parts_in_step = 0
    follower.missed_after, follower.could_branch = None, True
    if None in follower.branches:
        follower.run, state.shortcut = begin_run(<Trace>follower.branches[None][0]), take_shortcut
    elif follower.policy.wants_recording(None):
        follower.recording = begin_recording(None, False)
    return 0


cdef inline Mismatch attempt(Run run, Trace trace, object event, tuple args, tuple outputs) except? STOPPED:
    if type(event) is Primitive:
        return follow_op(run, trace, <Primitive>event, args, outputs)
    return follow_pass(run, trace, event) if type(event) is BackwardPass else follow_call(run, trace, event)


cdef bint follow(Follower follower, object event, tuple args, tuple outputs, ThreadState state) except -1:
    """Follow an op, a pass or a call, along the current trace or one that branches here. Otherwise leave the run."""
    cdef Run run = follower.run
    cdef Trace trace = run.trace
    cdef Mismatch first = OTHER_OP, found
    if not run.is_over and follower.epoch == plan_epoch():
        first = attempt(run, trace, event, args, outputs)
        if first == MATCH:
            return True
        tried = trace.events[run.position] if run.position < len(trace.events) else None
        others = follower.branches.get(trace.events[run.position - 1] if run.position else None, ())
        for trace in list(others):
            if trace.events[run.position] is tried or run.is_over:
                continue
            found = attempt(run, trace, event, args, outputs)
            if found == MATCH:
                others.remove(trace)
                others.insert(0, trace)
                return True
            first = found if found == OTHER_NUMBER else first
    leave_run(follower, MISMATCH_CAUSES[first], first == OTHER_NUMBER, state)
    return False


cdef int leave_run(Follower follower, str cause, bint has_changing_numbers, ThreadState state) except -1:
    """The step goes on eagerly, and is perhaps recorded as a new branch."""
    cdef Run run = follower.run
    follower.run = None
    state.shortcut = NULL
    follower.could_branch = not run.is_over and follower.epoch == plan_epoch()
    follower.missed_after = run.trace.events[run.position - 1] if run.position else None
    if not follower.could_branch:
        follower.miss = run.interruption or ("a setting has changed", user_site())
        return end_run(run)
    cdef Graph graph = materialize(run, cause)
    follower.miss = run.interruption
    if follower.policy.wants_recording(follower.missed_after):
        follower.recording = begin_recording(graph, has_changing_numbers)
    return 0


cdef int give_up(Follower follower, object error) except -1:
    """End the recording. Any error but a refusal, such as a Ctrl-C, goes on to the caller."""
    follower.recording = None
    if not isinstance(error, Unplannable):
        raise error
    follower.miss = (error.args[0], user_site()) if error.args[0] else foreign_graph(follower)
    follower.policy.refuse(follower.miss)
    return 0


cdef tuple foreign_graph(Follower follower):
    cause = "its graph begins in an earlier step, before the loop, or in torch.func or autograd.functional"
    return follower.obstacle or (cause, user_site())


cdef int replay_pass(BackwardPass backward) except -1:
    """Do what `descend` does, by a plan if there is one. For `autograd.grad`, perhaps also what `collect` does."""
    cdef ThreadState state = backward.state
    cdef Follower follower = follower_of(state)
    cdef PassRecording making = None
    obstacle = obstacle_in(state, flags_of_all(tuple(backward.seeds)))
    if obstacle is None and process_listener is not None:
        obstacle = "DistributedDataParallel is listening"
    if obstacle is not None and follower.is_in_step:
        stop_following(follower, state)
        follower.recording, follower.could_branch, follower.miss = None, False, (obstacle, backward.site)
    follower.part_signature = mixed(follower.part_signature, options_of(backward) + (len(backward.roots) << 8))
    try:
        if follower.run is not None and follow(follower, backward, None, None, state):
            return end_pass(follower, backward)
        try:
            making = None if follower.recording is None else begin_pass(follower.recording, backward)
        except Unplannable as refusal:
            give_up(follower, refusal)
        if making is None:
            descend(backward)
        else:
            run_recorded(making, backward)
            try:
                finish_pass(making, backward)
            except Unplannable as refusal:
                give_up(follower, refusal)
    except BaseException:
        stop_following(follower, state)
        follower.recording, follower.is_in_step = None, False
        raise
    note_reaching_back(follower, backward.oldest_visited)
    return end_pass(follower, backward)


cdef int note_reaching_back(Follower follower, uint64_t sequence) except -1:
    """If the node with `sequence` was made in one of the latest parts, no step should have ended since."""
    cdef uint64_t index, first = follower.part_count - min(follower.part_count, <uint64_t>MOST_PARTS)
    cdef bint is_open = False
    for index in range(first, follower.part_count):
        part = follower.parts[index % MOST_PARTS]
        is_open |= part.first_sequence < sequence <= part.last_sequence
        if is_open:
            follower.open_parts.add(part.signature)
    return 0


cdef int end_pass(Follower follower, BackwardPass backward) except -1:
    global hit_count
    if backward.retain and not backward.to_leaves:
        return 0
    if not follower.is_in_step:
        policy.count_miss(*foreign_graph(follower))
        follower.obstacle = None
        return 0
    cdef uint64_t signature = follower.part_signature
    follower.parts[follower.part_count % MOST_PARTS] = Part(signature, follower.part_start, last_sequence)
    follower.part_count += 1
    follower.parts_in_step += 1
    follower.signature, follower.part_signature = mixed(follower.signature, signature), 0
    follower.part_start = last_sequence
    if follower.open_parts and signature in follower.open_parts:
        if follower.parts_in_step < MOST_PARTS and len(follower.open_parts) < policy.MOST_SIGNATURES:
            return 0
        follower.open_parts.clear()  # each part reaches into the last, or one did only once
    follower.is_in_step, follower.obstacle = False, None
    if follower.run is not None:
        hit_count += 1
        follower.hits += 1
        return stop_following(follower, backward.state)
    return end_eager_step(follower, backward.site)


cdef int end_eager_step(Follower follower, Site site) except -1:
    cdef Recording recording = follower.recording
    step = policy.Step(follower.signature, follower.op_count, follower.byte_count, follower.miss, site)
    hits, follower.hits, follower.recording = follower.hits, 0, None
    follower.policy.note_eager_step(step, hits, follower.missed_after, follower.could_branch, recording is not None)
    if recording is None or len(recording.trace.events) == recording.shared_events:
        return 0
    footprint = footprint_of(recording.trace.events[recording.shared_events :])
    if not follower.policy.wants_trace(step):
        return 0
    if follower.policy.make_room(footprint):
        if follower.missed_after is not None and follower.missed_after not in follower.branches:
            follower.branches[follower.missed_after] = [recording.parent] if recording.parent is not None else []
        follower.branches.setdefault(follower.missed_after, []).insert(0, recording.trace)
    else:
        follower.branches = {}
    return 0


cdef Py_ssize_t footprint_of(list events) except -1:
    """About the bytes that `events` hold, with their templates and their spare memory."""
    cdef Py_ssize_t total = 0
    for event in events:
        if type(event) is PassEvent:
            total += (<PassEvent>event).plan.footprint + 1024 * (<PassEvent>event).node_count
        else:
            total += 1536 + min((<Expectation>(<OpEvent>event).results[0]).geometry.span, LARGEST_SPARE)
    return total
