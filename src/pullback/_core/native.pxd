# The types that the core's files share. Any file may use their fields. They have no C methods, so every call between
# files is to a function, and goes to a file that native.pyx includes earlier.

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from pullback._kernels.dispatch cimport Kernel

cdef enum:
    MAX_SLOTS = 16


cdef class Site:
    cdef readonly object code
    cdef readonly int offset


cdef class Primitive
cdef class ThreadState

# Does the whole of an op, or gives None.
ctypedef object (*Shortcut)(Primitive primitive, tuple args, ThreadState state)


cdef class ThreadState:
    cdef public bint grad_enabled, inference, forward_enabled, allow_stale
    cdef public object observer  # sees every op and every write
    cdef public object saved_hooks  # (pack, unpack)
    cdef public DependencyWatch watch  # set inside a custom Function
    cdef public tuple levels  # the vmap calls in progress
    cdef readonly list callbacks  # what to call when the backward pass in progress ends
    cdef readonly Site last_escape  # where a value with a history last became NumPy or Python numbers
    cdef readonly Node node  # the node whose backward is running
    cdef readonly int backward_depth
    cdef public dict nan_flags  # GPU -> whether an op there has made a NaN to repair; see Note [Trials]
    cdef public bint in_rule  # a built-in derivative rule is running, not the user's code; see Note [Scopes]
    cdef Shortcut shortcut  # if set, the op entry tries it first
    cdef object saved_reader  # if set, it gets each (Saved, tensor) that is read back, and gives the tensor to use
    cdef dict grad_uses  # if set: by the id of a tensor, whether the first use of its `.grad` was to assign it
    cdef uint64_t pass_count
    cdef object follower  # see Note [Following]


cdef class Placement:
    cdef object device
    cdef cnp.ndarray outline  # see Note [Outlines]
    cdef bint is_shell  # see Note [Shells]


cdef class Storage:
    cdef readonly object array  # spans the block
    cdef readonly uint64_t version  # counts writes
    cdef readonly uint64_t serial  # larger than that of every older storage
    cdef public object nan_origin  # for anomaly detection
    cdef readonly Site last_write  # kept once `logs_writes` is set
    cdef PyObject* first_saver  # a borrowed list: each Saved leaves it as it dies
    cdef Py_ssize_t saver_count, export_count
    cdef object source  # the Loan of the outside array that the memory came from
    cdef Cut cut  # of the values written here inside a custom Function
    cdef Py_ssize_t noted_count  # the values here that a followed step has noted, each of which holds the storage
    cdef bint logs_writes
    cdef readonly bint address_known  # to NumPy or CuPy, at any time, whose writes leave `version` as it is
    cdef list spares  # where the array goes at the end, if nothing else holds it, to be used again
    cdef object __weakref__


cdef class TensorBase:
    cdef object array  # NumPy's, or that of another device
    cdef Placement placement  # None on the host
    cdef PyObject* layout  # borrowed: the array, or its outline; not to be read if `array` is None
    cdef Storage storage
    cdef readonly object dtype
    cdef object size  # made on demand
    cdef tuple levels  # under vmap: which call each leading axis of the array belongs to
    cdef Node node  # with `index`, the edge that gradient leaves by; None on a leaf
    cdef AccumulateGrad accumulator  # of this leaf, or of the leaf that this alias shows
    cdef TensorBase base  # the root of a view
    cdef list past_edges  # of a view: the (weak node, index) that it had before each write to its root
    cdef TensorBase gradient
    cdef Cut cut
    cdef Reach reach
    cdef dict tangents  # forward mode: level -> tangent; replaced, never edited
    cdef uint64_t epoch  # on a root, counts changes of history; on a view, the count it last saw
    cdef uint64_t reach_version
    cdef int index
    cdef bint floating, differentiable  # `differentiable` means that its dtype can have a gradient
    cdef bint needs_grad, follows_base, disposable, made_in_inference
    cdef readonly bint retains_grad
    cdef public object _view_uses  # set on the root of hooked views, and on a view that retains its gradient
    cdef public object _trail  # what pullback.explain knows of it


cdef class Output:
    cdef object shape, dtype, device
    cdef tuple levels
    cdef bint is_narrow, is_on_gpu


cdef class Node(Output):
    cdef tuple edges  # for each argument, a node or None
    cdef tuple indices  # for each argument, which output of that node; None where all are the first
    cdef tuple values  # for each slot of the primitive: a Saved, a plain argument or None
    cdef list later_outputs
    cdef Primitive primitive
    cdef uint64_t sequence  # larger than that of every node it leads to
    cdef bint holds_saved
    cdef public bint _takes_zeros  # its backward is the user's, and may give something even for a zero gradient
    cdef readonly bint _made_by_backward
    cdef Site site, freed_at
    cdef object skipped_in  # of a stub, its Run; see Note [Following]
    cdef int number  # there
    cdef readonly object _hooks
    cdef bint leads_to_user, is_hidden  # see collector.pxi
    cdef PyObject* older_hidden
    cdef PyObject* newer_hidden
    cdef public object _trail  # what pullback.explain knows of it
    cdef object __weakref__


cdef class AccumulateGrad(Node):
    cdef object leaf  # a weak reference
    cdef TensorBase memory  # the leaf's current array
    cdef Site rebound_at  # the last `.data = ...`
    cdef dict __dict__


cdef class Saved:
    cdef TensorBase tensor  # a private alias; an output's lacks the edge, which would be a cycle
    cdef Storage storage  # whose list this is on
    cdef PyObject* previous
    cdef PyObject* next
    cdef int output_index  # -1 for an input
    cdef AccumulateGrad leaf  # set where rule 2 applies
    cdef object leaf_array  # the leaf's array when saved
    cdef readonly TensorBase original  # rule 2: the memory that `tensor` was moved off
    cdef readonly bint moved, moved_by_backward  # to a copy; and whether by the user's write in a later pass
    cdef uint64_t saved_during  # the sequence number of the node whose backward was running, if any
    cdef readonly Site written_at
    cdef uint64_t version  # of `original`, when moved off it
    cdef readonly object shared_array  # for observers: the memory, open to the outside, that it was moved off
    cdef uint64_t step  # the serial number of the recorded or followed step that knows it, by `slot`
    cdef int slot
    cdef tuple packed  # (the unpack hook, what the pack hook returned, whether that may show the live memory)


cdef class Cut:
    cdef readonly str cause
    cdef readonly Site site
    cdef uint64_t watch_id  # not the DependencyWatch itself, so that a lasting tensor keeps no graph alive
    cdef object lost  # the bits of the edges that the value depends on outside the graph


cdef class DependencyWatch:
    cdef uint64_t id
    cdef readonly dict bits  # edge -> its bit; the key None stands for any tangent of forward mode
    cdef int bits_given
    cdef public object escaped
    cdef readonly Cut first_escape
    cdef readonly set own_sources  # the sequence numbers of the nodes where transforms in the Function began


cdef class Reach:
    cdef public Primitive primitive
    cdef public tuple operands  # plain arguments, Saved indices and masks, and Operands
    cdef readonly int output_index
    cdef public object mask  # once worked out: a bool tensor that broadcasts to the gradient


cdef class Operand:
    cdef readonly object shape, device
    cdef readonly bint is_complex
    cdef readonly Reach reach


cdef class Rule:
    cdef readonly object function
    cdef vector[int] slots
    cdef bint is_identity
    cdef readonly bint rounds_once  # even on 16-bit values; see Note [16-bit floats]


cdef class Primitive:
    cdef readonly str name
    cdef public Kernel kernel
    cdef public int arity, promotion, differentiable_outputs
    cdef public bint variadic, elementwise, is_view, updates, smooth, passes_reach, scales, fills_gradients
    cdef public bint is_subscript
    cdef public bint takes_complex, holomorphic  # see Note [Complex numbers]
    cdef public bint is_builtin  # its rules are ours, and depend on nothing but their arguments
    cdef public int flags  # those that it raises whatever its operands are; see Note [Features]
    cdef public object promote, apply_widened  # for operands that differ in dtype; define.py gives them
    cdef public uint64_t differentiable_mask, promoted_mask, wrapped_mask, linear_mask, covering_mask
    cdef public uint64_t scalar_mask  # what may be a 0-d tensor on the host while the op runs on a GPU
    cdef readonly tuple rules  # by argument
    cdef public Rule joint_rule  # or one for all
    cdef public Primitive alone  # of an op that adds to its first argument: the op that gives just the addend
    cdef object node_class
    cdef dict node_classes  # by name
    cdef int slot_count
    cdef int slot_kinds[MAX_SLOTS]
    cdef int slot_positions[MAX_SLOTS]
    cdef uint64_t slot_readers[MAX_SLOTS]  # whose gradients read the slot
    cdef dict __dict__
