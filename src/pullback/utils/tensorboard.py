"""`SummaryWriter`, by way of tensorboardX, which has the same methods and writes the same files."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from pullback._core import Tensor, dtypes
from pullback.utils._pytree import tree_map

try:
    import tensorboardX  # type: ignore[import-not-found, import-untyped, unused-ignore]
except ModuleNotFoundError as error:
    message = "pullback writes TensorBoard's files through tensorboardX: pip install tensorboardX"
    raise ModuleNotFoundError(message, name=error.name) from error


def _as_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    dtype = dtypes.float32 if value.dtype is dtypes.bfloat16 else value.dtype
    return value.detach().to("cpu", dtype, copy=True).numpy()


def _taking_tensors(add: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return add(self, *tree_map(_as_array, args), **tree_map(_as_array, kwargs))

    return call


class SummaryWriter(tensorboardX.SummaryWriter):
    @property
    def log_dir(self) -> str:
        return self.logdir

    def get_logdir(self) -> str:
        return self.logdir

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        warnings.warn("add_graph needs TorchScript, so no graph was written; see `pullback explain`", stacklevel=2)


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
