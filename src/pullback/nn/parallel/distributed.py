"""Training one model in several processes."""

from __future__ import annotations

from typing import Any

from pullback.nn.modules.module import Module


class DistributedDataParallel(Module):
    """Scripts import this name and test for it with isinstance, also when they run in one process."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("pullback has no DistributedDataParallel; train the module in one process")
