"""Moving Gluon's weights to a PyTorch-style module."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import pullback
from pullback._core import Tensor, wrap
from pullback.mxnet.ndarray import load

_RECURRENT = re.compile(r"(?:_unfused\.(\d+)\.(?:([lr])_cell\.)?)?([ih])2([hr])_(weight|bias)$")
_AFFINE = {"gamma": "weight", "beta": "bias"}


def to_state_dict(source: Any) -> dict[str, Tensor]:
    """CPU copies of the weights of a Block, of a file from `save_parameters` or of a dict, under PyTorch's names.

    The result loads into a module whose attributes and Sequential positions are those of the Block.
    """
    if isinstance(source, (str, os.PathLike)):
        source = load(source)
    elif hasattr(source, "_collect_params_with_prefix"):
        source = {name: parameter._reduce() for name, parameter in source._collect_params_with_prefix().items()}
    if not isinstance(source, Mapping):
        raise TypeError(f"expected a Block, or a file or dict of named arrays, but got {type(source).__name__}")
    state = {}
    for key, array in source.items():
        name = key.rpartition(".")[2]
        layer = key.removesuffix(name)
        if match := _RECURRENT.search(key):
            layer, (depth, direction, start, end, kind) = key[: match.start()], match.groups()
            name = f"{kind}_{start}{end}" + (f"_l{depth}" if depth else "") + "_reverse" * (direction == "r")
        elif name in _AFFINE and all(layer + each in source for each in _AFFINE) and f"{layer}weight" not in source:
            name = _AFFINE[name]
        state[layer + name] = wrap(array.asnumpy())
        if name == "running_var":
            state[f"{layer}num_batches_tracked"] = pullback.tensor(0, device="cpu")
    return state
