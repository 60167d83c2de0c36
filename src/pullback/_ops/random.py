"""Random numbers. The streams are NumPy's PCG64, so they differ from PyTorch's; the distributions do not."""

from __future__ import annotations

import functools
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, thread_state, wrap
from pullback._core.memory import Array
from pullback._ops import batching, devices
from pullback._ops.arguments import Number, Shape, broadcast_shapes, new_shape, number, require_floating
from pullback._ops.creation import finish, like
from pullback._ops.export import PUBLIC, constant, export, function, method

_STATE_FIELDS = 5  # the seed, and PCG64's state, increment and buffered half word with its flag
_FIELD_BYTES = 16
_MANY_NORMALS = 2**15  # from here on, vector kernels are well ahead of NumPy's sampler, which makes one at a time


class Generator:
    __module__ = "pullback"
    device = devices.CPU

    def __init__(self, device: Any = "cpu") -> None:
        devices.require_cpu(device)
        self._seed = 67280421310721

    @functools.cached_property
    def numpy(self) -> np.random.Generator:
        """Made on first use, since NumPy's random module is slow to import."""
        return np.random.Generator(np.random.PCG64(self._seed))

    def manual_seed(self, seed: int) -> Generator:
        seed = int(seed)
        if not -(2**63) <= seed < 2**64:
            raise RuntimeError(f"a seed must fit in 64 bits, but got {seed}")
        self._seed = seed % 2**64
        self.__dict__.pop("numpy", None)
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(8)) >> 1)._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        now = self.numpy.bit_generator.state
        fields = self._seed, now["state"]["state"], now["state"]["inc"], now["has_uint32"], now["uinteger"]
        return wrap(np.frombuffer(b"".join(field.to_bytes(_FIELD_BYTES) for field in fields), np.uint8).copy())

    def set_state(self, new_state: Tensor) -> Generator:
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.shape != (_STATE_FIELDS * _FIELD_BYTES,):
            raise RuntimeError(
                f"an RNG state has {_STATE_FIELDS * _FIELD_BYTES} bytes, but this has {new_state.numel()}. "
                "PyTorch's own states cannot be used, since its random streams differ."
            )
        seed, state, increment, buffered, word = (
            int.from_bytes(row.tobytes()) for row in new_state._array.reshape(_STATE_FIELDS, _FIELD_BYTES)
        )
        if seed >= 2**64 or buffered > 1 or word >= 2**32:
            raise RuntimeError("this RNG state is corrupt")
        self.numpy.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": state, "inc": increment},
            "has_uint32": buffered,
            "uinteger": word,
        }
        self._seed = seed
        return self


default_generator = Generator()
default_generator.seed()
PUBLIC.update(Generator=Generator, default_generator=default_generator)


@function()
def manual_seed(seed: int) -> Generator:
    return default_generator.manual_seed(seed)


@function()
def seed() -> int:
    return default_generator.seed()


@function()
def initial_seed() -> int:
    return default_generator.initial_seed()


@function()
def get_rng_state() -> Tensor:
    return default_generator.get_state()


@function()
def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


_sample = kernels.Kernel("sample", lambda xp, sampler, source, shape: sampler(source, shape))


def draw(shape: Sequence[int], generator: Generator | None, sampler: Callable[[Any, Shape], Array]) -> Tensor:
    """`sampler(numpy_generator, shape)` as a tensor. All randomness passes here, so vmap and checkpoints see it."""
    generator, state = generator or default_generator, thread_state()
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
    if state.observer is not None:
        state.observer.draw(generator)
    if not state.levels:
        return wrap(_sample(sampler, generator.numpy, tuple(shape)))
    if any(batching.open_levels[level].randomness == "error" for level in state.levels):
        raise RuntimeError("vmap: called random operation while in randomness error mode; pass randomness= to vmap")
    levels = tuple(level for level in state.levels if batching.open_levels[level].randomness == "different")
    drawn = wrap(_sample(sampler, generator.numpy, (*[batching.open_levels[level].size for level in levels], *shape)))
    return drawn._over(drawn._array, levels) if levels else drawn


def _box_muller(source: Any, size: Shape) -> Array:
    """Normal float32 values, as both coordinates of points with a random radius and angle."""
    result = kernels.empty(size, np.dtype(np.float32))
    cosines, sines = np.array_split(result.reshape(-1), 2)
    lengths, turns = source.random((2, len(cosines)), np.float32)
    radius, angle = kernels.sqrt(kernels.mul(kernels.log(1 - lengths), -2.0)), kernels.mul(turns, 2 * math.pi)
    kernels.mul.into(cosines, radius, kernels.cos(angle))
    kernels.mul.into(sines, radius[: len(sines)], kernels.sin(angle[: len(sines)]))
    return result


def _floats(name: str, kind: str, shape: Shape, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name} is not implemented for {dtype}; it needs a floating point dtype")
    wide = np.float64 if dtype is dtypes.float64 else np.float32
    if kind == "standard_normal" and wide is np.float32 and math.prod(shape) >= _MANY_NORMALS:
        drawn = draw(shape, generator, _box_muller)
    else:
        drawn = draw(shape, generator, lambda source, size: getattr(source, kind)(size, wide))
    if kind == "random" and dtype.itemsize < 4:  # rounding to the nearest could give 1
        steps = 2.0 ** (11 if dtype is dtypes.float16 else 8)
        drawn = (drawn * steps).floor() / steps
    return drawn.to(dtype)


def _float_factories(name: str, kind: str) -> Callable[..., Tensor]:
    def make(*sizes: Any, size: Any = None, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
        if not sizes and size is None:
            raise TypeError(f"{name}() needs a size")
        return finish(_floats(name, kind, new_shape(sizes, size), dtypes.resolve(dtype), generator), **options)

    def make_like(
        input: Tensor, *, generator: Any = None, dtype: Any = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        wanted = dtypes.resolve(dtype, input.dtype)
        made = like(input, lambda shape: _floats(name, kind, shape, wanted, generator), memory_format)
        return finish(made, **options)

    function(name=f"{name}_like")(make_like)
    return function(name=name)(make)


rand, randn = _float_factories("rand", "random"), _float_factories("randn", "standard_normal")


def _integers(low: int, high: int, shape: Shape, dtype: dtypes.dtype, generator: Generator | None) -> Tensor:
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if (
        dtype.category == dtypes.INTEGER
        and not np.iinfo(dtype.numpy).min <= low < high <= np.iinfo(dtype.numpy).max + 1
    ):
        raise RuntimeError(f"the range [{low}, {high}) is out of bounds for {dtype}")
    return draw(shape, generator, lambda source, size: source.integers(low, high, size)).to(dtype)


@function()
def randint(
    low: Any = None, high: Any = None, size: Any = None, *, generator: Any = None, dtype: Any = None, **options: Any
) -> Tensor:
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    return finish(
        _integers(low or 0, high, new_shape((size,)), dtypes.resolve(dtype, dtypes.int64), generator), **options
    )


@function()
def randint_like(
    input: Tensor,
    low: Any = None,
    high: Any = None,
    *,
    generator: Any = None,
    dtype: Any = None,
    memory_format: Any = None,
    **options: Any,
) -> Tensor:
    low, high = (0, low) if high is None else (low, high)
    kind = dtypes.resolve(dtype, input.dtype)
    made = like(input, lambda shape: _integers(low or 0, high, shape, kind, generator), memory_format)
    return finish(made, **options)


@function()
def randperm(n: int, *, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    def shuffle(source: Any, size: Shape) -> Array:
        return source.permuted(np.broadcast_to(np.arange(size[-1]), size), axis=-1)

    return finish(draw(new_shape((n,)), generator, shuffle).to(dtypes.resolve(dtype, dtypes.int64)), **options)


@function()
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, **options: Any) -> Tensor:
    """A sample, through which no gradient flows."""
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if (std._physical < 0).any() if isinstance(std, Tensor) else std < 0:
        raise RuntimeError("normal expects all elements of std >= 0.0")
    if not tensors:
        kind = dtypes.resolve(options.pop("dtype", None))
        return finish(_floats("normal", "standard_normal", new_shape((size,)), kind, generator) * std + mean, **options)
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    noise = _floats("normal", "standard_normal", shape, tensors[0].dtype, generator)
    mean, std = (value._detached("normal()") if isinstance(value, Tensor) else value for value in (mean, std))
    return finish(noise * std + mean, **options)


@method()
def normal_(input: Tensor, mean: Number = 0, std: Number = 1, *, generator: Any = None) -> Tensor:
    mean, std = number(mean, "mean"), number(std, "std")
    return input._copy(normal(mean, std, input.shape, generator=generator, dtype=input.dtype))


@method()
def uniform_(input: Tensor, a: Number = 0, b: Number = 1, *, generator: Any = None, **bounds: Number) -> Tensor:
    low, high = number(bounds.pop("from", a), "from"), number(bounds.pop("to", b), "to")
    if bounds:
        raise TypeError(f"uniform_() got unexpected keyword arguments {list(bounds)}")
    if not low <= high or math.isinf(high - low):
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} and to={high}")
    drawn = _floats("uniform_", "random", input.shape, input.dtype, generator) * (high - low) + low
    return input._copy(drawn.masked_fill(drawn >= high, low))  # rounding can reach the excluded end


@method()
def random_(input: Tensor, low: int | None = None, to: int | None = None, *, generator: Any = None) -> Tensor:
    if to is None and low is not None:
        low, to = 0, low
    if to is None:
        digits = {dtypes.bool: 1, dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}
        to = 2 ** digits.get(input.dtype, 8 * input.dtype.itemsize - input.dtype.is_signed)
    return input._copy(_integers(low or 0, to, input.shape, input.dtype, generator))


@method()
def exponential_(input: Tensor, lambd: float = 1, *, generator: Any = None) -> Tensor:
    if not lambd > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    return input._copy(_floats("exponential_", "standard_exponential", input.shape, input.dtype, generator) / lambd)


def _coins(shape: Shape, p: Any, generator: Generator | None) -> Tensor:
    chances = p._physical if isinstance(p, Tensor) else np.asarray(p)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise RuntimeError("bernoulli expects every probability to be in [0, 1]")
    return _floats("bernoulli", "random", shape, dtypes.float64, generator) < p


@export()
def bernoulli(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    return _coins(input.shape, input if p is None else p, generator).to(input.dtype)


@method()
def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
    return input._copy(_coins(input.shape, p, generator))


@export()
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    require_floating("multinomial", input)
    weights = constant(input)._array.astype(np.float64)
    if input.ndim not in (1, 2) or num_samples <= 0 or not input.shape[-1]:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} samples from a tensor of shape {list(input.shape)}")
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
    if (weights.sum(-1) <= 0).any():
        raise RuntimeError("invalid multinomial distribution (sum of probabilities <= 0)")
    if not replacement and num_samples > input.shape[-1]:
        raise RuntimeError("cannot sample n_sample > prob_dist.size(-1) samples without replacement")

    def by_race(source: Any, size: Shape) -> Array:  # the first to arrive of exponential clocks with these rates
        return np.argsort(source.standard_exponential(size[:-1] + weights.shape[-1:]) / weights)[..., :num_samples]

    def by_inversion(source: Any, size: Shape) -> Array:
        bounds = np.broadcast_to(weights.cumsum(-1), size[:-1] + weights.shape[-1:])
        points, found = source.random(size) * bounds[..., -1:], np.empty(size, np.int64)
        for row in np.ndindex(size[:-1]):
            found[row] = np.searchsorted(bounds[row], points[row], "right")
        return found

    return draw((*input.shape[:-1], num_samples), generator, by_inversion if replacement else by_race)


def dropout_mask(shape: Sequence[int], dtype: dtypes.dtype, p: float) -> Tensor:
    """Zero with probability `p`, and 1 / (1 - p) otherwise."""
    wide = dtype if dtype.itemsize >= 4 else dtypes.float32

    def sample(source: Any, size: Shape) -> Array:
        return kernels.dropout_mask(size, wide.numpy, float(p), int(source.integers(2**63)))

    return draw(shape, None, sample).to(dtype)
