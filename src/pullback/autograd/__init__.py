"""Computing gradients, and extending the set of differentiable functions."""

from pullback._core.modes import allow_stale_weights, enable_grad, inference_mode, no_grad, set_grad_enabled
from pullback._ops.gradients import backward, grad
from pullback.autograd import function
from pullback.autograd.function import Function
from pullback.autograd.variable import Variable

__all__ = [
    "Function",
    "Variable",
    "allow_stale_weights",
    "backward",
    "enable_grad",
    "function",
    "grad",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
