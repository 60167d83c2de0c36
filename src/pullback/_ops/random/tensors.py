"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, links, wrap
from pullback._core.define import constant
from pullback._kernels import Kernel, categories, twister
from pullback._ops import devices
from pullback._ops.arguments import (
    Number,
    broadcast_shapes,
    new_shape,
    number,
    real,
    require_between,
    require_floating,
    require_true,
)
from pullback._ops.batching import axiswise
from pullback._ops.creation.factories import finish, with_levels
from pullback._ops.export import describe, export, function, method
from pullback._ops.random import draws
from pullback._ops.random.draws import Request, request_like


def _drawn_like(
    input: Tensor, make: Callable[[Request], Tensor], generator: Any, device: Any, memory_format: Any
) -> Tensor:
    model = input if memory_format in (None, devices.preserve_format) else constant(input).contiguous(memory_format)
    request = Request(input.shape, devices.resolve_like(device, input), generator, draws.memory_order(model))
    return with_levels(input, input.shape, lambda _: make(request)) if input._levels else make(request)


def _float_factories(
    name: str,
    sample: Callable[[str, Request, dtypes.dtype], Tensor],
    kernel: Kernel,
    standard: dict[dtypes.dtype, tuple[float, ...]],
) -> Callable[..., Tensor]:
    """For the dtypes in `standard`, `kernel` draws in float32 what `sample` would, given those last arguments."""

    def make(
        *sizes: Any, size: Any = None, generator: Any = None, dtype: Any = None, device: Any = None, **options: Any
    ) -> Tensor:
        if not sizes and size is None:
            raise TypeError(f"{name}() needs a size")
        kind, shape, place = dtypes.resolve(dtype), new_shape(sizes, size), devices.resolve(device)
        state = draws.plain_state(place, generator) if kind in standard else None
        if state is not None and kind is dtypes.complex64:
            made = wrap(kernel(state, (*shape, 2), dtypes.float32.numpy, *standard[kind]).view(kind.numpy)[..., 0])
        elif state is not None:
            drawn = kernel(state, shape, dtypes.float32.numpy, *standard[kind])
            made = wrap(drawn if kind is dtypes.float32 else kernels.cast(drawn, kind.numpy))
        else:
            made = sample(name, Request(shape, place, generator), kind)
        made = made if made.dtype is kind else links.cast(made, kind)
        return finish(made, **options) if options else made

    def make_like(
        input: Tensor,
        *,
        generator: Any = None,
        dtype: Any = None,
        device: Any = None,
        memory_format: Any = None,
        **options: Any,
    ) -> Tensor:
        is_default = dtype is device is memory_format is None and not options
        if is_default and (state := draws.plain_state_like(input, generator)) is not None:
            return wrap(kernel(state, input.shape, input.dtype.numpy, *standard[input.dtype]))
        kind = dtypes.resolve(dtype, input.dtype)
        made = _drawn_like(
            input, lambda request: sample(name, request, kind).to(kind), generator, device, memory_format
        )
        return finish(made, **options)

    function(name=f"{name}_like")(make_like)
    return function(name=name)(make)


rand = _float_factories(
    "rand", draws.uniform, twister.uniform, dict.fromkeys((dtypes.float32, dtypes.complex64), (0, 1, 0, 1))
)
randn = _float_factories(
    "randn",
    draws.normal,
    twister.normal,
    {
        dtypes.float32: (0, 1, twister.BLOCKS),
        dtypes.float16: (0, 1, twister.WHOLE_BLOCKS),
        dtypes.bfloat16: (0, 1, twister.WHOLE_BLOCKS),
        dtypes.complex64: (0, 1 / math.sqrt(2), twister.BLOCKS),
    },
)


@function()
def randint(
    low: Any = None,
    high: Any = None,
    size: Any = None,
    *,
    generator: Any = None,
    dtype: Any = None,
    device: Any = None,
    **options: Any,
) -> Tensor:
    """Equally likely integers from `low` to `high - 1`. `randint(high, size)` starts at 0."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    shape, place = new_shape((size,)), devices.resolve(device)
    is_narrow = dtype is None and type(low) is type(high) is int and 0 <= low < high < draws.WIDE_SPAN
    if is_narrow and (state := draws.plain_state(place, generator)) is not None:
        made = wrap(twister.integers(state, shape, low, high - low, False))
    else:
        made = draws.integers(Request(shape, place, generator), dtypes.resolve(dtype, dtypes.int64), low or 0, high)
    return finish(made, **options) if options else made


@function()
def randint_like(
    input: Tensor,
    low: Any = None,
    high: Any = None,
    *,
    generator: Any = None,
    dtype: Any = None,
    device: Any = None,
    memory_format: Any = None,
    **options: Any,
) -> Tensor:
    """`randint` with the shape, and by default the dtype and device, of `input`."""
    low, high = (0, low) if high is None else (low, high)
    kind = dtypes.resolve(dtype, input.dtype)
    made = _drawn_like(
        input, lambda request: draws.integers(request, kind, low or 0, high), generator, device, memory_format
    )
    return finish(made, **options)


@function()
def randperm(n: int, *, generator: Any = None, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """The integers from 0 to `n - 1`, shuffled."""
    kind, shape = dtypes.resolve(dtype, dtypes.int64), new_shape((n,))
    if shape[0] - 1 > draws.whole_numbers(kind)[1]:
        raise RuntimeError(f"randperm: {kind} cannot hold each of the numbers below {shape[0]}")
    drawn = draws.draw(Request(shape, devices.resolve(device), generator), twister.permutations)
    return finish(drawn.to(kind), **options) if options or dtype is not None else drawn


@function()
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Any = None,
    dtype: Any = None,
    device: Any = None,
    **options: Any,
) -> Tensor:
    """`mean + std * noise` for standard normal noise. No gradient flows through it.

    Tensors decide the shape by broadcasting. Two numbers need a `size`.
    """
    is_plain = size is dtype is None and not options and isinstance(mean, Tensor) and type(std) is float and std >= 0
    if is_plain and (state := draws.plain_state_like(mean, generator)) is not None:
        noise = wrap(twister.normal(state, mean.shape, mean.dtype.numpy, 0, 1, twister.BLOCKS))
        return noise * std + mean._detached("normal()")
    if size is not None:
        if any(isinstance(value, Tensor) and value.ndim for value in (mean, std)):
            raise TypeError("normal(): with a size, the mean and the std must be numbers or 0-d tensors")
        mean, std = (value.item() if isinstance(value, Tensor) else value for value in (mean, std))
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    devices.require_dense(*tensors)
    require_true(std >= 0, "normal expects all elements of std >= 0.0")
    if not tensors:
        kind, place = dtypes.resolve(dtype), devices.resolve(device)
        drawn = draws.normal("normal", Request(new_shape((size,)), place, generator), kind, mean, std)
        return finish(drawn.to(kind), **options)
    if device is not None:
        raise TypeError("normal(): a tensor as the mean or the std decides the device; leave out device=")
    kind, shape = dtypes.resolve(dtype, tensors[0].dtype), broadcast_shapes(*[tensor.shape for tensor in tensors])
    mean, std = (value._detached("normal()") if isinstance(value, Tensor) else value for value in (mean, std))
    noise = draws.normal("normal", Request(shape, tensors[-1 if tensors[0].is_cpu else 0]._device, generator), kind)
    return finish((noise * std + mean).to(kind), **options)


@method()
def normal_(input: Tensor, mean: Number = 0, std: Number = 1, *, generator: Any = None) -> Tensor:
    """Overwrite with `mean + std * noise`, for standard normal noise."""
    mean, std = number(mean, "mean"), number(std, "std")
    require_true(std >= 0, "normal expects all elements of std >= 0.0")
    if (state := draws.plain_state_like(input, generator)) is not None:
        return input._copy(wrap(twister.normal(state, input.shape, input.dtype.numpy, mean, std, twister.BLOCKS)))
    request = request_like(input, generator)
    return input._copy(
        draws.normal("normal_", request, input.dtype, mean, std, not input.is_contiguous()).to(input.dtype)
    )


@method()
def uniform_(input: Tensor, a: Number = 0, b: Number = 1, *, generator: Any = None, **bounds: Number) -> Tensor:
    """Overwrite with draws that are spread evenly over `[a, b)`. The bounds may also be named `from` and `to`."""
    is_ordinary = not bounds and type(a) in (int, float) and type(b) in (int, float) and -1e30 < a < b < 1e30
    if is_ordinary and (state := draws.plain_state_like(input, generator)) is not None:
        ends = draws.ends_within(a, b, input.dtype)
        return input._copy(wrap(twister.uniform(state, input.shape, input.dtype.numpy, a, b, *ends)))
    low, high = number(bounds.pop("from", a), "from"), number(bounds.pop("to", b), "to")
    if bounds:
        raise TypeError(f"uniform_() got unexpected keyword arguments {list(bounds)}")
    if not low <= high or math.isinf(high - low):
        raise RuntimeError(f"uniform_ needs finite bounds with the lower one first, but got from={low} and to={high}")
    if max(-low, high, high - low) > dtypes.LARGEST_FLOAT.get(input.dtype, math.inf):
        raise RuntimeError(f"uniform_: the range from {low} to {high} is out of bounds for {input.dtype}")
    return input._copy(draws.uniform("uniform_", request_like(input, generator), input.dtype, low, high))


@method()
def random_(input: Tensor, low: int | None = None, to: Any = ..., *, generator: Any = None) -> Tensor:
    """Overwrite with equally likely integers from `low` to `to - 1`. A single bound is the upper one.

    Without an upper bound, or with None, they go as far as the dtype counts exactly.
    """
    is_wide = input.dtype.itemsize == 8 if low is None and to is ... else None
    if to is ...:
        low, to = 0, low
    if to is None:
        to = draws.whole_numbers(input.dtype)[1] + 1
    return input._copy(draws.integers(request_like(input, generator), input.dtype, low or 0, to, is_wide))


@method()
def exponential_(input: Tensor, lambd: float = 1, *, generator: Any = None) -> Tensor:
    """Overwrite with positive draws of density `lambd * exp(-lambd * x)`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    if type(lambd) in (int, float) and (state := draws.plain_state_like(input, generator)) is not None:
        return input._copy(wrap(draws.waits(draws.negated_uniforms(state, input.shape), lambd, input.dtype)))
    require_floating("exponential_", input)
    return input._copy(draws.exponential(request_like(input, generator), real(lambd, "lambd"), input.dtype))


_NO_PROBABILITY = "bernoulli expects every probability to be in [0, 1]"


def _coins(request: Request, p: Any) -> Tensor:
    if not isinstance(p, Tensor):
        require_true(0 <= p <= 1, _NO_PROBABILITY)
        return draws.coins(request, p)
    require_between(p, 0, 1, _NO_PROBABILITY)
    if p.dtype is dtypes.float64:
        return draws.uniform("bernoulli", request, p.dtype) < p
    return draws.fine_uniform(request) < p.to(dtypes.float64)


@export()
def bernoulli(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    """Draws of 1 or 0. The probability of 1 is each element of `input`, or `p` if that is given."""
    if p is None and (state := draws.plain_state_like(input, generator)) is not None:
        require_between(input, 0, 1, _NO_PROBABILITY)
        chances = input._array
        hits = kernels.lt(twister.fine_uniform(state, chances.shape), kernels.cast(chances, dtypes.float64.numpy))
        return wrap(kernels.cast(hits, chances.dtype))
    devices.require_dense(input)
    drawn = _coins(Request(input.shape, input._device, generator), constant(input) if p is None else p)
    return drawn.to(input.dtype).contiguous()


@method()
def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
    """Overwrite with 1 or 0. The probability of 1 is `p`, a number or a tensor."""
    return input._copy(_coins(request_like(input, generator), p))


_pick_classes = axiswise("pick_classes", "weights fractions", categories.pick_classes)


@export()
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    """For a vector of weights, or each row of a matrix, `num_samples` indices drawn in proportion to them.

    The weights need not add up to 1. An index can come twice only with `replacement`.
    """
    require_floating("multinomial", input)
    if input.ndim not in (1, 2) or num_samples <= 0 or not input.shape[-1]:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} samples from a tensor of shape {list(input.shape)}")
    categories.require_weights(input._physical)
    if replacement and num_samples > 1:
        shape = (num_samples,) if input.ndim == 1 else (len(input), num_samples)
        if (state := draws.plain_state_like(input, generator)) is not None:
            fractions = twister.uniform(state, shape, dtypes.float64.numpy, 0, 1, 0, 1)
            return wrap(categories.pick_classes(input._array, fractions))
        request = Request(shape, input._device, generator)
        return _pick_classes(constant(input), draws.uniform("multinomial", request, dtypes.float64))
    if num_samples > input.shape[-1]:
        raise RuntimeError("cannot sample n_sample > prob_dist.size(-1) samples without replacement")
    # The first to arrive of exponential clocks with these rates.
    times = draws.exponential(request_like(input, generator)) / constant(input).to(dtypes.float64)
    return times.argmin(-1, True) if num_samples == 1 else times.topk(num_samples, largest=False).indices


describe(
    rand="A tensor of the given sizes, drawn uniformly from `[0, 1)`.",
    randn="A tensor of the given sizes, of normal draws with mean 0 and variance 1.",
    rand_like="Uniform draws from `[0, 1)`, with the shape, and by default the dtype and device, of `input`.",
    randn_like="Standard normal draws, with the shape, and by default the dtype and device, of `input`.",
)
