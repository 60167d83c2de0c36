"""Expressions whose values and gradients were recorded from MXNet. See __main__.py."""

import numpy as np

UNARY = """abs sign ceil floor trunc fix round rint square reciprocal negative exp expm1 sin cos tan arctan sinh cosh
    tanh arcsinh erf relu sigmoid softsign cbrt rcbrt degrees radians logical_not zeros_like ones_like identity
    stop_gradient hard_sigmoid flatten"""
UNARY_ON_FRACTIONS = "sqrt rsqrt log log2 log10 log1p arcsin arccos arctanh erfinv gamma gammaln"
BINARY = """add subtract multiply divide maximum minimum equal not_equal greater greater_equal lesser lesser_equal
    logical_and logical_or logical_xor broadcast_hypot"""
REDUCTIONS = "sum mean max min prod nansum nanprod"

# An input is detached where MXNet has no gradient, or a wrong one (SELU, and padded pooling with ceil_mode).
EXPRESSIONS = [
    *(f"nd.{name}(a)" for name in UNARY.split()),
    *(f"nd.{name}(p)" for name in UNARY_ON_FRACTIONS.split()),
    *(f"nd.{name}(a, v.reshape(1, 4))" for name in BINARY.split()),
    *(f"t.{name}({how})" for name in REDUCTIONS.split() for how in ("", "(0, 2), True", "axis=1, exclude=True")),
    *"""
    nd.arccosh(p + 1); nd.round(halves); nd.rint(halves); nd.gamma(p - 1); nd.smooth_l1(a, scalar=1.5); a + v; 2 - a
    2 / a; a % 0.7; a % -p; 3 % p; p ** a; 2 ** a; a ** 2; -a; abs(a); a > 0; 0.5 >= a; a * np.float32(2)
    nd.maximum(a, 0.2); nd.minimum(0.2, a); nd.maximum(halves, 0.5); nd.maximum(halves, 0.5 + 0 * halves)
    halves.clip(-0.5, 1.5); nd.clip(a, a_min=-1, a_max=0.5); nd.add_n(a, p, a); nd.elemwise_mul(a, p)
    nd.where(a > 0, a, p); nd.where(rows > 1, a, p); a.astype('float64'); (a * 3).astype('int32'); a.copy(); k * 0.5
    k + 1.5; k / 2; 20 / k; k % 3; k % 0; k > 6.5; k.sum(); k.mean(); k.argmax(0); k * k; k.max(); -k; a.norm()
    a.norm(axis=1, ord=1); t.norm(axis=-1, keepdims=True); nd.moments(t, axes=(0, 2)); nd.cumsum(a, axis=1)
    v.mean(axis=0, exclude=True); a.argmax(1); a.argmin(axis=0, keepdims=True); nd.cumsum(a)
    a.argsort(axis=0, is_ascend=False); a.topk(k=2); a.topk(k=2, ret_typ='value'); a.topk(axis=0, k=2, ret_typ='mask')
    a.topk(k=3, ret_typ='both', is_ascend=True); a.detach().sort(); a.detach().sort(is_ascend=False, axis=0)
    a.softmax(); t.softmax(axis=1, temperature=2.0); a.log_softmax(axis=0); nd.softmin(a); nd.SoftmaxActivation(a)
    nd.softmax(a, (rows + 1).astype('int32'), use_length=True); nd.softmax_cross_entropy(a, rows); nd.dot(a, v)
    nd.dot(v, v); nd.dot(a, p, transpose_b=True); nd.dot(a, p, True); nd.dot(t, a.T); nd.dot(t, t, True)
    nd.dot(t, t, transpose_b=True); nd.batch_dot(t, t, transpose_a=True); nd.linalg.gemm2(t, t, False, True, 0.5)
    nd.linalg.gemm(a, p, s, False, True, 2, 3); nd.linalg.syrk(a, alpha=2); nd.linalg.det(s); nd.linalg.inverse(s)
    nd.linalg.potrf(nd.dot(a, a.T) + nd.eye(3)); nd.linalg.sumlogdiag(s.abs()); nd.linalg.extractdiag(s, 1)
    nd.linalg.makediag(v); nd.linalg.slogdet(s.detach()); t.reshape(-1); t.reshape(0, -3); t.reshape((-4, 1, -1, -2))
    t.reshape((-1, 0), reverse=True); v.flatten(); t.reshape(shape=(-3, -2)); nd.reshape_like(a, a.T); t.T
    t.transpose((1, 0, 2)); nd.transpose(t, axes=(2, 0, 1)); t.swapaxes(0, 2); nd.moveaxis(t, 0, 2); a.expand_dims(-1)
    a.expand_dims(0).squeeze(); v.sum().squeeze(); t.flip(1); nd.reverse(t, axis=(0, 2)); nd.concat(a, p)
    nd.concat(a, p, dim=0); nd.stack(a, p, axis=1); a.split(2); nd.split(t, axis=1, num_outputs=3, squeeze_axis=True)
    nd.split(a, 1); a.tile((2, 1, 2)); a.tile(2); a.repeat(2); a.repeat(2, axis=0); v.reshape(1, 4).broadcast_to((3, 4))
    nd.broadcast_to(v.reshape(1, 4), shape=(2, 0)); v.reshape(1, 4, 1).broadcast_axes(axis=(0, 2), size=(2, 3))
    nd.broadcast_like(v.reshape(1, 4), a); nd.diag(v, 1); nd.diag(a); nd.pad(x, 'constant', (0, 0, 0, 0, 1, 2, 0, 1), 3)
    nd.pad(x, 'edge', (0, 0, 0, 0, 1, 2, 2, 1)); nd.pad(x, 'reflect', (0, 0, 0, 0, 1, 2, 2, 1)); nd.depth_to_space(x, 2)
    nd.space_to_depth(x[:, :, :4], 2); t.shape_array(); t.size_array(); t.slice((0, 1), (1, None))
    nd.slice(a, (None, 3), (None, 0), (2, -1)); t.slice_axis(-1, 1, None); nd.slice_like(a, s); a.take(rows)
    a.take(rows * 4 - 1, axis=1); a.take(rows * 4 - 1, 1, 'wrap'); a.pick(rows); a.pick(rows * 4 - 1, keepdims=True)
    nd.one_hot(rows - 1, 3); nd.pick(a.T, rows, axis=0); rows.one_hot(4, on_value=5, off_value=-1, dtype='int32')
    nd.gather_nd(t, nd.array([[0, 1], [2, 0]])); nd.scatter_nd(v[:2], nd.array([[0, 1], [2, 0]]), (2, 3)); t[1]
    t[-1, 2]; t[:, 1]; t[..., ::2]; t[:, ::-1]; t[None, 1, :, 2]; a[rows]; a[[2, 0]]; a[rows, rows]; t[0, :, [1, 2]]
    a[1:]; a[np.array([1, 1]), 1:3]; v[2]; list(a); nd.SequenceMask(t, nd.array([1, 2]), True, -1, 1)
    nd.SequenceMask(t, nd.array([1, 2, 1]), True); nd.SequenceLast(t, nd.array([1, 3]), True, 1)
    nd.SequenceLast(t.detach()); a.detach().argmax_channel(); nd.SequenceReverse(t, nd.array([1, 2, 1]), True)
    nd.FullyConnected(t, p, rows, 3, flatten=False); nd.FullyConnected(a, p, no_bias=True, num_hidden=3)
    nd.Activation(a, 'softrelu'); nd.LeakyReLU(a); nd.LeakyReLU(a, act_type='elu', slope=0.5)
    nd.Embedding(rows, a, 3, 4); nd.UpSampling(x, scale=2, sample_type='nearest'); nd.L2Normalization(t)
    nd.L2Normalization(x, mode='channel'); nd.LRN(x, alpha=0.5, nsize=3); nd.Pooling(x, (2, 2), 'sum', stride=(2, 1))
    nd.Pooling(x, (3, 2), pad=(1, 1)); nd.BatchNorm(x, nd.ones(4), v, nd.zeros(4), nd.ones(4)); nd.InstanceNorm(x, v, v)
    nd.LayerNorm(a, v, v); nd.contrib.AdaptiveAvgPooling2D(x, output_size=2)
    nd.contrib.BilinearResize2D(x, height=3, width=7); nd.contrib.div_sqrt_dim(a); nd.contrib.boolean_mask(a, rows)
    nd.contrib.isfinite(1 / rows); nd.arange(2, 5, 0.7, repeat=2); nd.linspace(0, 1, 4, endpoint=False); nd.eye(2, 3, 1)
    nd.full(2, 7, dtype='int8'); loss.L2Loss(3.0, 1)(a, p, v); loss.L1Loss(0.5)(a, p); loss.HuberLoss(0.7)(a, p)
    loss.HingeLoss(0.5)(a, a.sign()); loss.SquaredHingeLoss()(a, -a.sign()); loss.LogisticLoss()(a, (p - 0.5).sign())
    loss.L2Loss()(v, v * v); loss.LogisticLoss(label_format='binary')(a, p > 0.5); loss.SigmoidBCELoss()(a, p)
    loss.KLDivLoss(False)(a, p); loss.SigmoidBCELoss()(a, p, None, v.abs())
    loss.SigmoidBCELoss(True)(p, a > 0, None, v.abs()); loss.SoftmaxCELoss()(a, rows, rows.reshape(3, 1))
    loss.SoftmaxCELoss(1)(t, (t[:, 0] > 0).detach()); loss.SoftmaxCELoss()(t, (t[:, :, 0] > 0).detach())
    loss.SoftmaxCELoss(sparse_label=False, from_logits=True)(a, p); loss.KLDivLoss()(a, p)
    loss.TripletLoss(2)(a, p, -p); loss.PoissonNLLLoss()(a, p); loss.SoftmaxCELoss()(a, rows - 1)
    loss.PoissonNLLLoss(from_logits=False)(p, (3 * p).detach())
    loss.CosineEmbeddingLoss(margin=-0.5)(a, p, nd.array([1, -1, -1])); loss.CTCLoss()(t, nd.array([[1, 0], [2, -1]]))
    layer(nn.Dense(2, 'tanh'), t); layer(nn.Dense(2, flatten=False, use_bias=False), t)
    layer(nn.PReLU(in_channels=4), x); layer(nn.PReLU(), a); layer(nn.ELU(), a); layer(nn.SELU(), a.detach())
    layer(nn.GELU(), a); layer(nn.Swish(2.0), a); layer(nn.Conv1D(2, 2, padding=1), t)
    layer(nn.Conv2D(2, (2, 3), 2, (0, 1), groups=2, activation='relu'), x); layer(nn.Conv2D(2, 2, dilation=2), x)
    layer(nn.Conv3D(2, 2), x.expand_dims(1)); layer(nn.Conv1DTranspose(2, 2), t)
    layer(nn.Conv2DTranspose(2, 3, 2, 1, 1, groups=2, in_channels=4), x); layer(nn.MaxPool1D(), t)
    layer(nn.GlobalMaxPool2D(), x); layer(nn.MaxPool2D(3, 2, 1, ceil_mode=True), x)
    layer(nn.AvgPool2D(3, 2, 1, count_include_pad=False), x); layer(nn.AvgPool2D(2, ceil_mode=True), x)
    layer(nn.AvgPool2D(3, 2, 1, True), x.detach()); layer(nn.AvgPool1D(3, 1, 1), t)
    layer(nn.MaxPool2D(layout='NHWC'), x); layer(nn.GlobalAvgPool1D(), t); layer(nn.ReflectionPad2D(1), x)
    layer(nn.BatchNorm(), x); layer(nn.BatchNorm(axis=-1, scale=False), t)
    layer(nn.BatchNorm(use_global_stats=True), x); layer(nn.BatchNorm(center=False), a); layer(nn.InstanceNorm(), x)
    layer(nn.LayerNorm(), t); layer(nn.LayerNorm(1), t); layer(nn.GroupNorm(2), x); layer(nn.HybridLambda('tanh'), a)
    layer(nn.Embedding(3, 2), rows); layer(rnn.RNN(2), t); layer(rnn.RNN(2, 2, 'tanh', 'NTC'), t)
    layer(rnn.GRU(2, 2, bidirectional=True), t); layer(rnn.LSTM(2, 2, bidirectional=True), t)
    layer(rnn.LSTM(4, layout='NTC'), t, [a[None, :2], p[None, :2]]); layer(rnn.GRUCell(4), a, [p])
    layer(rnn.LSTMCell(4), a, [p, a]); layer(rnn.RNNCell(4, 'relu'), a, [p]); unrolled(rnn.LSTMCell(2), t)
    unrolled(rnn.GRUCell(2), t, merge_outputs=True, valid_length=nd.array([2, 3]))
    unrolled(rnn.ResidualCell(rnn.GRUCell(4)), t, merge_outputs=False); unrolled(rnn.RNNCell(2), list(t.swapaxes(0, 1)))
    unrolled(rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(2)), t, merge_outputs=True, valid_length=rows[::2] + 1)
    unrolled(stacked(rnn.LSTMCell(2), rnn.DropoutCell(0), rnn.GRUCell(3)), t)
    unrolled(rnn.GRUCell(2), t, valid_length=nd.array([2, 3])); unrolled(rnn.ResidualCell(rnn.GRUCell(4)), t)
    unrolled(rnn.BidirectionalCell(rnn.RNNCell(2), rnn.GRUCell(2)), t)
    """.replace("\n", ";").split(";"),
]
EXPRESSIONS = [expression.strip() for expression in EXPRESSIONS if expression.strip()]


def noise(shape, seed):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def fix_weights(mx, block, scale=0.5):
    """Weights that depend on the structural names alone, so those are checked too."""
    parameters = block._collect_params_with_prefix()
    for name, parameter in parameters.items():
        values = scale * noise(parameter.shape, sum(place * ord(letter) for place, letter in enumerate(name, 1)))
        parameter.set_data(mx.nd.array(values + name.endswith(("gamma", "running_var"))))
    return [parameters[name] for name in sorted(parameters)]


def flattened(value):
    return [each for part in value for each in flattened(part)] if isinstance(value, (list, tuple)) else [value]


def evaluate(mx, expression):
    """The results, the gradients of the inputs that the expression names, and the state of its layers."""
    nd, autograd, gluon = mx.nd, mx.autograd, mx.gluon
    shapes = {"a": (3, 4), "v": (4,), "t": (2, 3, 4), "s": (3, 3), "x": (1, 4, 5, 4)}
    inputs = {name: nd.array(2 * noise(shape, seed)) for seed, (name, shape) in enumerate(shapes.items())}
    inputs["p"], inputs["halves"] = nd.array(0.5 + 0.4 * noise((3, 4), 9)), nd.array([-2.5, -0.5, 0.5, 1.5, 2.5])
    for array in inputs.values():
        array.attach_grad()
    parameters = []

    def prepared(block, run):
        with autograd.pause():
            block.initialize()
            run()
            parameters.extend(fix_weights(mx, block))
        return run()

    def stacked(*cells):
        stack = gluon.rnn.SequentialRNNCell()
        for cell in cells:
            stack.add(cell)
        return stack

    names = {
        "layer": lambda block, *args: prepared(block, lambda: block(*args)),
        "unrolled": lambda cell, steps, **options: prepared(cell, lambda: cell.unroll(3, steps, **options)),
        "rows": nd.array([2, 0, 1]),
        "k": nd.array([7, -8, 3], dtype="int32"),
    }
    modules = {"np": np, "nd": nd, "nn": gluon.nn, "rnn": gluon.rnn, "loss": gluon.loss, "stacked": stacked}
    code = compile(expression, "<expression>", "eval")
    used = [array for name, array in inputs.items() if name in code.co_names]
    with autograd.record():
        results = flattened(eval(code, {**inputs, **names, **modules}))
        heads = [(result * nd.array(noise(result.shape, 7), dtype=result.dtype)).sum() for result in results]
        anchor = (inputs["s"] * 0).sum()  # so that there is a graph even where the results are constant
        total = nd.add_n(anchor, *[head.astype("float32") for head in heads if np.dtype(head.dtype).kind == "f"])
    total.backward()
    state = [parameter.grad() for parameter in parameters if parameter.grad_req != "null"]
    state += [parameter.data() for parameter in parameters if "running" in parameter.name]
    return [array.asnumpy() for array in (*results, *[array.grad for array in used], *state)]
