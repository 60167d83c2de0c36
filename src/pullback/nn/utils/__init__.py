"""Tools that act on modules, their parameters and their gradients."""

import importlib
from typing import Any

from pullback.nn.utils import parametrize, rnn
from pullback.nn.utils.clip_grad import (
    clip_grad_norm,
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from pullback.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from pullback.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
from pullback.nn.utils.init import skip_init
from pullback.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from pullback.nn.utils.weight_norm import remove_weight_norm, weight_norm


def __getattr__(name: str) -> Any:
    if name not in ("parametrizations", "prune", "stateless"):  # rarely used, or bringing in linalg and func
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
