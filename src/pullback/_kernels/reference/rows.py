"""Reading, writing and accumulating the rows that index arrays select along adjacent axes, from `axis` on."""

from . import Array, Namespace, Shape


def _key(shape: Shape, axis: int, indices: tuple[Array, ...]) -> tuple[slice | Array, ...]:
    for dim, index in enumerate(indices, axis):
        outside = index[(index < -shape[dim]) | (index >= shape[dim])]
        if outside.size:
            raise IndexError(f"index {outside[0]} is out of bounds for dimension {dim} with size {shape[dim]}")
    return (slice(None),) * axis + indices


def take_rows(xp: Namespace, x: Array, axis: int, *indices: Array) -> Array:
    return xp.asarray(x[_key(x.shape, axis, indices)], order="C")


def put_rows(xp: Namespace, out: Array, values: Array, axis: int, *indices: Array) -> None:
    # Flat, contiguous indices fix the order of the writes: among repeats, the last one stays.
    spread = xp.broadcast_arrays(*indices)
    before, after = out.shape[:axis], out.shape[axis + len(indices) :]
    if values.ndim:
        values = xp.broadcast_to(values, before + spread[0].shape + after).reshape(*before, spread[0].size, *after)
    out[_key(out.shape, axis, tuple(index.ravel() for index in spread))] = values


def add_rows(xp: Namespace, out: Array, values: Array, axis: int, *indices: Array) -> None:
    if not out.flags.writeable:  # ufunc.at does not check
        raise ValueError("the output array is read-only")
    spread = xp.broadcast_shapes(*[index.shape for index in indices])
    shape = out.shape[:axis] + spread + out.shape[axis + len(indices) :]
    xp.add.at(out, _key(out.shape, axis, indices), xp.broadcast_to(values, shape))


def last_writes(xp: Namespace, sizes: Shape, *indices: Array) -> Array:
    """Whether no later index selects the same place."""
    spread = xp.broadcast_arrays(*indices)[0]
    order, latest = xp.arange(spread.size).reshape(spread.shape), xp.empty(sizes, xp.int64)
    put_rows(xp, latest, order, 0, *indices)
    return take_rows(xp, latest, 0, *indices) == order
