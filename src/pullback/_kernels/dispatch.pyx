# cython: language_level=3, auto_pickle=False
"""The launch point, through which all array computation passes, and the read point, where values reach Python."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF, PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcpy
from libcpp.string cimport string
from libcpp.vector cimport vector

import contextvars

import numpy as np

from pullback._kernels import specs
from pullback._kernels.device import HOST
from pullback._kernels.reference.complex import parts_of as complex_parts

cnp.import_array()


cdef extern from "binding/module.h" namespace "pullback":
    int initialize(object out_of_memory_error) except -1
    int install_allocator() except -1
    const void* find_native(const char* name)
    object call_native(const void* native, PyObject** args, int count, PyObject* out)
    int native_has_nan(object array, bint or_infinity)


cdef extern from "runtime/allocator.h" namespace "pullback::memory":
    size_t bytes_in_use()
    size_t peak_bytes()
    void reset_peak()
    void release_cache()


cdef extern from "runtime/pool.h" namespace "pullback" nogil:
    int thread_count()
    void set_thread_count(int count)


cdef extern from "runtime/instruction_sets.h" namespace "pullback":
    vector[string] supported_instruction_sets()
    bint select_instruction_set(const char* name)
    const char* selected_instruction_set()


class OutOfMemoryError(RuntimeError):
    """An array was too large to allocate."""


def _prepare_context():
    np.seterr(all="ignore")
    install_allocator()


initialize(OutOfMemoryError)

# NumPy keeps its error state and its allocator in context variables, and copying a context is nearly free.
cdef object reference_context = contextvars.Context()
reference_context.run(_prepare_context)

cdef tuple TOO_LARGE = ("array is too big", "iterator is too large", "Maximum allowed")


cdef class Kernel:
    """A named computation on arrays. `reference` takes the array namespace, then the kernel's arguments.

    `spec` describes it; see Note [Specs]. With `widen`, 16-bit float operands are computed in float32, and the results
    and what the kernel writes are rounded back. The last `statistics` results are for the backward kernel, and stay
    float32. The reference of a kernel that `crosses_devices` runs on none of them. On the host, that of a kernel that
    `is_composite` only takes views and launches other kernels, so a plan can hold those in its place. One that
    `never_fails` takes any values in layouts that it has taken once.
    """

    def __init__(
        self, str name not None, reference, bint widen=False, *,
        spec=None, int statistics=0, bint crosses_devices=False, bint is_composite=False, bint never_fails=False,
    ):
        self.name, self.reference, self.spec = name, reference, spec
        self.is_composite, self.never_fails = is_composite, never_fails
        self.widen, self.statistics, self.crosses_devices = widen, statistics, crosses_devices

    def __repr__(self):
        return f"<kernel {self.name}>"

    def __call__(self, *args):
        return self.run(args)

    def into(self, out, *args):
        """Write the result to `out`, or several to a tuple. For a pointwise kernel it is an operand or overlaps none."""
        self.run(args, out)

    def on(self, device, *args):
        """Run on `device`. For a kernel with no array among its arguments."""
        return launch_on(self, PySequence_Fast_ITEMS(args), len(args), None, None if device is host else device)

    cdef object run(self, tuple args, object out=None):
        return launch_on(self, PySequence_Fast_ITEMS(args), len(args), out, None)

    def run_reference(self, *args):
        """The reference on the host, as the launch point would run it on float32 or float64."""
        return laid_out_by(self.spec, owned(guarded(self.reference, (np,) + args), args), args)

    cpdef object run_widened(self, tuple args):
        """The result by way of float32, or NotImplemented if this call has no need of that."""
        if self.widen:
            for arg in args:
                if is_narrow(arg):
                    return run_in_float32(self, args, arg.dtype)
        return NotImplemented


def tuned(str name not None, reference, bint widen=True, **options):
    """The kernel that tries the native or CUDA code registered under `name` before its reference."""
    cdef Kernel kernel = Kernel(name, reference, widen, **options)
    kernel.native, kernel.is_tuned = find_native(name.encode()), True
    return kernel


cdef object host = HOST
cdef dict recorders = {}  # by thread, while it records and is in no kernel
cdef int recorder_count = 0


cdef object launch(Kernel kernel, PyObject** args, int count, object out):
    return launch_on(kernel, args, count, out, None)


cdef inline object launch_on(Kernel kernel, PyObject** args, int count, object out, object device):
    if recorder_count and (recorder := recorders.pop(PyThread_get_thread_ident(), None)) is not None:
        try:  # what a kernel launches or reads within itself is its own business
            return recorder.launch(kernel, as_tuple(args, count), out, device)
        finally:
            recorders[PyThread_get_thread_ident()] = recorder
    cdef int position
    cdef bint is_host = device is None
    if has_other_arrays:  # native code would decline too, but by way of a C++ exception, which is slow
        is_host = is_host and not is_other_array(out)
        for position in range(count):
            is_host = is_host and not is_other_array(<object>args[position])
    if is_host and kernel.native != NULL:
        result = call_native(kernel.native, args, count, <PyObject*>NULL if out is None else <PyObject*>out)
        if result is not NotImplemented:
            return result
    return run_without_native(kernel, as_tuple(args, count), out, device, is_host)


cdef tuple as_tuple(PyObject** args, int count):
    cdef int position
    cdef tuple items = PyTuple_New(count)
    for position in range(count):
        Py_INCREF(<object>args[position])
        PyTuple_SET_ITEM(items, position, <object>args[position])
    return items


cdef object run_without_native(Kernel kernel, tuple args, object out, object device, bint is_host):
    if kernel.crosses_devices:
        return guarded(kernel.reference, (np,) + args)
    if device is not None:
        return guarded(device.make, (kernel, args))
    if not is_host:
        return guarded(device_among((out,) + args).run, (kernel, args, out))
    if out is not None:
        result = kernel.run(args)
        for target, part in zip(out, result, strict=True) if type(out) is tuple else ((out, result),):
            guarded(np.copyto, (target, part, "unsafe"))
        return None
    result = kernel.run_widened(args)
    if result is NotImplemented:
        result = owned(guarded(kernel.reference, (np,) + args), args)
    return laid_out_by(kernel.spec, result, args)


cdef object laid_out_by(object spec, object result, tuple args):
    """`result`, or a copy of it, in the order of `spec`. Most calls are settled without asking it."""
    if result is None or spec is None:
        return result
    cdef tuple parts = <tuple>result if type(result) is tuple else (result,)
    for array in parts + args if spec.is_ordered else parts:
        if cnp.PyArray_Check(array) and not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array):
            return guarded(specs.conformed, (spec, result, args))
    return result


def record_with(recorder):
    """Have this thread's launches go to `recorder.launch`, which runs them, and its reads to `recorder.read`."""
    global recorder_count
    if recorder is not None and PyThread_get_thread_ident() in recorders:
        raise RuntimeError("this thread is already recording its launches")
    if recorder is None:
        recorder_count -= recorders.pop(PyThread_get_thread_ident(), None) is not None
    else:
        recorders[PyThread_get_thread_ident()] = recorder
        recorder_count += 1


cdef bint is_recorded() except -1:
    return recorder_count and PyThread_get_thread_ident() in recorders


cpdef object read(object array):
    """The values of `array` in NumPy, not to be written. From a GPU that is a copy, and a wait."""
    if recorder_count and (recorder := recorders.get(PyThread_get_thread_ident())) is not None:
        recorder.read(array)
    return array if cnp.PyArray_Check(array) else guarded(device_of(array).download, (array,))


def _any_nan(xp, x, or_infinity):
    if xp is np and x.dtype.kind == "c" and (found := native_has_nan(complex_parts(x), or_infinity)) >= 0:
        return np.bool_(found)
    return ~xp.isfinite(x).all() if or_infinity else (x != x).any()


any_nan = Kernel("any_nan", _any_nan, spec=specs.VERDICT)


cpdef bint contains_nan(object array, bint or_infinity=False) except -1:
    """A launch and a read, in one where nothing records them. An array without values holds no NaN."""
    cdef int found = -1 if is_recorded() else native_has_nan(array, or_infinity)
    return found if found >= 0 else device_of(array).has_values and bool(read(any_nan(array, or_infinity)))


cdef bint has_other_arrays = False
cdef object gpu_array_type = None, start_gpu = None, meta_array_type = None, meta = None
cdef dict started_gpus = None


def accept_gpu_arrays(type array_type not None, dict started not None, start):
    """From now on, a kernel that is given an `array_type` runs on its GPU: `started[index]`, or `start(index)`."""
    global has_other_arrays, gpu_array_type, started_gpus, start_gpu
    has_other_arrays, gpu_array_type, started_gpus, start_gpu = True, array_type, started, start


def accept_meta_arrays(type array_type not None, device):
    global has_other_arrays, meta_array_type, meta
    has_other_arrays, meta_array_type, meta = True, array_type, device


cdef inline bint is_gpu_array(object value) except -1:
    return gpu_array_type is not None and PyObject_TypeCheck(value, <PyTypeObject*>gpu_array_type)


cdef inline bint is_other_array(object value) except -1:
    return type(value) is meta_array_type or is_gpu_array(value)


cpdef object device_of(object array):
    """Whatever is no array of another device counts as the host's."""
    if is_gpu_array(array):
        index = array.data.device_id
        return started_gpus.get(index) or start_gpu(index)
    return meta if type(array) is meta_array_type else host


cdef object device_among(tuple args):
    """The device that holds the arrays among `args`. A kernel must never get an address of another."""
    first = None
    for arg in args:
        if cnp.PyArray_Check(arg) or is_other_array(arg):
            device = device_of(arg)
            if first is not None and device is not first:
                raise ValueError("the operands are on different devices")
            first = device
    return first


cpdef object guarded(function, tuple args):
    """Call `function` with NumPy's floating point warnings off and our allocator on."""
    try:
        return reference_context.copy().run(function, *args)
    except MemoryError as error:
        raise OutOfMemoryError(f"out of memory: {error}") from None
    except ValueError as error:
        if str(error).startswith(TOO_LARGE):
            raise OutOfMemoryError(f"out of memory: {error}") from None
        raise


cdef object owned(result, tuple args):
    """`result` as arrays that own their memory and share none with `args`."""
    if cnp.PyArray_Check(result):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>result, cnp.NPY_ARRAY_OWNDATA):
            for arg in args:
                if arg is result:
                    break
            else:
                return result
        return guarded(np.array, (result,))
    if isinstance(result, (tuple, list)):
        return tuple([owned(part, args) for part in result])
    if result is None:
        return None
    return guarded(np.array, (result,))


cdef inline bint is_narrow(arg) except -1:
    cdef int number
    if cnp.PyArray_Check(arg):
        number = cnp.PyArray_TYPE(<cnp.ndarray>arg)
    elif is_gpu_array(arg):
        number = arg.dtype.num
    else:
        return False
    # bfloat16 is the only user-defined type that a tensor can have.
    return number == cnp.NPY_FLOAT16 or cnp.PyTypeNum_ISUSERDEF(number)


cdef const void* native_cast = find_native("cast")
cdef const void* native_assign = find_native("assign")
cdef object FLOAT32 = np.dtype(np.float32)


cdef object converted(array, dtype):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>array, <PyObject*>dtype
    result = call_native(native_cast, args, 2, NULL) if cnp.PyArray_Check(array) else NotImplemented
    return guarded(array.astype, (dtype,)) if result is NotImplemented else result


cdef int write_back(target, source) except -1:
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>target, <PyObject*>source
    if is_gpu_array(target):
        target[...] = source
    elif call_native(native_assign, args, 2, NULL) is NotImplemented:
        guarded(np.copyto, (target, source, "unsafe"))
    return 0


cdef object narrowed(result, dtype):
    if isinstance(result, tuple):
        return tuple([narrowed(part, dtype) for part in result])
    if result is not None and result.dtype == FLOAT32:
        return converted(result, dtype)
    return result


cdef object run_in_float32(Kernel kernel, tuple args, dtype):
    cdef tuple wide = tuple([converted(arg, FLOAT32) if is_narrow(arg) else arg for arg in args])
    result = kernel.run(wide)
    for position in kernel.spec.writes if kernel.spec else ():
        if wide[position] is not args[position]:
            write_back(args[position], wide[position])
    if kernel.statistics:
        return narrowed(result[: -kernel.statistics], dtype) + result[-kernel.statistics :]
    return narrowed(result, dtype)


def memory_allocated():
    """The bytes held by live arrays that kernels made."""
    return bytes_in_use()


def max_memory_allocated():
    """The most bytes held at once, workspaces included, since the last `reset_peak_memory()`."""
    return peak_bytes()


def reset_peak_memory():
    """Restart `max_memory_allocated()` from the current use."""
    reset_peak()


def empty_cache():
    """Return freed memory to the operating system."""
    release_cache()


def get_num_threads():
    """The number of threads that a kernel may use, the caller included."""
    return thread_count()


def set_num_threads(int count):
    """Set the number of threads that a kernel may use, the caller included."""
    if count < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, but got {count}")
    set_thread_count(count)


def instruction_sets():
    """The instruction sets that both this build and this processor support, slowest first."""
    return [name.decode() for name in supported_instruction_sets()]


def current_instruction_set():
    """The instruction set that kernels run on."""
    return selected_instruction_set().decode()


def use_instruction_set(str name not None):
    """Run kernels on one of `instruction_sets()` from now on."""
    if not select_instruction_set(name.encode()):
        raise ValueError(f"instruction set {name!r} is not one of {instruction_sets()}")
    outdate_plans()


include "plans/plan.pxi"


def view_within(array, tuple shape not None, tuple strides not None, offset):
    """A layout, in elements, over a contiguous NumPy array. None for any other, or unless it plainly lies within."""
    cdef cnp.npy_intp dims[64]
    cdef cnp.npy_intp steps[64]
    if not cnp.PyArray_CheckExact(array) or not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array):
        return None
    cdef cnp.ndarray block = <cnp.ndarray>array
    cdef Py_ssize_t axis, start, room, size = cnp.PyArray_ITEMSIZE(block)
    if len(shape) != len(strides) or len(shape) > 64 or not 0 <= offset < cnp.PyArray_SIZE(block):
        return None
    start = offset
    room = cnp.PyArray_SIZE(block) - 1 - start
    for axis in range(len(shape)):
        if not (0 < shape[axis] < 2**30 and 0 <= strides[axis] < 2**30):
            return None
        dims[axis], steps[axis] = shape[axis], strides[axis]
        room -= (dims[axis] - 1) * steps[axis]
        steps[axis] *= size
        if room < 0:
            return None
    cdef cnp.dtype descriptor = block.dtype
    Py_INCREF(descriptor)  # the next call steals it
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, descriptor, len(shape), dims, steps, cnp.PyArray_BYTES(block) + start * size,
        cnp.PyArray_FLAGS(block) & cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(view, block)
    return view
