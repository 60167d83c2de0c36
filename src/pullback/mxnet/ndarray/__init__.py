"""`mx.nd`: the NDArray and its operators."""

from typing import Any

from pullback.mxnet.base import refuse as _refuse
from pullback.mxnet.ndarray import _elementwise, _indexing, _layers, _reductions, contrib, linalg, random
from pullback.mxnet.ndarray._creation import array, waitall
from pullback.mxnet.ndarray._files import load, load_frombuffer, save
from pullback.mxnet.ndarray._shapes import concatenate
from pullback.mxnet.ndarray.ndarray import OPERATORS as _OPERATORS
from pullback.mxnet.ndarray.ndarray import NDArray
from pullback.mxnet.ndarray.random import normal, shuffle, uniform

globals().update(_OPERATORS)
globals().update({f"linalg_{name}": getattr(linalg, name) for name in linalg.__all__})
globals().update({f"random_{name}": getattr(random, name) for name in ("uniform", "normal", "randint", "poisson")})
sample_multinomial = random.multinomial


def __getattr__(name: str) -> Any:
    _refuse(f"mxnet.nd.{name}", "docs/mxnet.md lists the operators that it has.")
