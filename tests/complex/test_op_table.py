"""No op drops an imaginary part in silence: each sample of the op table refuses complex operands, or is right."""

import complex_samples
import numpy as np
import op_checks
import pytest

import pullback as torch
from pullback._core.define import PRIMITIVES, floating
from pullback._ops.complex import support

PARTS = range(4)


def outputs(case, arrays):
    return [op_checks.values(each) for each in case(*op_checks.leaves(arrays))]


def check_uses_imaginary_parts(case):
    """If moving the real parts of an input moves the result, so does moving the imaginary parts."""
    arrays = case.arrays()
    before = outputs(case, arrays)
    for which, array in enumerate(arrays):
        step = op_checks.weights(array.shape[:-1], which)[..., None] * 1e-3
        moved = [outputs(case, [*arrays[:which], array + step * part, *arrays[which + 1 :]]) for part in np.eye(2)]
        by_real, by_imag = (any(not np.array_equal(a, b, True) for a, b in zip(before, after)) for after in moved)
        assert by_imag or not by_real, f"input {which}"


def failures(part, check):
    found = {}
    for case in complex_samples.accepted()[part :: len(PARTS)]:
        try:
            check(case)
        except Exception as error:
            found[case.name] = repr(error)[:300]
    return found


@pytest.mark.parametrize("part", PARTS)
def test_what_is_not_refused_reads_both_parts_and_has_the_right_gradient(part):
    def check(case):
        check_uses_imaginary_parts(case)
        op_checks.check_finite_differences(case, 1)

    assert failures(part, check) == {}


@pytest.mark.parametrize("part", PARTS)
def test_second_derivatives_forward_mode_and_vmap(part):
    def check(case):
        op_checks.check_finite_differences(case, 2)
        op_checks.check_jvp_against_vjp(case, 0)
        if case.batches:
            op_checks.check_vmap_against_loop(case, 1, (0,))

    assert failures(part, check) == {}


def test_much_of_the_table_is_accepted():
    names = {case.name for case in complex_samples.accepted()}
    assert len(names) > 300
    assert {
        "mul",
        "abs",
        "sigmoid",
        "einsum",
        "linalg det",
        "linalg pinv (2, 3, 3)",
        "conv kernel",
        "corrcoef",
    } <= names
    assert not {"relu", "floor", "maximum", "sort", "softmax 0", "erf", "nn mse_loss (3, 4)", "hypot"} & names


def test_the_traits_name_only_functions_that_exist():
    complex_samples.accepted()
    torch.nn.utils.clip_grad_norm_  # noqa: B018
    naming = [op for op in PRIMITIVES.values() if op.complex_stand_in or op.complex_adapter]
    assert len(naming) > 20 and all(callable(support.complex_form(op)) and not op.takes_complex for op in naming)


def test_the_check_catches_an_op_that_drops_a_part():
    case = complex_samples.complexified(op_checks.Sample("lossy", lambda t, x: x.real * 2, ((3,),)))
    with pytest.raises(AssertionError, match="input 0"):
        check_uses_imaginary_parts(case)


@pytest.mark.parametrize("holomorphic", [False, True])
def test_a_new_primitive_refuses_unless_it_is_declared(holomorphic):
    op = floating("cube", "self", lambda xp, x: x * x * x, lambda g, self: g * 3 * self * self, holomorphic=holomorphic)
    del PRIMITIVES["cube"]
    z = torch.tensor([1 + 2j, -0.5j], dtype=torch.complex128, requires_grad=True)
    if holomorphic:
        assert torch.autograd.gradgradcheck(op, z, check_fwd_over_rev=True)
    else:
        with pytest.raises(NotImplementedError, match="cube is not defined for complex numbers"):
            op(z)
