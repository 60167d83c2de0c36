"""What a primitive does with complex operands.

Note [Complex numbers]. The gradient of a real loss L by z = x + iy is dL/dx + i dL/dy, as in PyTorch. Through a
holomorphic f, the gradient g becomes g * conj(f'(z)). A rule has only real constants, so that is the rule as it is
written for real numbers, applied to the conjugates of the saved values. The engine conjugates them:

    lambda g, other: g * other      # the one rule of `mul`; for complex operands it is given conj(other)

Forward mode calls the same rule without the conjugation. A real operand that was promoted gets the real part of its
gradient. A primitive's traits say what happens when it meets a complex operand:

    holomorphic         its kernel and its rules serve as they are. A view is holomorphic unless it says otherwise
    takes_complex       so do they, but its rules say `.mH` and `.conj()` themselves, and the engine leaves them alone
    complex_stand_in    other ops compute the same function, as for `abs` and `sigmoid`
    complex_adapter     a function brings the operands to it, or to its composition

The last two give names, so that only a program with complex tensors loads the functions. Without any of the four, an op
that is linear or bilinear with real coefficients runs on the real and imaginary parts, and any other refuses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pullback._core import Primitive
from pullback._ops.complex import adapters, functions


def _is_real_linear_map(op: Primitive) -> bool:
    """Whether it is linear in its first argument or in each of the first two, and takes a gradient in no other."""
    has_one_new_result = len(op.output_names) == 1 and not (op.is_view or op.updates or op.variadic)
    return has_one_new_result and op.linear_groups in ([1], [1, 2]) and op.differentiable_mask == op.linear_mask


@functools.cache
def complex_form(op: Primitive) -> Callable[..., Any]:
    """What runs on complex operands in place of an `op` that does not take them itself."""
    if op.complex_stand_in is not None:
        return getattr(functions, op.complex_stand_in)
    if op.complex_adapter is not None:
        return functools.partial(getattr(adapters, op.complex_adapter), op)
    if _is_real_linear_map(op):
        return functools.partial(adapters.by_parts, op)
    return functools.partial(adapters.refuse, op.name)
