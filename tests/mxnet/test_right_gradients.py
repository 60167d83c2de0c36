"""Where MXNet 1.9.1 gives a wrong gradient without complaint, this gives the right one or an error."""

import numpy as np
import pytest
from lines import assert_names, here
from numpy.testing import assert_allclose

from pullback.mxnet import MXNetError, autograd, gluon, nd
from pullback.mxnet.gluon import nn

NO_GRAPH = "not in a computational graph"


class Product(autograd.Function):
    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a * b

    def backward(self, dy):
        a, b = self.saved_tensors
        return dy * b, dy * a


class Exponential(autograd.Function):
    def forward(self, x):
        self.result = x.exp()
        return self.result

    def backward(self, dy):
        return dy * self.result


def derivatives(function, x):
    with autograd.record():
        (first,) = autograd.grad(function(x), x, create_graph=True)
    first.backward()
    return first, x.grad


def test_function_accumulates_under_add(leaf):
    a, b = leaf([1, 2], "add"), leaf([3, 4], "add")
    for _ in range(2):
        with autograd.record():
            y = Product()(a, b)
        y.backward()
    assert_allclose([a.grad, b.grad], [[6, 8], [2, 4]])


def test_function_after_a_constant_first_input(leaf):
    b = leaf([3, 4])
    with autograd.record():
        y = Product()(nd.array([1, 2]), b)
    y.backward()
    assert_allclose(b.grad, [1, 2])


@pytest.mark.parametrize("multiply", [nd.multiply, lambda a, b: Product()(a, b)])
def test_changed_input_is_used_with_its_old_value(leaf, multiply):
    w, x = leaf([1, 1]), nd.array([2, 3])
    with autograd.record():
        y = multiply(w, x)
    x[:] = 100
    y.backward()
    assert_allclose(w.grad, [2, 3])


def test_array_kept_as_an_attribute_of_a_function_keeps_its_old_value(leaf):
    x = leaf([0, 1])
    with autograd.record():
        y = Exponential()(x)
    y[:] = 7
    y.backward()
    assert_allclose(x.grad, np.exp([0, 1]), 1e-6)


def test_array_given_to_the_constructor_of_a_function_keeps_its_old_value(leaf):
    class Scale(autograd.Function):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, x):
            return x * self.factor

        def backward(self, dy):
            return dy * self.factor

    x, factor = leaf([1, 1]), nd.array([2, 3])
    with autograd.record():
        y = Scale(factor)(x)
    factor[:] = 0
    y.backward()
    assert_allclose(x.grad, [2, 3])


def test_changed_weight_is_refused(leaf):
    w = leaf([2, 3])
    with autograd.record():
        y, used = w * w, here()
    w -= 1
    with pytest.raises(MXNetError, match="allow_stale_weights") as error:
        y.backward()
    assert_names(error, used, used + 1)
    assert_allclose(w.grad, [0, 0])
    with autograd.allow_stale_weights():
        y.backward()
    assert_allclose(w.grad, [4, 6])


@pytest.mark.parametrize("trains", [True, False])
def test_batch_norm_is_differentiated_in_the_mode_it_ran_in(leaf, trains):
    norm, x = nn.BatchNorm(), leaf([[1], [2], [6]])
    norm.initialize()
    with autograd.record(train_mode=trains):
        y = norm(x)
    y.backward(train_mode=not trains)
    assert_allclose(x.grad, np.full((3, 1), 0 if trains else 1), atol=1e-5)  # normalized values have a fixed sum


def test_repeated_head_counts_twice(leaf):
    x = leaf([1, 2])
    with autograd.record():
        y = x * x
    autograd.backward([y, y])
    assert_allclose(x.grad, [4, 8])


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 1), (2, 2)])
def test_head_gradient_of_the_wrong_shape_is_refused(leaf, shape):
    x = leaf([1, 2])
    with autograd.record():
        y = x * x
    with pytest.raises(MXNetError, match="head gradient"):
        y.backward(nd.ones(shape))
    y.backward()
    assert_allclose(x.grad, [2, 4])


def test_freed_intermediate_in_a_new_record_is_refused(leaf):
    x = leaf([1, 2])
    with autograd.record():
        square, made = x * x, here()
        first = square * 2
    first.backward()
    with autograd.record():
        second = square * x
    with pytest.raises(MXNetError, match=NO_GRAPH) as error:
        second.backward()
    assert_names(error, made, made + 2, made + 6)
    assert "detach()" in str(error.value)
    assert_allclose(x.grad, [4, 8])


def test_freed_intermediate_that_saved_nothing_gives_the_right_gradient(leaf):
    x = leaf([1, 2])
    with autograd.record():
        shifted = x + 1
    shifted.backward()
    with pytest.raises(MXNetError, match=NO_GRAPH):
        shifted.backward()
    with autograd.record():
        y = shifted * x
    y.backward()
    assert_allclose(x.grad, [3, 5])


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (lambda x: x * x * x, [0.75, 12], [3, 12]),
        (lambda x: x.sum() ** 2, [5, 5], [4, 4]),
        (lambda x: nd.dot(x, x), [1, 4], [2, 2]),
        (lambda x: nd.square(nd.clip(x, -1, 1)), [1, 0], [2, 0]),
        (lambda x: Product()(x, x), [1, 4], [2, 2]),
        (lambda x: Exponential()(x), np.exp([0.5, 2]), np.exp([0.5, 2])),
        (nd.sum, [1, 1], [0, 0]),
    ],
)
def test_second_derivatives(leaf, function, first, second):
    x = leaf([0.5, 2])
    x.grad[:] = 99
    assert_allclose(derivatives(function, x), [first, second], 1e-6)


def test_second_derivative_through_numpy_in_a_function_is_refused(leaf):
    class Square(autograd.Function):
        def forward(self, x):
            self.values = x.asnumpy()
            return x * x

        def backward(self, dy):
            return dy * nd.array(2 * self.values)

    with pytest.raises(MXNetError, match="Square cannot be differentiated twice"):
        derivatives(lambda x: Square()(x), leaf([1, 2]))


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (nd.prod, [0, 2, 3], [6, 0, 0]),
        (nd.prod, [0, 0, 3], [0, 0, 0]),
        (nd.norm, [0, 0], [0, 0]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: x ** nd.zeros(2), [0, 2], [0, 0]),
        (lambda x: nd.where(x > 0, x.sqrt(), x), [-1, 4], [1, 0.25]),
        (lambda x: gluon.loss.SigmoidBCELoss()(x, nd.array([1, 0])), [0, 0], [-0.5, 0.5]),
        (lambda x: gluon.loss.SoftmaxCELoss()(x, nd.array([0])), [[0, 0, -np.inf]], [[-0.5, 0.5, 0]]),
    ],
)
def test_singular_points(leaf, function, values, expected):
    x = leaf(values)
    with autograd.record():
        y = function(x)
    y.backward()
    assert np.isfinite(y).all()
    assert_allclose(x.grad, expected)


@pytest.mark.parametrize("index", [-1, 3, 1e9])
def test_embedding_index_out_of_range_is_refused(index):
    layer = nn.Embedding(3, 2)
    layer.initialize()
    with pytest.raises(MXNetError, match=r"\[0, 3\)"):
        layer(nd.array([0, index]))


def test_unrecorded_head_names_the_line_outside_record(leaf):
    x = leaf([1, 2])
    y, made = x * x, here()
    with pytest.raises(MXNetError, match=rf"(?s){NO_GRAPH}.*outside record\(\)") as error:
        y.backward()
    assert_names(error, made, made + 2)
