"""The accelerator that is not there."""

from pullback import _absent

is_available = _absent.never
device_count = _absent.none_counted
current_accelerator = synchronize = empty_cache = _absent.no_effect
current_device_index = set_device_index = current_stream = _absent.refusal(_absent.no_device("accelerator"))
