"""The accelerator that is not there."""

from pullback import _absent

is_available = _absent.never
device_count = memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _absent.none_counted
current_accelerator = synchronize = empty_cache = reset_peak_memory_stats = _absent.no_effect
current_device_index = set_device_index = current_stream = _absent.refusal(_absent.no_device("accelerator"))
