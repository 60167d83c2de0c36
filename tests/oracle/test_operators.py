"""The tables of tests/ops hold for PyTorch too, and random keys, equations and dtypes give its results."""

import itertools
import random

import numpy as np
import pytest
from ops import calls

import pullback

pytestmark = pytest.mark.oracle


@pytest.mark.parametrize(
    ("check", "call"),
    [
        *[(calls.check_dtype, call) for call in calls.DTYPES],
        *[(calls.check_value, call) for call in calls.VALUES],
        *[(calls.check_error, call) for call in calls.BAD_CALLS if call not in calls.UNSAFE_IN_PYTORCH],
    ],
)
def test_pytorch_follows_the_table(check, call):
    import torch

    check(torch, call)


def outcome(action, *args):
    try:
        return [(str(each.dtype), tuple(each.shape), each.tolist()) for each in action(*args)]
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        return next(kind for kind in (IndexError, RuntimeError, TypeError, ValueError) if isinstance(error, kind))


def assert_same(action, *args):
    import torch

    assert outcome(action, pullback, *args) == outcome(action, torch, *args), args


def random_key(rng):
    def bound():
        return rng.choice([None, rng.randint(-4, 4)])

    def array(kind):
        shape = rng.choice([(), (1,), (2,), (3,), (2, 1), (3, 3)])
        return np.array([rng.randint(-2, 1) for _ in range(int(np.prod(shape)))]).reshape(shape).astype(kind)

    makers = [
        lambda: rng.randint(-3, 3),
        lambda: slice(bound(), bound(), rng.choice([None, 1, 2])),
        lambda: slice(None),
        lambda: None,
        lambda: rng.choice([True, [1, 0], [[0], [1]]]),
        lambda: array("int64"),
        lambda: array("bool"),
    ]
    key = [rng.choice(makers)() for _ in range(rng.randint(0, 4))]
    if rng.random() < 0.3:
        key.insert(rng.randint(0, len(key)), ...)
    return key


def read(t, key):
    x = t.arange(54.0).view(3, 3, 2, 3).requires_grad_()
    part = x[tuple(t.tensor(item) if isinstance(item, np.ndarray) else item for item in key)]
    return part, *t.autograd.grad((part * t.arange(part.numel()).view(part.shape)).sum(), x)


def write(t, key):
    x = t.arange(54.0).view(3, 3, 2, 3)
    key = tuple(t.tensor(item) if isinstance(item, np.ndarray) else item for item in key)
    x[key] = -x[key]
    return (x,)


@pytest.mark.parametrize("action", [read, write])
def test_random_keys(action):
    rng = random.Random(0)
    for _ in range(3000):
        assert_same(action, random_key(rng))


def contract(t, equation, shapes):
    operands = [(t.arange(float(np.prod(shape))).view(shape) % 3).double().requires_grad_() for shape in shapes]
    result = t.einsum(equation, *operands)
    return result, *t.autograd.grad(result.square().sum(), operands)


def test_random_equations():
    rng = random.Random(0)
    for _ in range(1000):
        sizes = {label: rng.choice([1, 2, 3]) for label in "abcD"}
        terms = [rng.choices("abcD", k=rng.randint(0, 3)) for _ in range(rng.randint(1, 4))]
        shapes = [[sizes[label] if rng.random() < 0.9 else 1 for label in term] for term in terms]
        for term, shape in zip(terms, shapes):
            if rng.random() < 0.3:
                term.insert(0, "...")
                shape[:0] = [2, 3][rng.randint(0, 2) :]
        output = "->" + rng.choice(["", "..."]) + "".join(rng.sample("abcD", rng.randint(0, 2)))
        assert_same(contract, ",".join(map("".join, terms)) + rng.choice(["", output]), shapes)


def combine(t, name, *kinds):
    operands = [kind if rank is None else t.full((2,) * rank, 1, dtype=getattr(t, kind)) for kind, rank in kinds]
    return (getattr(t, name)(*operands),)


@pytest.mark.parametrize("name", ["add", "mul", "div", "eq", "xlogy", "copysign"])
def test_promotion_of_every_pair(name):
    dtypes = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    tensors = list(itertools.product(dtypes, (0, 1)))
    for pair in itertools.product(tensors, [*tensors, (True, None), (1, None), (1.0, None)]):
        assert_same(combine, name, *pair)
