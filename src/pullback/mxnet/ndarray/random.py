"""Random arrays, from pullback's generator. The streams differ from MXNet's; the distributions do not."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback
from pullback._core import Tensor, wrap
from pullback._ops.arguments import new_shape
from pullback._ops.random import draw
from pullback.mxnet.context import require_cpu
from pullback.mxnet.ndarray.ndarray import NDArray, Operator, engine_dtype, lift

__all__ = [
    "exponential",
    "gamma",
    "multinomial",
    "negative_binomial",
    "normal",
    "normal_like",
    "poisson",
    "randint",
    "randn",
    "shuffle",
    "uniform",
    "uniform_like",
]


@lift
def _sample(distribution: Operator, shape: Any, dtype: Any, ctx: Any, *parameters: Any) -> Tensor:
    """`shape` samples for each element of the parameters, which are numbers or arrays of one shape."""
    require_cpu(ctx)
    arrays = [each for each in parameters if isinstance(each, Tensor)]
    if pullback.is_grad_enabled() and any(each.requires_grad for each in arrays):
        raise ValueError("a sample has no gradient in its parameters. Write mean + std * noise, or detach() them.")
    shape = () if shape is None else new_shape((shape,))
    values = [each._array[(..., *[None] * len(shape))] if isinstance(each, Tensor) else each for each in parameters]
    size = (*(arrays[0].shape if arrays else ()), *shape)
    return draw(size, None, lambda generator, size: np.asarray(distribution(generator, *values, size)), None).to(
        engine_dtype(dtype)
    )


def _sampler(distribution: Operator, shape: Any, dtype: Any, ctx: Any, out: Any, *parameters: Any) -> NDArray:
    if out is not None and not any(isinstance(each, NDArray) for each in parameters):
        shape, dtype = out.shape if shape is None else shape, dtype or out.dtype
    return _sample(distribution, shape, dtype, ctx, *parameters, out=out)


def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _sampler(
        lambda rng, a, b, size: a + (b - a) * rng.random(size, np.float32), shape, dtype, ctx, out, low, high
    )


def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _sampler(np.random.Generator.normal, shape, dtype, ctx, out, loc, scale)


def randn(*shape: int, loc: Any = 0, scale: Any = 1, dtype: Any = None, ctx: Any = None, out: Any = None) -> NDArray:
    return normal(loc, scale, shape or None, dtype, ctx, out)


def uniform_like(data: NDArray, low: float = 0, high: float = 1) -> NDArray:
    return uniform(low, high, data.shape, data.dtype)


def normal_like(data: NDArray, loc: float = 0, scale: float = 1) -> NDArray:
    return normal(loc, scale, data.shape, data.dtype)


def randint(low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> NDArray:
    dtype = dtype or ("int32" if out is None else out.dtype)
    return _sampler(np.random.Generator.integers, shape, dtype, ctx, out, low, high)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> NDArray:
    return _sampler(np.random.Generator.poisson, shape, dtype, ctx, out, lam)


def exponential(scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> NDArray:
    return _sampler(np.random.Generator.exponential, shape, dtype, ctx, out, scale)


def gamma(
    alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _sampler(np.random.Generator.gamma, shape, dtype, ctx, out, alpha, beta)


def negative_binomial(
    k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _sampler(np.random.Generator.negative_binomial, shape, dtype, ctx, out, k, p)


@lift
def multinomial(data: Tensor, shape: Any = (), get_prob: bool = False, dtype: Any = "int32") -> Any:
    """Draw from the probabilities along the last axis. `get_prob` adds the log-probability of each draw."""
    shape = new_shape((shape,))
    rows, size = data.reshape(-1, data.shape[-1]), (*data.shape[:-1], *shape)
    drawn = pullback.multinomial(wrap(rows._array.copy()), int(np.prod(shape)), replacement=True)
    samples = drawn.to(engine_dtype(dtype)).view(size)
    return [samples, rows.gather(1, drawn).log().view(size)] if get_prob else samples


@lift
def shuffle(data: Tensor) -> Tensor:
    return data.index_select(0, pullback.randperm(len(data)))
