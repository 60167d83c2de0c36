"""Reading and accumulating rows of a table by index."""

from . import Array, Namespace


def _check_range(indices: Array, rows: int) -> None:
    outside = indices[(indices < -rows) | (indices >= rows)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of bounds for dimension 0 with size {rows}")


def take_rows(xp: Namespace, table: Array, indices: Array) -> Array:
    _check_range(indices, len(table))
    return xp.take(table, indices, axis=0)


def add_rows(xp: Namespace, out: Array, indices: Array, values: Array) -> None:
    _check_range(indices, len(out))
    if not out.flags.writeable:  # ufunc.at does not check
        raise ValueError("the output array is read-only")
    xp.add.at(out, indices, xp.broadcast_to(values, indices.shape + out.shape[1:]))
