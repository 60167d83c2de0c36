"""What scripts ask of CUDA on a machine without it."""

from pullback import _absent
from pullback._kernels import OutOfMemoryError
from pullback.cuda import amp, nvtx

_REASON = _absent.no_device("cuda")

is_available = is_initialized = is_bf16_supported = is_tf32_supported = is_current_stream_capturing = _absent.never
device_count = memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _absent.none_counted
manual_seed = manual_seed_all = seed = seed_all = set_rng_state_all = _absent.no_effect
empty_cache = synchronize = reset_peak_memory_stats = reset_max_memory_allocated = _absent.no_effect
ipc_collect = reset_accumulated_memory_stats = reset_max_memory_cached = _absent.no_effect
memory_cached = max_memory_cached = _absent.none_counted
init = current_device = current_stream = default_stream = mem_get_info = _absent.refusal(_REASON)
get_device_name = get_device_capability = get_device_properties = _absent.refusal(_REASON)
get_rng_state = set_rng_state = _absent.refusal(_REASON)
Stream, StreamContext, Event, CUDAGraph, graph = (
    _absent.refusing_class(name, _REASON) for name in ("Stream", "StreamContext", "Event", "CUDAGraph", "graph")
)
FloatTensor, DoubleTensor, HalfTensor, LongTensor, IntTensor, ByteTensor, BoolTensor = (
    type(f"{prefix}Tensor", (_absent.refusing_class("tensortype", _REASON),), {"is_cuda": True})
    for prefix in ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool")
)
stream = _absent.no_effect_within


def memory_stats(device: object = None) -> dict[str, int]:
    return {}


def get_arch_list() -> list[str]:
    return []


def get_rng_state_all() -> list[object]:
    return []


def set_device(device: object) -> None:
    """None and negative indices select no device, as in PyTorch."""
    if device is not None and not (isinstance(device, int) and device < 0):
        raise RuntimeError(_REASON)


def device(device: object) -> object:
    set_device(device)
    return _absent.no_effect_within()
