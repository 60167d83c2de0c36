"""Process groups, which report that they are not initialised and refuse to start."""

import enum

from pullback import _absent

_REASON = "pullback cannot train across processes, so it has no process group"

is_available = is_initialized = is_torchelastic_launched = _absent.never
is_nccl_available = is_gloo_available = is_mpi_available = _absent.never
init_process_group = new_group = _absent.refusal(_REASON, NotImplementedError)
destroy_process_group = get_rank = get_world_size = get_backend = barrier = _absent.refusal(_REASON, ValueError)
all_reduce = all_gather = all_gather_object = all_gather_into_tensor = _absent.refusal(_REASON, ValueError)
broadcast = broadcast_object_list = reduce = gather = scatter = send = recv = _absent.refusal(_REASON, ValueError)
ProcessGroup = _absent.refusing_class("ProcessGroup", _REASON)
group = _absent.Settings(WORLD=None)


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)
