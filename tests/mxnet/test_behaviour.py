"""Observed behaviour of Apache MXNet 1.9.1 (CPU build, NumPy 1.23).

Every test passes on the real library. No test depends on random values.
Cases where MXNet returns a wrong gradient without complaint are left out on
purpose, and so are operations it merely fails to differentiate twice.

The files in data/ were written by MXNet 1.9.1; the tests that read them state
their full contents.
"""

from pathlib import Path

import numpy as np
import pytest

import pullback.mxnet as mx
from pullback.mxnet import autograd, gluon, nd
from pullback.mxnet.gluon import nn

DATA = Path(__file__).resolve().parent / "data"
NO_GRAPH = "not in a computational graph"


def close(actual, expected):
    """Compare shape and values."""
    if isinstance(actual, nd.NDArray):
        actual = actual.asnumpy()
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def leaf(values, grad_req="write"):
    x = nd.array(values)
    x.attach_grad(grad_req)
    return x


def pattern(shape, start=0):
    """Fixed multiples of 1/8 between -5/8 and 5/8."""
    n = int(np.prod(shape))
    return (((np.arange(start, start + n) * 7) % 11 - 5) / 8).reshape(shape)


def dense(weight, bias, **kwargs):
    layer = nn.Dense(len(weight), in_units=len(weight[0]), **kwargs)
    layer.initialize()
    layer.weight.set_data(nd.array(weight))
    layer.bias.set_data(nd.array(bias))
    return layer


def two_losses(net):
    """Two losses of one forward pass through dense([[1, 2]], [0]).

    The weight gradient of the first is [[2, 3]] and of the second [[4, 6]].
    """
    x, label = nd.array([[1, 2], [3, 4]]), nd.array([4.5, 10.5])
    with autograd.record():
        out = net(x)
        return gluon.loss.L2Loss()(out, label), gluon.loss.L1Loss()(out, label)


# ---------------------------------------------------------------- autograd


def test_scopes_set_and_restore_recording_and_training():
    def state():
        return autograd.is_recording(), autograd.is_training()

    assert state() == (False, False)
    with autograd.record():
        assert state() == (True, True)
        with autograd.pause():
            assert state() == (False, False)
        with autograd.pause(train_mode=True):
            assert state() == (False, True)
        with autograd.predict_mode():
            assert state() == (True, False)
        assert state() == (True, True)
    with autograd.record(train_mode=False):
        assert state() == (True, False)
    with autograd.train_mode():
        assert state() == (False, True)
    with pytest.raises(KeyError), autograd.record():
        raise KeyError
    assert state() == (False, False)


def test_attach_grad_gives_zeros_and_a_non_scalar_head_is_summed():
    x = nd.array([[1, 2], [3, 4]])
    assert x.grad is None
    x.attach_grad()
    close(x.grad, [[0, 0], [0, 0]])
    with autograd.record():
        y = 3 * x * x
    y.backward()
    close(x.grad, [[6, 12], [18, 24]])
    assert y.grad is None


def test_mark_variables_fills_the_buffers_it_is_given():
    a, b = nd.array([1, 2]), nd.array([3, 4])
    ga, gb = nd.array([100, 100]), nd.array([100, 100])
    autograd.mark_variables([a, b], [ga, gb], grad_reqs="write")
    with autograd.record():
        y = a * b
    y.backward()
    close(ga, [3, 4])
    close(gb, [1, 2])
    close(a.grad, [3, 4])

    c, gc = nd.array([1, 2]), nd.array([100, 100])
    autograd.mark_variables([c], [gc], grad_reqs="add")
    with autograd.record():
        y = c * c
    y.backward()
    close(gc, [102, 104])


def test_grad_req_write_add_and_null():
    w, a, n = leaf([1, 2], "write"), leaf([3, 4], "add"), leaf([5, 6], "null")
    for _ in range(3):
        with autograd.record():
            y = w * a * n
        y.backward()
    close(w.grad, [15, 24])
    close(a.grad, [15, 36])
    assert n.grad is None
    a.grad[:] = 0
    with autograd.record():
        y = 2 * a
    y.backward()
    close(a.grad, [2, 2])
    close(w.grad, [15, 24])  # not in the last graph, so left as it was


def test_head_gradients_weight_each_output():
    x = leaf([1, 2, 3])
    with autograd.record():
        y = x * x
    y.backward(out_grad=nd.array([1, 0, -2]))
    close(x.grad, [2, 0, -12])
    with autograd.record():
        y, z = x * x, x.sum()
    autograd.backward([y, z], head_grads=[nd.array([1, 10, 100]), nd.array([0.5])])
    close(x.grad, [2.5, 40.5, 600.5])


def test_backward_of_a_list_equals_backward_of_the_sum():
    net = dense([[1, 2]], [0])
    mx.autograd.backward(list(two_losses(net)))
    close(net.weight.grad(), [[6, 9]])
    close(net.bias.grad(), [3])

    other = dense([[1, 2]], [0])
    first, second = two_losses(other)
    with autograd.record():
        total = first + second
    total.backward()
    close(other.weight.grad(), [[6, 9]])
    close(other.bias.grad(), [3])


def test_second_loss_fails_once_the_shared_graph_is_freed():
    net = dense([[1, 2]], [0])
    first, second = two_losses(net)
    first.backward()
    # The wording depends on the shape of the graph, so only the type is fixed.
    with pytest.raises(mx.MXNetError):
        second.backward()
    close(net.weight.grad(), [[2, 3]])


def test_with_retain_graph_the_second_loss_overwrites_the_first():
    net = dense([[1, 2]], [0])
    first, second = two_losses(net)
    first.backward(retain_graph=True)
    close(net.weight.grad(), [[2, 3]])
    second.backward()
    close(net.weight.grad(), [[4, 6]])


def test_setattr_grad_req_add_accumulates_until_zero_grad():
    net = dense([[1, 2]], [0])
    net.collect_params().setattr("grad_req", "add")
    assert (net.weight.grad_req, net.bias.grad_req) == ("add", "add")
    first, second = two_losses(net)
    first.backward(retain_graph=True)
    second.backward()
    close(net.weight.grad(), [[6, 9]])
    two_losses(net)[0].backward()
    close(net.weight.grad(), [[8, 12]])
    net.collect_params().zero_grad()
    close(net.weight.grad(), [[0, 0]])
    close(net.bias.grad(), [0])


def test_not_in_a_graph_error():
    assert mx.MXNetError is mx.base.MXNetError
    assert issubclass(mx.MXNetError, RuntimeError)
    x = leaf([1, 2])
    with pytest.raises(mx.MXNetError, match=NO_GRAPH):
        (x * x).backward()  # never recorded

    with autograd.record():
        y = nd.array([1, 2]) * 2
    with pytest.raises(mx.MXNetError, match=NO_GRAPH):
        y.backward()  # recorded, but no input has a gradient attached

    with autograd.record():
        y = x * x
    y.backward()
    with pytest.raises(mx.MXNetError, match=NO_GRAPH) as caught:
        y.backward()  # already freed
    assert "retain_graph=True" in str(caught.value)


def test_detach_stop_gradient_and_pause_make_constants():
    def paused(x):
        with autograd.pause():
            return x * x

    for square in (lambda x: (x * x).detach(), lambda x: nd.stop_gradient(x * x), paused):
        x = leaf([2, 3])
        with autograd.record():
            y = square(x) * x
        y.backward()
        close(y, [8, 27])
        close(x.grad, [4, 9])


def test_grad_returns_a_list_and_leaves_the_buffers_alone():
    a, b, unused = leaf([1, 2]), leaf([3, 4]), leaf([5])
    with autograd.record():
        y = a * b
    grads = autograd.grad(y, [a, b], head_grads=nd.array([1, 10]), retain_graph=True)
    assert isinstance(grads, list)
    close(grads[0], [3, 40])
    close(grads[1], [1, 20])
    close(a.grad, [0, 0])
    with pytest.raises(mx.MXNetError, match="unreachable"):
        autograd.grad(y, [unused])


def test_grad_with_create_graph_gives_second_derivatives():
    v = np.array([0.5, 2.0])
    x = leaf(v)
    with autograd.record():
        y = nd.exp(nd.sin(x))
        (dy,) = autograd.grad(y, [x], create_graph=True, retain_graph=True)
    dy.backward()
    close(dy, np.cos(v) * np.exp(np.sin(v)))
    close(x.grad, (np.cos(v) ** 2 - np.sin(v)) * np.exp(np.sin(v)))


def test_function_uses_its_own_backward_and_is_single_use():
    class RoundedProduct(autograd.Function):
        def forward(self, a, b):
            assert not autograd.is_recording()
            self.save_for_backward(a, b)
            return nd.round(a * b)

        def backward(self, dy):
            a, b = self.saved_tensors
            return dy * b, dy * a

    a, b, op = leaf([1.2, 2.4]), leaf([2, 3]), RoundedProduct()
    with autograd.record():
        y = 10 * op(a, b)
    y.backward()
    close(y, [20, 70])
    close(a.grad, [20, 30])
    close(b.grad, [12, 24])
    with pytest.raises(AssertionError, match="only be called once"):
        op(a, b)


def test_in_place_is_refused_inside_record_and_allowed_outside():
    x = leaf([1, 2])
    with autograd.record():
        y = x * x
        with pytest.raises(mx.MXNetError):
            y += 1
        with pytest.raises(mx.MXNetError):
            y[0] = 5
        with pytest.raises(mx.MXNetError):
            x *= 2

    w = leaf([1, 2])
    for expected in ([0.5, 1], [0.25, 0.5]):
        with autograd.record():
            y = w * w
        y.backward()
        w -= 0.25 * w.grad
        close(w, expected)


# ----------------------------------------------------------------- NDArray


def test_float32_is_the_default_and_types_are_not_promoted():
    for x in (
        nd.array([1, 2]),
        nd.array(np.arange(2)),
        nd.array(np.ones(2)),
        nd.arange(2),
        nd.zeros(2),
    ):
        assert x.dtype == np.float32
        assert x.context == mx.current_context()
    ints = nd.array([7, -7], dtype="int32")
    assert (ints / 2).dtype == np.int32
    close(ints / 2, [3, -3])
    close(ints.astype("float32") / 2, [3.5, -3.5])
    with pytest.raises(mx.MXNetError):
        (nd.ones(2) + nd.ones(2, dtype="float64")).asnumpy()


def test_scalars_have_shape_one_and_asnumpy_copies():
    x = nd.array([[1, 2], [3, 4]])
    close(x.sum(), [10])
    close(x.mean(), [2.5])
    close(x[1, 0], [3])
    close(x[1][0], [3])
    value = x.max().asscalar()
    assert value == 4 and isinstance(value, np.float32)
    with pytest.raises(ValueError, match="not a scalar"):
        x.asscalar()
    copy = x.asnumpy()
    assert type(copy) is np.ndarray and copy.dtype == np.float32
    copy[0, 0] = 99
    close(x, [[1, 2], [3, 4]])
    assert repr(x) == f"\n[[1. 2.]\n [3. 4.]]\n<NDArray 2x2 @{x.context}>"


def test_reshape_special_codes():
    x = nd.arange(24).reshape((2, 3, 4))
    for code, shape in [
        ((4, 0, 2), (4, 3, 2)),  # 0 keeps one axis
        ((0, -1), (2, 12)),  # -1 is inferred
        ((-2,), (2, 3, 4)),  # -2 keeps all remaining axes
        ((2, -2, 1), (2, 3, 4, 1)),
        ((-3, 0), (6, 4)),  # -3 merges two axes
        ((0, -3), (2, 12)),
        ((-4, 1, 2, -2), (1, 2, 3, 4)),  # -4 splits one axis in two
        ((0, 0, -4, 2, -1), (2, 3, 2, 2)),
    ]:
        close(x.reshape(code), np.arange(24).reshape(shape))
        assert nd.reshape(x, shape=code).shape == shape
    assert x.reshape((-1, 0)).shape == (8, 3)
    assert x.reshape((-1, 0), reverse=True).shape == (6, 4)
    with pytest.raises(mx.MXNetError):
        x.reshape((-1, -1))


def test_comparisons_and_argmax_give_floats():
    x = nd.array([[1, 5, 2], [7, 0, 2]])
    for result, expected in [
        (x > 2, [[0, 1, 0], [1, 0, 0]]),
        (x == 2, [[0, 0, 1], [0, 0, 1]]),
        (x <= nd.array([1, 1, 2]), [[1, 0, 1], [0, 1, 1]]),
        (x.argmax(axis=1), [1, 0]),
        ((x.argmax(axis=1) == nd.array([1, 2])).mean(), [0.5]),
    ]:
        assert result.dtype == np.float32
        close(result, expected)
    assert bool(x.sum() > 16) is True
    with pytest.raises(ValueError):
        bool(x > 2)


def test_dot_joins_the_last_axis_to_the_first():
    m = nd.array([[1, 2], [3, 4]])
    close(nd.dot(nd.array([1, 2]), nd.array([3, 4])), [11])
    close(nd.dot(m, nd.array([1, 2])), [5, 11])
    close(nd.dot(m, m), [[7, 10], [15, 22]])
    close(nd.dot(m, m, transpose_a=True), [[10, 14], [14, 20]])
    close(nd.dot(m, m, transpose_b=True), [[5, 11], [11, 25]])
    a, b = pattern((2, 3, 4)), pattern((4, 2, 3), 1)
    close(nd.dot(nd.array(a), nd.array(b)), np.tensordot(a, b, axes=1))
    with pytest.raises(mx.MXNetError):
        nd.dot(nd.ones((2, 3)), nd.ones((2, 3))).asnumpy()


# ------------------------------------------------------------ Gluon blocks


def test_shapes_are_deferred_until_the_first_forward():
    layer = nn.Dense(2)
    with pytest.raises(RuntimeError, match="has not been initialized"):
        layer(nd.ones((1, 6)))
    layer.initialize(mx.init.Constant(0.5))
    assert layer.weight.shape == (2, 0)
    with pytest.raises(gluon.parameter.DeferredInitializationError):
        layer.weight.data()
    close(layer(nd.ones((1, 3, 2))), [[3, 3]])  # Dense flattens its input
    assert layer.weight.shape == (2, 6)
    close(layer.bias.data(), [0, 0])  # the bias keeps its own initializer
    with pytest.raises(mx.MXNetError):
        layer(nd.ones((1, 5))).asnumpy()

    with pytest.warns(UserWarning, match="already initialized"):
        layer.initialize(mx.init.One())
    close(layer.weight.data(), np.full((2, 6), 0.5))
    layer.initialize(mx.init.One(), force_reinit=True)
    close(layer.weight.data(), np.ones((2, 6)))


def test_parameter_names_come_from_prefixes_and_counters():
    net = nn.Sequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(2, 3), nn.BatchNorm(), nn.Dense(4), nn.Dense(1, use_bias=False))
    assert list(net.collect_params().keys()) == [
        "net_conv0_weight",
        "net_conv0_bias",
        "net_batchnorm0_gamma",
        "net_batchnorm0_beta",
        "net_batchnorm0_running_mean",
        "net_batchnorm0_running_var",
        "net_dense0_weight",
        "net_dense0_bias",
        "net_dense1_weight",
    ]
    assert list(net.collect_params(".*bias").keys()) == ["net_conv0_bias", "net_dense0_bias"]
    assert list(net.params.keys()) == []
    assert len(net) == 4 and net[2].name == "net_dense0"
    assert net.collect_params()["net_dense0_weight"] is net[2].weight
    assert net[1].running_mean.grad_req == "null"


def test_block_registers_children_and_its_own_parameters():
    class Residual(gluon.Block):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with self.name_scope():
                self.gain = self.params.get("gain", shape=(1,), init=mx.init.Constant(2))
                self.inner = nn.Dense(2, in_units=2, activation="relu")

        def forward(self, x):
            return x + self.gain.data() * self.inner(x)

    net = Residual(prefix="res_")
    net.initialize()
    net.inner.weight.set_data(nd.array([[1, 1], [1, -1]]))
    assert list(net.collect_params().keys()) == ["res_gain", "res_dense0_weight", "res_dense0_bias"]
    with autograd.record():
        y = net(nd.array([[1, 2]]))
    y.backward()
    close(y, [[7, 2]])
    close(net.gain.grad(), [3])
    close(net.inner.weight.grad(), [[2, 4], [0, 0]])


def test_hybrid_forward_receives_parameters_and_survives_hybridize():
    class Gate(gluon.HybridBlock):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with self.name_scope():
                self.scale = self.params.get("scale", shape=(1, 2))

        def hybrid_forward(self, F, x, scale):
            return F.relu(F.broadcast_mul(x, scale))

    for hybridize in (False, True):
        net = nn.HybridSequential()
        net.add(Gate(), nn.Dense(1))
        net.initialize(mx.init.Constant(3))
        net[0].scale.set_data(nd.array([[2, -1]]))
        if hybridize:
            net.hybridize()
        with autograd.record():
            y = net(nd.array([[1, 2], [3, -4]]))
        y.backward()
        close(y, [[6], [30]])
        close(net[0].scale.grad(), [[12, -12]])
        close(net[1].weight.grad(), [[8, 4]])


def test_conv2d_values_and_gradients():
    conv = nn.Conv2D(channels=1, kernel_size=2, strides=2, padding=1)
    conv.initialize()
    x = leaf(np.arange(1, 10).reshape(1, 1, 3, 3))
    conv(x)
    conv.weight.set_data(nd.array([[[[1, 2], [3, 4]]]]))
    conv.bias.set_data(nd.array([0.5]))
    with autograd.record():
        y = conv(x)
    y.backward()
    close(y, [[[[4.5, 18.5], [36.5, 77.5]]]])
    close(conv.weight.grad(), [[[[5, 10], [10, 20]]]])
    close(conv.bias.grad(), [4])
    close(x.grad, [[[[4, 3, 4], [2, 1, 2], [4, 3, 4]]]])


def test_conv2d_transpose_values_and_gradients():
    up = nn.Conv2DTranspose(channels=2, kernel_size=2, strides=2, in_channels=1)
    up.initialize()
    assert up.weight.shape == (1, 2, 2, 2)  # input channels come first
    up.weight.set_data(nd.arange(8).reshape((1, 2, 2, 2)))
    up.bias.set_data(nd.array([0, 100]))
    x = leaf([[[[1, 2]]]])
    with autograd.record():
        y = up(x)
    y.backward()
    close(y, [[[[0, 1, 0, 2], [2, 3, 4, 6]], [[104, 105, 108, 110], [106, 107, 112, 114]]]])
    close(x.grad, [[[[28, 28]]]])
    close(up.weight.grad(), np.full((1, 2, 2, 2), 3))
    close(up.bias.grad(), [8, 8])


def test_batchnorm_tracks_the_biased_variance_with_momentum_on_the_old_value():
    norm = nn.BatchNorm(in_channels=1)
    norm.initialize()
    v = np.array([[1.0], [2.0], [3.0], [6.0]])  # mean 3, biased variance 3.5
    x = leaf(v)
    close(norm(x), v / np.sqrt(1 + 1e-5))
    close(norm.running_mean.data(), [0])
    with autograd.record():
        y = norm(x)
    y.backward(nd.array([[1], [0], [0], [0]]))
    close(y, (v - 3) / np.sqrt(3.5 + 1e-5))
    close(x.grad, [[0.248171], [-0.20999], [-0.13363], [0.09545]])
    close(norm.gamma.grad(), [-2 / np.sqrt(3.5)])
    close(norm.beta.grad(), [1])
    close(norm.running_mean.data(), [0.3])
    close(norm.running_var.data(), [1.25])
    close(norm(x), (v - 0.3) / np.sqrt(1.25 + 1e-5))


def test_dropout_follows_the_training_flag_not_the_recording_flag():
    drop, x = nn.Dropout(0.75), leaf(np.ones(400))
    close(drop(x), np.ones(400))
    with autograd.record(train_mode=False):
        close(drop(x), np.ones(400))
    # Which entries survive is random; the two possible values are not.
    with autograd.train_mode():
        assert set(drop(x).asnumpy().tolist()) == {0, 4}
    with autograd.record():
        y = drop(x)
    y.backward()
    assert set(y.asnumpy().tolist()) == {0, 4}
    close(x.grad, y.asnumpy())


def test_pooling_and_flatten():
    x = leaf([[[[1, 2, 3], [4, 9, 6], [7, 8, 5]]]])
    close(nn.MaxPool2D()(x), [[[[9]]]])
    close(nn.MaxPool2D(2, ceil_mode=True)(x), [[[[9, 6], [8, 5]]]])
    close(nn.AvgPool2D(2, strides=1)(x), [[[[4, 5], [7, 7]]]])
    close(nn.AvgPool2D(2, padding=1)(x), [[[[0.25, 1.25], [2.75, 7]]]])
    close(nn.GlobalAvgPool2D()(x), [[[[5]]]])
    with autograd.record():
        y = nn.Flatten()(nn.MaxPool2D(2, strides=1)(x))
    y.backward()
    close(y, [[9, 9, 9, 9]])
    close(x.grad, [[[[0, 0, 0], [0, 4, 0], [0, 0, 0]]]])
    assert nd.ones((2, 3, 4)).flatten().shape == (2, 12)


def test_embedding_takes_float_indices_and_leaky_relu_scales_negatives():
    net = nn.Sequential()
    net.add(nn.Embedding(3, 2), nn.LeakyReLU(0.1))
    net.initialize()
    net[0].weight.set_data(nd.array([[1, -2], [3, 4], [-5, 6]]))
    with autograd.record():
        y = net(nd.array([[2, 0, 2]]))
    y.backward()
    close(y, [[[-0.5, 6], [1, -0.2], [-0.5, 6]]])
    close(net[0].weight.grad(), [[1, 0.1], [0, 0], [0.2, 2]])


# ---------------------------------------------------- losses and training


def test_regression_losses_give_one_mean_per_sample():
    pred, label = nd.array([[1, 2], [3, 5]]), nd.array([[0.5, 0], [3, 1]])
    close(gluon.loss.L2Loss()(pred, label), [1.0625, 4])  # half the mean square
    close(gluon.loss.L2Loss(weight=2)(pred, label), [2.125, 8])
    close(gluon.loss.L1Loss()(pred, label), [1.25, 2])
    close(gluon.loss.HuberLoss()(pred, label), [0.8125, 1.75])
    close(gluon.loss.L1Loss()(pred, label, nd.array([[2], [0]])), [2.5, 0])
    # The label is reshaped to match the prediction, not broadcast against it.
    close(gluon.loss.L2Loss()(nd.array([[1], [2]]), nd.array([0, 4])), [0.5, 2])


def test_classification_losses_give_one_value_per_sample():
    p = np.array([[0.2, 0.3, 0.5], [0.1, 0.8, 0.1]])
    logits = leaf(np.log(p) + 7)
    with autograd.record():
        loss = gluon.loss.SoftmaxCrossEntropyLoss()(logits, nd.array([2, 0]))
    loss.backward()
    close(loss, -np.log([0.5, 0.1]))
    close(logits.grad, [[0.2, 0.3, -0.5], [-0.9, 0.8, 0.1]])
    soft = gluon.loss.SoftmaxCELoss(sparse_label=False)
    close(soft(logits, nd.array(p)), -(p * np.log(p)).sum(axis=1))

    q, label = np.array([[0.8], [0.4]]), nd.array([1, 0])
    close(
        gluon.loss.SigmoidBinaryCrossEntropyLoss()(nd.array(np.log(q / (1 - q))), label),
        -np.log([0.8, 0.6]),
    )
    close(gluon.loss.SigmoidBCELoss(from_sigmoid=True)(nd.array(q), label), -np.log([0.8, 0.6]))
    close(gluon.loss.HingeLoss()(nd.array([[0.25], [-3]]), nd.array([1, -1])), [0.75, 0])


def test_sgd_divides_by_batch_size_and_keeps_the_rate_inside_the_momentum():
    # m = momentum * m - lr * (grad / batch_size + wd * w);  w += m
    net = dense([[1, 2]], [1])
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.5})

    def step():
        with autograd.record():
            y = net(nd.array([[1, 2], [3, 4]]))
        y.backward()
        trainer.step(2)

    step()
    close(net.weight.grad(), [[4, 6]])  # neither rescaled nor cleared
    close(net.weight.data(), [[0.75, 1.6]])
    close(net.bias.data(), [0.85])  # the bias decays too
    step()
    close(net.weight.data(), [[0.2875, 0.86]])
    trainer.set_learning_rate(0)
    assert trainer.learning_rate == 0
    step()
    close(net.weight.data(), [[-0.12875, 0.194]])  # still moving


def test_adam_adds_epsilon_before_the_bias_correction():
    net = dense([[1, -2]], [0])
    lr, eps, wd = 0.1, 0.01, 0.1
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": lr, "epsilon": eps, "wd": wd})
    w, m, v = np.array([[1.0, -2.0]]), 0, 0
    for t, row in enumerate([[1, 2], [-3, 1], [0.5, 4]], start=1):
        with autograd.record():
            y = net(nd.array([row]))
        y.backward()
        trainer.step(4)
        g = np.array([row]) / 4 + wd * w
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        w = w - lr * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + eps)
        close(net.weight.data(), w)
    close(net.weight.data(), [[0.976297, -2.145554]])


def test_step_raises_on_a_stale_gradient_unless_told_to_skip_it():
    used, idle = dense([[1]], [0]), dense([[1]], [0])
    params = used.collect_params()
    params.update(idle.collect_params())
    trainer = gluon.Trainer(params, "sgd", {"learning_rate": 0.1, "wd": 1.0})
    with autograd.record():
        y = used(nd.array([[2]]))
    y.backward()
    trainer.step(1, ignore_stale_grad=True)
    close(used.weight.data(), [[0.7]])
    close(idle.weight.data(), [[1]])  # skipped, weight decay included
    # The UserWarning is raised as an exception, not issued as a warning.
    with pytest.raises(UserWarning, match="has not been updated by backward"):
        trainer.step(1)
    close(used.weight.data(), [[0.7]])


def test_array_dataset_and_data_loader():
    features = np.arange(10, dtype="float32").reshape(5, 2)
    dataset = gluon.data.ArrayDataset(nd.array(features), np.arange(5, dtype="int32"))
    assert len(dataset) == 5
    close(dataset[3][0], [6, 7])
    assert dataset[3][1] == 3

    loader = gluon.data.DataLoader(dataset, batch_size=2)
    assert len(loader) == 3
    batches = list(loader)
    close(batches[1][0], [[4, 5], [6, 7]])
    assert [y.asnumpy().tolist() for _, y in batches] == [[0, 1], [2, 3], [4]]
    assert batches[0][1].dtype == np.int32

    assert len(list(gluon.data.DataLoader(dataset, batch_size=2, last_batch="discard"))) == 2
    ((x, y),) = list(gluon.data.DataLoader(dataset, batch_size=5, shuffle=True))
    assert sorted(y.asnumpy().tolist()) == [0, 1, 2, 3, 4]
    close(x, features[y.asnumpy()])


# ------------------------------------------------------------------- files


def make_mlp():
    net = nn.Sequential()
    net.add(nn.Dense(4, activation="tanh"), nn.Dense(2))
    return net


class SmallConvNet(gluon.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.body = nn.HybridSequential()
            self.body.add(nn.Conv2D(3, 3, padding=1), nn.BatchNorm(), nn.LeakyReLU(0.2), nn.MaxPool2D())
            self.head = nn.Dense(2)

    def hybrid_forward(self, F, x):
        return self.head(self.body(x))


MLP_FILE = {
    "0.weight": pattern((4, 3), 0),
    "0.bias": pattern((4,), 1),
    "1.weight": pattern((2, 4), 2),
    "1.bias": pattern((2,), 3),
}
CONVNET_FILE = {
    "body.0.weight": pattern((3, 2, 3, 3), 0),
    "body.0.bias": pattern((3,), 1),
    "body.1.gamma": pattern((3,), 2) + 1,
    "body.1.beta": pattern((3,), 3),
    "body.1.running_mean": pattern((3,), 4),
    "body.1.running_var": pattern((3,), 5) + 1,
    "head.weight": pattern((2, 12), 6),
    "head.bias": pattern((2,), 7),
}
DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"]


def test_save_and_load_parameters_use_structural_names(tmp_path):
    path = str(tmp_path / "net.params")
    net = nn.Sequential()
    net.add(dense([[1, 2], [3, 4]], [0, 1]), nn.Activation("relu"), dense([[1, -1]], [0.5]))
    net.save_parameters(path)
    assert sorted(nd.load(path)) == ["0.bias", "0.weight", "2.bias", "2.weight"]

    def fresh(*tail):
        other = nn.Sequential()
        other.add(nn.Dense(2), nn.Activation("relu"), *tail)
        return other

    same = fresh(nn.Dense(1))
    same.load_parameters(path)  # no initialize() needed
    close(same(nd.array([[1, 1]])), [[-4.5]])
    with pytest.raises(AssertionError, match="shape"):
        fresh(nn.Dense(3)).load_parameters(path)
    with pytest.raises(AssertionError, match="missing"):
        fresh(nn.Dense(1), nn.Dense(1)).load_parameters(path)
    with pytest.raises(ValueError, match="ignore_extra"):
        fresh().load_parameters(path)
    shorter = fresh()
    shorter.load_parameters(path, ignore_extra=True)
    close(shorter(nd.array([[1, 1]])), [[3, 8]])


@pytest.mark.host  # a file names the context
def test_nd_save_and_load(tmp_path):
    path = tmp_path / "arrays"
    nd.save(str(path), nd.array([1, 2]))
    loaded = nd.load(str(path))
    assert isinstance(loaded, list) and len(loaded) == 1
    close(loaded[0], [1, 2])

    nd.save(str(path), [nd.array([[1.5, -2]]), nd.arange(3)])
    assert path.read_bytes() == (DATA / "list.params").read_bytes()
    nd.save(str(path), {t: nd.array([[1, 2, 3], [4, 5, 100]], dtype=t) for t in DTYPES})
    assert path.read_bytes() == (DATA / "dtypes.params").read_bytes()

    path.write_bytes(b"this is not an array file at all")
    with pytest.raises(mx.MXNetError, match="Invalid NDArray file format"):
        nd.load(str(path))


def test_arrays_written_by_mxnet_load():
    first, second = nd.load(str(DATA / "list.params"))
    close(first, [[1.5, -2]])
    close(second, [0, 1, 2])
    arrays = nd.load(str(DATA / "dtypes.params"))
    assert list(arrays) == DTYPES
    for name, array in arrays.items():
        assert array.dtype == np.dtype(name)
        close(array, [[1, 2, 3], [4, 5, 100]])


def test_networks_written_by_mxnet_load_and_predict():
    for name, contents in [("mlp.params", MLP_FILE), ("convnet.params", CONVNET_FILE)]:
        stored = nd.load(str(DATA / name))
        assert sorted(stored) == sorted(contents)
        for key, value in contents.items():
            close(stored[key], value)

    mlp = make_mlp()
    mlp.load_parameters(str(DATA / "mlp.params"))
    close(mlp(nd.array([[1, 2, 3], [-1, 0, 0.5]])), [[0.777037, -0.320126], [0.150218, 0.313565]])
    convnet = SmallConvNet()
    convnet.load_parameters(str(DATA / "convnet.params"), ctx=mx.current_context())
    close(convnet(nd.array(pattern((2, 2, 4, 4), 8))), [[-0.36058, -0.649191], [0.046077, -1.090104]])
