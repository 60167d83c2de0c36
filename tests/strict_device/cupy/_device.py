"""Devices, streams and events. Work finishes at once, so streams order nothing and a wait is only logged."""

import functools
import itertools
import operator
import os
import threading
import time

from cupy._traffic import record

INSTALLED = 2
CAPACITY = 4 << 30
_STATUS_NAMES = {
    1: "cudaErrorInvalidValue: invalid argument",
    3: "cudaErrorInitializationError: initialization error",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(_STATUS_NAMES[status])
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


class CUDADriverError(RuntimeError):
    pass


class _ThreadState(threading.local):
    device = 0
    allocator = None
    hooks = ()

    def __init__(self):
        self.streams = {}


state = _ThreadState()
_started = _forked = False
_addresses = itertools.count(0x1000, 0x100)


def _after_fork():
    """CUDA is unusable in a forked child once the parent has called it."""
    global _forked
    _forked = _started
    _visible.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _visible():
    global _started
    if _forked:
        raise CUDARuntimeError(3)
    _started = True
    installed = [str(number) for number in range(INSTALLED)]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(installed)).replace(" ", "").split(",")
    return len(set(itertools.takewhile(installed.__contains__, listed)))


def getDeviceCount():
    count = _visible()
    if not count:
        raise CUDARuntimeError(100)
    return count


def _existing(device):
    if not 0 <= operator.index(device) < getDeviceCount():
        raise CUDARuntimeError(101)
    return int(device)


def getDevice():
    getDeviceCount()
    return state.device


def setDevice(device):
    state.device = _existing(device)


def deviceSynchronize():
    getDeviceCount()
    record("sync", "synchronize")


def runtimeGetVersion():
    return 13000


def driverGetVersion():
    return 13000


def getDeviceProperties(device):
    _existing(device)
    return {
        "name": b"Strict stand-in",
        "major": 9,
        "minor": 0,
        "totalGlobalMem": CAPACITY,
        "multiProcessorCount": 2,
        "warpSize": 32,
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerMultiProcessor": 2048,
        "sharedMemPerBlock": 48 << 10,
    }


held = [0] * INSTALLED  # bytes taken from each device, cached blocks included


def memGetInfo():
    return CAPACITY - held[getDevice()], CAPACITY


def is_available():
    return _visible() > 0


CUBLAS_HANDLES = [next(_addresses) for _ in range(INSTALLED)]


def get_cublas_handle():
    return CUBLAS_HANDLES[getDevice()]


class Device:
    __slots__ = ("_previous", "id")

    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)
        self._previous = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        previous = getDevice()
        setDevice(self.id)
        self._previous.append(previous)
        return self

    def __exit__(self, *exception):
        setDevice(self._previous.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        with self:
            deviceSynchronize()

    @property
    def mem_info(self):
        with self:
            return memGetInfo()

    @property
    def compute_capability(self):
        return "{major}{minor}".format(**getDeviceProperties(self.id))

    @property
    def attributes(self):
        properties = getDeviceProperties(self.id)
        names = ("multiProcessorCount", "warpSize", "maxThreadsPerBlock", "maxThreadsPerMultiProcessor")
        return {name[0].upper() + name[1:]: properties[name] for name in names}

    @property
    def cublas_handle(self):
        return CUBLAS_HANDLES[_existing(self.id)]


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._timed, self._time, self._device = not disable_timing, None, getDevice()

    def record(self, stream=None):
        stream = stream or get_current_stream()
        if self._device != (stream.device_id if stream.ptr else state.device):
            raise CUDARuntimeError(400)
        self._time = time.perf_counter()

    def synchronize(self):
        record("sync", "synchronize")

    @property
    def done(self):
        return True


def get_elapsed_time(start_event, end_event):
    if not all(event._timed and event._time is not None for event in (start_event, end_event)):
        raise CUDARuntimeError(400)
    return (end_event._time - start_event._time) * 1000


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (next(_addresses), getDevice())
        self._previous = []

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        self._previous.append((getDevice(), get_current_stream()))
        return self.use()

    def __exit__(self, *exception):
        device, stream = self._previous.pop()
        state.streams[device] = stream

    def use(self):
        if self.device_id not in (-1, getDevice()):
            raise RuntimeError(f"the stream is on device {self.device_id}, but device {state.device} is current")
        state.streams[state.device] = self
        return self

    def synchronize(self):
        deviceSynchronize()

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, got {type(event)}")

    @property
    def done(self):
        return True


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return state.streams.get(getDevice() if device_id == -1 else device_id, Stream.null)
