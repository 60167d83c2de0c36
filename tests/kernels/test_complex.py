"""The native kernels on complex numbers, against their references in double precision."""

import itertools

import numpy as np
import pytest

import pullback as torch
from pullback import _kernels as kernels
from pullback._core.define import PRIMITIVES
from pullback._ops.complex import functions  # noqa: F401
from pullback._ops.pointwise import activations, elementary, trigonometry  # noqa: F401

from .checks import DeclinedError, native, normal, scattered
from .complex_checks import check, complex_normal

UNARY = "neg conj exp log sqrt sin cos sinh cosh tanh phase_factor modulus argument"


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_at_every_magnitude(name, rng):
    parts = [0.0, -0.0, 1.0, -1.0, 1e-42, -1e-30, 1e-10, 0.999, np.pi / 2, 30, -90, 1e10, -1e30, 3e38]
    edges = np.array([complex(*pair) for pair in itertools.product(parts, parts)], np.complex64)
    wide = complex_normal(rng, 2000) * (10 ** rng.uniform(-3, 1.5, 2000)).astype(np.float32)
    for z in (edges, wide, scattered(rng, complex_normal(rng, 5, 37)), complex_normal(rng)):
        check(PRIMITIVES[name].kernel, z, ulps=8, each_alone=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_arithmetic_broadcasts_in_any_layout(name, rng):
    for first, second in [((3, 19), (3, 19)), ((4, 1), (33,)), ((), (7,)), ((130, 140), (130, 140))]:
        a, b = (scattered(rng, complex_normal(rng, *shape)) for shape in (first, second))
        check(getattr(kernels, name), a, b)
        check(getattr(kernels, name), 1.5, b)


def test_quotients_whose_squares_leave_the_range(rng):
    a, b = (complex_normal(rng, 500) * (10.0 ** rng.uniform(-36, 36, 500)).astype(np.float32) for _ in range(2))
    check(kernels.div, a, b, each_alone=True)


def test_powers_selection_and_joining(rng):
    z, mask = scattered(rng, complex_normal(rng, 6, 21)), normal(rng, float, 21) > 0
    check(kernels.pow, z, 2.0)
    check(kernels.pow, z, 0.5)
    check(kernels.where, mask, z, z[0], ulps=0)
    check(kernels.where, mask, 0.0, z, ulps=0)
    check(PRIMITIVES["complex"].kernel, z.imag, z.real[0], ulps=0)
    with pytest.raises(DeclinedError):
        native(kernels.add)(z, z.astype(np.complex128))


def test_moving_and_filling(rng):
    z, kind = scattered(rng, complex_normal(rng, 6, 21)), np.dtype(np.complex64)
    np.testing.assert_array_equal(native(kernels.copy)(z), z, strict=True)
    np.testing.assert_array_equal(native(kernels.cast)(z, kind), z, strict=True)
    np.testing.assert_array_equal(native(kernels.cast)(z.real, kind), z.real.astype(kind), strict=True)
    np.testing.assert_array_equal(native(kernels.concatenate)(1, z, z), np.hstack([z, z]), strict=True)
    np.testing.assert_array_equal(
        native(kernels.full)((3, 5), 1 - 2j, kind), np.full((3, 5), 1 - 2j, kind), strict=True
    )
    np.testing.assert_array_equal(kernels.cast(z, np.dtype(np.complex128)), z)
    kernels.assign(wide := np.zeros(z.shape, np.complex128), z)
    kernels.assign(narrow := np.zeros(z.shape, kind), wide)
    np.testing.assert_array_equal(narrow, z)


def test_sums(rng):
    for shape, axes in [((40_001,), (0,)), ((5, 3, 70), (1, 2)), ((5, 30, 7), (1,)), ((9, 1), (0,))]:
        check(kernels.sum, scattered(rng, complex_normal(rng, *shape) + 1), axes, len(shape) == 3)


@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product((False, True), repeat=2)))
def test_products(flip_a, flip_b, dtype, rng):
    for first, second in [((5, 7), (7, 3)), ((2, 1, 33, 4), (3, 4, 1)), ((4, 1, 50), (4, 50, 40))]:
        a, b = (complex_normal(rng, *shape, dtype=np.result_type(dtype, 1j)) for shape in (first, second))
        args = scattered(rng, a.mT if flip_a else a), scattered(rng, b.mT if flip_b else b), flip_a, flip_b
        check(kernels.matmul, *args)
        native(kernels.matmul_add)(total := np.ones((a @ b).shape, a.dtype), *args)
        np.testing.assert_allclose(total, 1 + a @ b, atol=1e-4)


def test_arithmetic_in_double_precision(rng):
    for first, second in [((3, 19), (3, 19)), ((4, 1), (33,)), ((), (7,)), ((130, 140), (130, 140))]:
        a, b = (scattered(rng, complex_normal(rng, *shape, dtype=complex)) for shape in (first, second))
        for kernel in (kernels.add, kernels.sub, kernels.mul):
            check(kernel, a, b)
            check(kernel, 0.1 + 1e200j, b)
        for kernel in (kernels.neg, PRIMITIVES["conj"].kernel, kernels.copy):
            check(kernel, a, ulps=0)
        check(kernels.pow, b, 2.0)
        check(kernels.concatenate, 0, b, b[::-1], ulps=0)
        check(PRIMITIVES["complex"].kernel, a.real, b.imag, ulps=0)
    with pytest.raises(DeclinedError):
        native(kernels.concatenate)(0, b, b.astype(np.complex64))


def test_a_field_of_a_record_is_read_whole(dtype, rng):
    field = np.zeros((4, 5), [("z", np.result_type(dtype, 1j)), ("weight", dtype)])["z"]
    field[...] = values = complex_normal(rng, 4, 5, dtype=field.dtype)
    np.testing.assert_array_equal(torch.tensor(field).numpy(), values, strict=True)
    np.testing.assert_array_equal(kernels.concatenate(0, field, field), np.vstack([values, values]))
