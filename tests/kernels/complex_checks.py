"""Comparing kernels on complex numbers with their references."""

import numpy as np

from .checks import configurations, native, normal


def complex_normal(rng, *shape, dtype=np.complex64):
    return np.asarray(normal(rng, float, *shape) + 1j * normal(rng, float, *shape), dtype)


def in_double(args):
    return [
        a.astype(np.result_type(a, 1.0, np.float64)) if isinstance(a, np.ndarray) and a.dtype.kind != "b" else a
        for a in args
    ]


def check(kernel, *args, ulps=4, each_alone=False):
    """The error is measured against the largest result, or with `each_alone` against the size of each."""
    with np.errstate(all="ignore"):
        expected = np.asarray(kernel.reference(np, *in_double(args)))
        layout = kernel.spec.results(*args)
        for configuration in configurations():
            found = native(kernel)(*args)
            assert (found.shape, found.dtype, layout.has_order_of(found)) == (layout.shape, layout.dtype, True)
            rounded = expected.astype(found.dtype)
            finite = np.isfinite(rounded)
            assert not np.isfinite(found[~finite]).any(), configuration
            scale = abs(expected[finite]) if each_alone else abs(expected[finite]).max(initial=0)
            limit = ulps * np.finfo(found.dtype).eps * scale + 2 * np.finfo(np.float32).smallest_subnormal
            assert (abs(found[finite] - expected[finite]) <= limit).all(), (kernel.name, configuration)
