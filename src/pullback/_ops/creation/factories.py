"""Making tensors from sizes, from numbers and from data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import _kernels as kernels
from pullback._core import Tensor, dtypes, errors, memory, wrap
from pullback._core.memory import Array
from pullback._core.native import diagonal_kernel, import_array, plainly_filled
from pullback._core.op.promotion import common_dtype, require_room_for
from pullback._kernels import cuda
from pullback._kernels.device import HOST, Device
from pullback._kernels.specs import INT64, Layout, Spec, order_of
from pullback._kernels.transfer import moved
from pullback._ops import devices
from pullback._ops.arguments import Number, Shape, new_shape, number
from pullback._ops.export import describe, function, is_recorded, method
from pullback._ops.pointwise.comparison import fill_value


def finish(made: Tensor, *, layout: Any = None, requires_grad: bool = False, pin_memory: bool = False) -> Tensor:
    """Apply the options that every factory takes. Uploads pass through pinned memory anyway."""
    if layout is not None:
        devices.require_strided(layout)
    if requires_grad:
        made.requires_grad = requires_grad
    return made


def placed(array: Array, model: Tensor) -> Tensor:
    """A new NumPy array, such as a table of indices worked out from shapes, as a tensor on the device of `model`."""
    return wrap(moved(array, model._device))


def _filled(shape: Shape, value: Any, dtype: dtypes.dtype, place: Device) -> Tensor:
    if (made := plainly_filled(shape, value, dtype, place)) is not None:
        return made
    if isinstance(value, Tensor):
        return wrap(kernels.full.on(place, shape, fill_value("full", value, dtype)._escape()[()], dtype.numpy), True)
    dtypes.of_number(value)
    require_room_for("full", value, dtype, may_be_negative=True)
    with np.errstate(all="ignore"):
        value = value if dtype.is_complex or dtype is dtypes.bool else value.real
        item = np.array(float(value) if dtype.is_floating_point else value).astype(dtype.numpy).item()
    return wrap(kernels.full.on(place, shape, item, dtype.numpy), True)


def like(model: Tensor, make: Callable[[Shape], Tensor], memory_format: Any = None) -> Tensor:
    """`make(shape)`, with the shape, the order in memory and the vmap levels of `model`."""
    array = model._physical
    if memory_format not in (None, devices.preserve_format):
        return like(model, make).contiguous(memory_format)
    if model._levels:
        return with_levels(model, model.shape, make)
    is_contiguous = array.flags.c_contiguous  # a sparse tensor refuses, before anything of its size is made
    made = make(array.shape)
    if is_contiguous or 0 in array.strides or made._levels:
        return made
    return wrap(memory.laid_out_like(made._array, array))


def with_levels(model: Tensor, shape: Shape, make: Callable[[Shape], Tensor]) -> Tensor:
    """`make(shape)`, with the vmap levels of `model`, so that a batched value can be written to it."""
    made = make(tuple(shape))
    if set(model._levels) <= set(made._levels):
        return made
    marks = wrap(kernels.full.on(made._device, model._physical.shape[: len(model._levels)], True, np.dtype(bool)))
    return made.where(marks._over(marks._array, model._levels), made)


_full_like = kernels.tuned(
    "full_like",
    lambda xp, model, value, dtype: xp.full(model.shape, value, dtype),
    widen=False,
    spec=Spec(lambda model, value, dtype: Layout(model.shape, dtype, order_of(model)), is_ordered=True),
)


def _sparse_filled(
    shape: Shape, value: Any, dtype: Any, device: Any, layout: devices.layout, memory_format: Any = None
) -> Tensor:
    from pullback._ops.sparse import construction

    if value != 0:
        devices.require_strided(layout)
    if memory_format not in (None, devices.preserve_format):
        raise RuntimeError(f"a tensor of {layout} has no memory format")
    return construction.empty(shape, layout, dtype, device)


def _constant_factories(name: str, value: int) -> Callable[..., Tensor]:
    def make(
        *sizes: Any,
        size: Any = None,
        dtype: Any = None,
        device: Any = None,
        memory_format: Any = None,
        layout: Any = None,
        **options: Any,
    ) -> Tensor:
        if not sizes and size is None:
            raise TypeError(f"{name}() needs a size")
        if layout is not None and layout is not devices.strided:
            sparse = _sparse_filled(new_shape(sizes, size), value, dtype, device, layout, memory_format)
            return finish(sparse, **options)
        made = plainly_filled(new_shape(sizes, size), value, dtypes.resolve(dtype), devices.resolve(device))
        assert made is not None  # every dtype holds 0 and 1
        made = made if memory_format is None else made.contiguous(memory_format)
        return finish(made, **options) if options else made

    def make_like(input: Tensor, **options: Any) -> Tensor:
        if not options and not input._levels and input._device is HOST:
            return wrap(_full_like(input._array, value, input.dtype.numpy))
        return full_like(input, value, **options)

    def make_new(input: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        if not options and not input._levels:
            return _filled(new_shape(sizes, size), value, input.dtype, input._device)
        return new_full(input, new_shape(sizes, size), value, **options)

    function(name=f"{name}_like")(make_like)
    method(name=f"new_{name}")(make_new)
    return function(name=name)(make)


zeros, ones = _constant_factories("zeros", 0), _constant_factories("ones", 1)
empty = _constant_factories("empty", 0)  # `empty` gives zeros, since stale memory could leak data or hide a bug


def zero_derivative(model: Tensor) -> Tensor:
    """Zeros as a gradient or a tangent of `model`. Those of a sparse tensor are sparse, and have its places."""
    if model.layout is devices.strided:
        return zeros(model.shape, dtype=model.dtype, device=model.device)
    from pullback._ops.sparse.tensor import zeros_at_entries

    return zeros_at_entries(model)


@function()
def full(size: Sequence[int], fill_value: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """A tensor of shape `size` with `fill_value` everywhere. By default that value decides the dtype."""
    if type(fill_value) is float and dtype is None:
        value, kind = fill_value, dtypes.get_default_dtype()
    else:
        value = number(fill_value, "fill_value", True)
        kind = dtypes.resolve(dtype, dtypes.of_number(value))
    made = _filled(new_shape((size,)), value, kind, devices.resolve(device))
    return finish(made, **options) if options else made


@function()
def full_like(
    input: Tensor,
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    memory_format: Any = None,
    layout: Any = None,
    **options: Any,
) -> Tensor:
    """`fill_value` in the shape of `input`, and by default with its dtype, device and order in memory."""
    value, kind = number(fill_value, "fill_value", True), dtypes.resolve(dtype, input.dtype)
    place = devices.resolve_like(device, input)
    if layout is not None and layout is not devices.strided:
        devices.require_dense(input)  # a sparse tensor has a `zeros_like` of its own
        return finish(_sparse_filled(input.shape, value, kind, devices.of(place), layout, memory_format), **options)
    return finish(like(input, lambda shape: _filled(shape, value, kind, place), memory_format), **options)


@method()
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    layout: Any = None,
    **options: Any,
) -> Tensor:
    """`full`, by default with this tensor's dtype and device."""
    value, kind = number(fill_value, "fill_value", True), dtypes.resolve(dtype, input.dtype)
    place, shape = devices.resolve_like(device, input), new_shape((size,))
    if layout is not None and layout is not devices.strided:
        return finish(_sparse_filled(shape, value, kind, devices.of(place), layout), **options)
    if not input._levels:
        return finish(_filled(shape, value, kind, place), **options)
    return finish(with_levels(input, shape, lambda shape: _filled(shape, value, kind, place)), **options)


_PLAIN_NUMBERS = frozenset({bool, int, float})


def _leaves(data: Any, found: dict[type, Any], depth: int = 0) -> Any:
    """`data` with its tensors as arrays. `found` gains a sample of each kind of element."""
    if type(data) is list and (samples := dict(zip(map(type, data), data))).keys() <= _PLAIN_NUMBERS:
        found.update(samples)
        return data
    if isinstance(data, Tensor):
        if depth and data.numel() != 1:
            raise ValueError(
                "only one element tensors can stand for numbers in a list, but it holds one of shape "
                f"{list(data.shape)}; use torch.stack"
            )
        data = data._escape().reshape(()) if depth else data._escape()
    if isinstance(data, (np.ndarray, np.generic)):
        found[data.dtype.type] = data
        if depth and not data.ndim and data.dtype.kind in "iu":
            return int(data)  # NumPy lets its own integers wrap around, and refuses Python's
    elif isinstance(data, (int, float, complex)):
        found[type(data)] = data
    elif isinstance(data, (str, bytes, dict)) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise (ValueError if isinstance(data, str) and depth else TypeError if isinstance(data, str) else RuntimeError)(
            f"Could not infer dtype of {type(data).__name__}: a tensor is made of numbers"
        )
    elif depth > 64:
        raise ValueError("too many dimensions: a tensor has at most 64")
    else:
        samples = dict(zip(map(type, data), data))
        if not samples.keys() <= _PLAIN_NUMBERS:
            return [_leaves(item, found, depth + 1) for item in data]
        found.update(samples)
    return data


_from_lists = kernels.Kernel(
    "from_lists",
    lambda xp, data, dtype: xp.array(data, dtype, order="C"),
    spec=Spec(lambda data, dtype: Layout(np.shape(data), dtype)),
)


def _able_to_hold(own: dtypes.dtype, asked: Any) -> dtypes.dtype:
    wanted = dtypes.resolve(asked, own)
    if own.is_complex and not wanted.is_complex and wanted is not dtypes.bool:
        raise TypeError(f"a tensor of {wanted} cannot hold complex values; pass their real parts or a complex dtype")
    return wanted


def _converted(data: Any, dtype: Any) -> Array:
    """A new array of the values of `data`. Python floats take the default dtype; NumPy's values keep theirs."""
    if hasattr(data, "__array__") and not isinstance(data, np.generic):
        array = np.asarray(data)
        own = dtypes.from_numpy(array.dtype.newbyteorder("="))
        return kernels.cast(array, _able_to_hold(own, dtype).numpy)
    found: dict[type, Any] = {}
    values = _leaves(data, found)
    kinds = [dtypes.from_numpy(v.dtype) if hasattr(v, "dtype") else dtypes.of_number(v) for v in found.values()]
    inferred = kinds[0] if kinds else dtypes.get_default_dtype()
    for kind in kinds[1:]:
        inferred = dtypes.promote_types(inferred, kind)
    wanted = _able_to_hold(inferred, dtype)
    try:
        return _from_lists(values, wanted.numpy)
    except OverflowError as error:
        raise RuntimeError(f"value cannot be converted to type {wanted} without overflow: {error}") from None


@function()
def tensor(data: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """A new leaf with a copy of `data`, which may be a number, nested lists or an array.

    Python floats take the default dtype, and Python integers int64. `as_tensor` avoids the copy.
    """
    if type(data) is float or (type(data) is int and abs(data) > 1):
        kind = dtypes.resolve(dtype, dtypes.int64 if type(data) is int else None)
        if (made := plainly_filled((), data, kind, devices.resolve(device))) is not None:
            return finish(made, **options) if options else made
    if isinstance(data, Tensor):
        errors.warn(
            "To copy construct from a tensor, write x.detach().clone(), which shows that the copy has no history. "
            "x.clone() and torch.as_tensor(x) keep the history."
        )
    elif hasattr(data, "__cuda_array_interface__"):
        data = from_cuda_array(data)
    if isinstance(data, Tensor):
        return finish(data._detached("torch.tensor()").to(device=device, dtype=dtype, copy=True), **options)
    made = wrap(moved(_converted(data, dtype), devices.resolve(device)), True)
    if isinstance(data, (list, tuple)) and data and isinstance(data[0], Tensor) and data[0].requires_grad:
        made._note_cut("torch.tensor() of a list of tensors, where torch.stack would keep it")
        if is_recorded(data[0]):
            errors.warn_once(errors.SCALAR_WITHOUT_HISTORY)
    return finish(made, **options)


@method()
def new_tensor(input: Tensor, data: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """`torch.tensor(data)`, by default with this tensor's dtype and device."""
    where = input.device if device is None else device
    return tensor(data, dtype=dtypes.resolve(dtype, input.dtype), device=where, **options)


@function()
def from_numpy(ndarray: Array) -> Tensor:
    """A tensor on the array's own memory, so that each sees the other's writes."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    return import_array(ndarray)


def from_cuda_array(array: Any) -> Tensor:
    """A tensor on the memory of anything with `__cuda_array_interface__`."""
    xp = cuda.gpu().xp
    if not isinstance(array, xp.ndarray):
        address = array.__cuda_array_interface__["data"][0]  # an empty array has none
        # CuPy would copy it to the current GPU.
        with cuda.gpu(xp.cuda.runtime.pointerGetAttributes(address).device if address else None):
            array = xp.asarray(array)
    return import_array(array)


@function()
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Like `tensor`, but it keeps the memory and the history of `data` where it can."""
    if isinstance(data, np.ndarray) and min(data.strides, default=0) >= 0 and data.dtype.isnative:
        data, device = from_numpy(data), devices.of(devices.resolve(device))
    elif not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_cuda_array(data)
    return data.to(device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@function()
def scalar_tensor(s: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    """The number `s` as a 0-d tensor, by default of the default float dtype even if `s` is an integer."""
    return full((), s, dtype=dtypes.resolve(dtype), **options)


_steps = kernels.tuned(
    "steps",
    lambda xp, count, start, step, dtype: (start + step * xp.arange(count)).astype(dtype, copy=False),
    spec=Spec(lambda count, start, step, dtype: Layout((count,), dtype)),
)


@function()
def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    """The vector `start, start + step, ...`, which stops before `end`. A single bound is the end.

    The default dtype is int64 if all three are integers.
    """
    if end is None and dtype is None and type(start) is type(step) is int and step == 1 and 0 <= start < 2**62:
        made = wrap(_steps.on(devices.resolve(device), start, 0, 1, INT64))
        return finish(made, **options) if options else made
    bounds = (0, start, step) if end is None else (start, end, step)
    if not {int, float}.issuperset(map(type, bounds)):
        bounds = tuple([number(value, "a bound of arange") for value in bounds])
    start, end, step = bounds
    if step == 0 or not all(map(math.isfinite, bounds)) or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot go from {start} to {end} in steps of {step}")
    is_integral = float not in map(type, bounds)
    kind = dtypes.resolve(dtype, dtypes.int64 if is_integral else None)
    if kind.is_complex:
        raise RuntimeError(f"arange: complex numbers have no order, so it cannot count in {kind}")
    if not kind.is_floating_point and step % 1:
        raise RuntimeError(f"arange: {kind} cannot take steps of {step}")
    if not kind.is_floating_point and start % 1:  # truncating each value would give 0 twice
        start = int(start)
    count = -((start - end) // step) if is_integral else math.ceil((end - start) / step)
    return finish(wrap(_steps.on(devices.resolve(device), new_shape((count,))[0], start, step, kind.numpy)), **options)


def _evenly_spaced(xp: Any, start: float, end: float, steps: int) -> Any:
    step = (float(end) - float(start)) / (steps - 1) if steps > 1 else 0.0
    if not step:
        return xp.linspace(start, end, steps)
    values = xp.arange(float(steps)) * step + start  # as `xp.linspace` has it, without the checks that cost most
    values[-1] = end
    return values


evenly = kernels.Kernel("linspace", _evenly_spaced, spec=Spec(lambda start, end, steps: Layout((steps,), np.float64)))


@function()
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    kind, (count,), place = dtypes.resolve(dtype), new_shape((steps,)), devices.resolve(device)
    is_plain = place is HOST and kind.is_floating_point and count > 1 and {type(start), type(end)} <= {int, float}
    if is_plain and 1e-300 < abs(step := (float(end) - float(start)) / (count - 1)) < math.inf:
        values = _steps(count, float(start), step, kind.numpy)
        kernels.assign(values[-1:], float(end))
        return finish(wrap(values), **options)
    ends = [bound for bound in (start, end) if isinstance(bound, Tensor)]
    if common_dtype((start, end)).is_complex:
        kind = _able_to_hold(kind.to_complex() if dtype is None else dtypes.complex128, dtype)
        first, last = start + 0j, end + 0j
        real = linspace(first.real, last.real, steps, dtype=dtypes.float64, device=device)
        imag = linspace(first.imag, last.imag, steps, dtype=dtypes.float64, device=device)
        return finish((real + 1j * imag).to(kind), **options)
    if any(bound.ndim for bound in ends):
        raise RuntimeError("linspace only supports numbers and 0-dimensional tensors as its start and end")
    if device is None:
        place = next((bound._device for bound in ends if not bound._device.is_host), place)
    source = HOST if place.has_values else place  # a GPU gets the host's bits
    if any(bound.requires_grad or bound._tangents or bound._levels or bound.is_meta for bound in ends):
        first, last = (as_tensor(value, dtypes.float64, devices.of(place)) for value in (start, end))
        return finish(first.lerp(last, wrap(moved(evenly.on(source, 0, 1, count), place))).to(kind), **options)
    values = kernels.cast(evenly.on(source, number(start, "start"), number(end, "end"), count), kind.numpy)
    return finish(wrap(moved(values, place)), **options)


@function()
def eye(n: int, m: int | None = None, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default square, with ones on the diagonal and zeros elsewhere."""
    rows, columns = new_shape((n, n if m is None else m))
    array = kernels.full.on(devices.resolve(device), (rows, columns), 0, dtypes.resolve(dtype).numpy)
    kernels.assign(diagonal_kernel(None, array, 0, 0, 1), 1)
    return finish(wrap(array), **options) if options else wrap(array)


describe(
    zeros="A tensor of the given sizes that holds 0 everywhere, by default in the default float dtype.",
    ones="A tensor of the given sizes that holds 1 everywhere, by default in the default float dtype.",
    empty="A tensor of the given sizes, to be written later. It holds zeros, where PyTorch's holds stale memory.",
    zeros_like="`full_like(input, 0)`: zeros with the shape, and by default the dtype and device, of `input`.",
    ones_like="`full_like(input, 1)`: ones with the shape, and by default the dtype and device, of `input`.",
    empty_like="The same as `zeros_like` here. PyTorch's holds stale memory.",
    new_zeros="`zeros`, by default with this tensor's dtype and device.",
    new_ones="`ones`, by default with this tensor's dtype and device.",
    new_empty="`empty`, by default with this tensor's dtype and device. It holds zeros.",
)
