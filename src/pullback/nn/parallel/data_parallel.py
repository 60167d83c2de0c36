"""Splitting a batch among GPUs. With none, as in PyTorch, the module runs on the whole batch."""

from __future__ import annotations

from typing import Any

from pullback.nn.modules.module import Module


class DataParallel(Module):
    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    return module(*(inputs if isinstance(inputs, tuple) else (inputs,)), **module_kwargs or {})
