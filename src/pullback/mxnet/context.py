"""Contexts. Every CPU context is the same memory, and there is no GPU."""

from __future__ import annotations

from typing import Any, Self

from pullback.mxnet.base import MXNetError, choose, refuse

_TYPE_IDS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}


class Context:
    def __init__(self, device_type: Any, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_type, device_id = device_type.device_type, device_type.device_id
        self.device_typeid: int = choose("the device type", device_type, _TYPE_IDS)
        self.device_type: str = device_type
        self.device_id: int = device_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Self:
        require_cpu(self)
        return self

    def __exit__(self, *exception: object) -> None:
        """Entering changed nothing, since all usable contexts are alike."""


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """As in MXNet's CPU build, naming a GPU works and using it raises MXNetError."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    return 0


def current_context() -> Context:
    return cpu()


def require_cpu(ctx: Any) -> None:
    if ctx is None:
        return
    if not isinstance(ctx, Context):
        raise TypeError(f"ctx must be a Context such as mx.cpu(), not {type(ctx).__name__}")
    if ctx.device_type == "gpu":
        raise MXNetError(f"GPU is not enabled: pullback.mxnet cannot use {ctx}. Pass mx.cpu().")


def require_one_cpu(contexts: Any) -> None:
    """MXNet sums the gradients of several contexts. One shared buffer would keep only the last."""
    contexts = contexts if isinstance(contexts, (list, tuple)) else [contexts]
    for ctx in contexts:
        require_cpu(ctx)
    if len(set(contexts)) > 1:
        refuse(f"parameters on several contexts ({contexts})", "Pass one mx.cpu(): it uses every core.")
