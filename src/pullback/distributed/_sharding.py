"""Stand-ins for the modules that shard a model. Packages import them as soon as `is_available()` is true."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from pullback import _absent

_PLACEMENTS = "Partial Placement Replicate Shard _StridedShard"
_FSDP = "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy fully_shard"
_NAMES = {
    "_composable.fsdp": _FSDP,
    "_functional_collectives": "all_to_all_single_autograd wait_tensor",
    "device_mesh": "DeviceMesh init_device_mesh",
    "fsdp": f"FullyShardedDataParallel {_FSDP}",
    "tensor": f"DeviceMesh DTensor distribute_tensor {_PLACEMENTS}",
    "tensor._utils": "compute_local_shape_and_global_offset",
    "tensor.placement_types": _PLACEMENTS,
}


def _package(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, last = name.rpartition(".")
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        setattr(_package(parent), last, sys.modules[name])
    return sys.modules[name]


@functools.cache
def _stand_in(name: str) -> object:
    if name in _PLACEMENTS.split():  # mere descriptions, which packages make at import
        return type(name, (), {"__init__": _absent.no_effect})
    reason = f"pullback has no {name}: every rank holds the whole model, in DistributedDataParallel"
    return _absent.refusal(reason) if name.islower() else _absent.refusing_class(name, reason)


def install() -> None:
    for path, names in _NAMES.items():
        for name in names.split():
            setattr(_package(f"pullback.distributed.{path}"), name, _stand_in(name))
    # It only helps torchrun to report an error, which the job does anyway.
    vars(_package("pullback.distributed.elastic.multiprocessing.errors"))["record"] = _absent.unchanged
