"""Training loops and other programs whose results were recorded from MXNet. See __main__.py."""

import functools

import numpy as np

from .operators import fix_weights, noise

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def started(mx, net, *example):
    net.initialize()
    net(*example)
    fix_weights(mx, net)
    return net


def chain(mx, *layers):
    net = mx.gluon.nn.HybridSequential()
    net.add(*layers)
    return net


def classes(mx, shape, count, seed):
    return mx.nd.array(np.random.RandomState(seed).randint(count, size=shape))


def weights(net):
    parameters = net._collect_params_with_prefix()
    return [parameters[name].data().asnumpy() for name in sorted(parameters)]


def fit(mx, net, trainer, inputs, labels, epochs):
    """The last batch of each epoch is short, so the gradient's scale changes between steps."""
    np.random.seed(0)
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(inputs, labels), 8, shuffle=True)
    criterion, losses, rates = mx.gluon.loss.SoftmaxCrossEntropyLoss(), [], []
    for _ in range(epochs):
        for x, y in loader:
            with mx.autograd.record():
                loss = criterion(net(x), y)
            loss.backward()
            trainer.step(len(x))
            losses.append(loss.mean().asscalar())
            rates.append(trainer.learning_rate)
    return [np.array(losses), np.array(rates, float), net(inputs).asnumpy(), *weights(net)]


def mlp(mx, name, options, schedule=None):
    nn, inputs = mx.gluon.nn, mx.nd.array(2 * noise((20, 5), 0))
    net = chain(mx, nn.Dense(6, "tanh", prefix="first_"), nn.Dense(3, prefix="second_"))
    started(mx, net, inputs).hybridize()
    net[0].bias.wd_mult, net[1].weight.lr_mult = 0.0, 0.5
    if schedule:
        options = {**options, "lr_scheduler": getattr(mx.lr_scheduler, schedule[0])(**schedule[1])}
    return fit(mx, net, mx.gluon.Trainer(net.collect_params(), name, options), inputs, classes(mx, 20, 3, 1), 4)


OPTIMIZERS = [
    *[(name, {}) for name in ["sgd", "nag", "adam", "adamax", "nadam", "ftml", "lamb", "adagrad", "adadelta"]],
    *[(name, {}) for name in ["rmsprop", "ftrl", "signum"]],
    ("sgd", {"momentum": 0.9}),
    ("nag", {"momentum": 0.9}),
    ("signum", {"momentum": 0.0}),
    ("signum", {"wd_lh": 0.1}),
    ("adam", {"beta1": 0.5, "epsilon": 0.01, "rescale_grad": 3.0, "begin_num_update": 2}),
    ("rmsprop", {"centered": True, "gamma1": 0.8, "clip_weights": 0.45}),
    ("lamb", {"bias_correction": False, "lower_bound": 0.7, "upper_bound": 1.0}),
]
HALVING = ("FactorScheduler", {"step": 3, "factor": 0.5})
WARM_UP = {"base_lr": 0.2, "warmup_steps": 3, "warmup_begin_lr": 0.01}
SCHEDULES = [
    ("FactorScheduler", {"step": 2, "factor": 0.5, "stop_factor_lr": 0.02, **WARM_UP}),
    ("MultiFactorScheduler", {"step": [4, 7], "factor": 0.3, "warmup_mode": "constant", **WARM_UP}),
    ("PolyScheduler", {"max_update": 9, "pwr": 3, "final_lr": 0.01, **WARM_UP}),
    ("CosineScheduler", {"max_update": 9, "final_lr": 0.01, **WARM_UP}),
]
for name, options in OPTIMIZERS:
    decayed = {"learning_rate": 0.05, "wd": 0.1, **options}
    for label, given, schedule in [
        ("defaults", options, None),
        ("decay", decayed, None),
        ("decay, clipping, schedule", {"clip_gradient": 0.05, **decayed}, HALVING),
    ]:
        PROGRAMS[f"{name} {options} {label}"] = functools.partial(mlp, name=name, options=given, schedule=schedule)
for schedule in SCHEDULES:
    for name in ("sgd", "adam"):  # Adam's default rate replaces the scheduler's base rate
        PROGRAMS[f"{name} {schedule[0]}"] = functools.partial(mlp, name=name, options={}, schedule=schedule)


@program
def convnet(mx):
    nn, inputs = mx.gluon.nn, mx.nd.array(noise((20, 2, 9, 9), 0))
    first = nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(ceil_mode=True)
    second = nn.Conv2D(4, 2, use_bias=False), nn.BatchNorm(momentum=0.5), nn.LeakyReLU(0.1), nn.AvgPool2D()
    net = started(mx, chain(mx, *first, *second, nn.Flatten(), nn.Dense(3)), inputs)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01})
    return fit(mx, net, trainer, inputs, classes(mx, 20, 3, 1), 3)


def language_model(mx, kind):
    gluon = mx.gluon

    class Model(gluon.Block):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.encoder = gluon.nn.Embedding(7, 4)
                self.rnn = getattr(gluon.rnn, kind)(4, 2)
                self.decoder = gluon.nn.Dense(7, in_units=4, params=self.encoder.params)

        def forward(self, words, state):
            outputs, state = self.rnn(self.encoder(words), state)
            return self.decoder(outputs.reshape((-1, 4))), state

    net, text, losses = Model(), classes(mx, (41, 3), 7, 0), []
    state = net.rnn.begin_state(func=mx.nd.zeros, batch_size=3, ctx=mx.current_context())
    started(mx, net, text[:5], state)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1.0})
    for start in range(0, 40, 5):
        with mx.autograd.record():
            scores, state = net(text[start : start + 5], [part.detach() for part in state])
            loss = gluon.loss.SoftmaxCELoss()(scores, text[start + 1 : start + 6].reshape((-1,)))
            loss.backward()
        norm = gluon.utils.clip_global_norm([each.grad() for each in net.collect_params().values()], 3.0)
        trainer.step(15)
        losses.append([loss.mean().asscalar(), norm])
    return [np.array(losses, "float32"), *weights(net)]


for kind in ("LSTM", "GRU", "RNN"):
    PROGRAMS[f"{kind} language model"] = functools.partial(language_model, kind=kind)


@program
def gan(mx):
    nd, nn, losses = mx.nd, mx.gluon.nn, []
    grow = nn.Conv2DTranspose(3, 2, use_bias=False), nn.BatchNorm(), nn.Activation("relu")
    maker = started(mx, chain(mx, *grow, nn.Conv2DTranspose(1, 4, 2, 1, activation="tanh")), nd.ones((1, 3, 1, 1)))
    shrink = nn.Conv2D(3, 2, 2, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.2)
    judge = started(mx, chain(mx, *shrink, nn.Dense(1)), nd.ones((1, 1, 4, 4)))
    options = {"learning_rate": 0.01, "beta1": 0.5}
    train_maker, train_judge = (mx.gluon.Trainer(net.collect_params(), "adam", options) for net in (maker, judge))
    criterion = mx.gluon.loss.SigmoidBinaryCrossEntropyLoss()
    for step in range(8):
        real, seeds = nd.array(noise((6, 1, 4, 4), step)), nd.array(noise((6, 3, 1, 1), 50 + step))
        with mx.autograd.record():
            judged = criterion(judge(real), nd.ones(6)) + criterion(judge(maker(seeds).detach()), nd.zeros(6))
            judged.backward()
        train_judge.step(6)
        with mx.autograd.record():
            fooled = criterion(judge(maker(seeds)), nd.ones(6))
            fooled.backward()
        train_maker.step(6)
        losses.append([judged.mean().asscalar(), fooled.mean().asscalar()])
    return [np.array(losses), *weights(maker), *weights(judge)]


@program
def descent_by_hand(mx):
    nd, losses = mx.nd, []
    parameters = [nd.array(noise((3, 1), 0)), nd.zeros(1)]
    for parameter in parameters:
        parameter.attach_grad()
    batches = mx.io.NDArrayIter(noise((10, 3), 1), noise(10, 2), 4)
    for _ in range(2):
        batches.reset()
        for batch in batches:
            with mx.autograd.record():
                loss = (nd.dot(batch.data[0], parameters[0]) + parameters[1] - batch.label[0].reshape((-1, 1))) ** 2
            loss.backward()
            parameters[0][:] = parameters[0] - 0.1 * parameters[0].grad
            parameters[1] -= 0.1 * parameters[1].grad
            losses.append([loss.sum().asscalar(), batch.pad])
    return [np.array(losses, "float32")]


@program
def metrics(mx):
    nd, found = mx.nd, []
    on_classes = ["acc", "ce", "nll_loss", "f1", "mcc", "loss", ["acc", "f1"]]
    made = [mx.metric.F1(average="micro"), mx.metric.MCC(average="micro"), mx.metric.Perplexity(ignore_label=0)]
    for count, names in [
        (2, on_classes + made),
        (4, [mx.metric.TopKAccuracy(2)]),
        (0, ["mae", "mse", "rmse", "pearsonr"]),
    ]:
        for metric in map(mx.metric.create, names):
            for size in (9, 6):
                if count:
                    metric.update([classes(mx, size, count, size)], [nd.array(noise((size, count), size)).softmax()])
                else:
                    metric.update(nd.array(noise(size, 0)), nd.array(noise(size, 1)))
            found += metric.get_name_value()
    return [np.array([name for name, _ in found]), np.array([value for _, value in found], float)]


@program
def names_and_shapes(mx):
    nn, rnn = mx.gluon.nn, mx.gluon.rnn
    net = nn.Sequential(prefix="net_")
    with net.name_scope():
        inner = nn.HybridSequential(prefix="")
        with inner.name_scope():
            inner.add(nn.Dense(2, "relu"), nn.Conv2DTranspose(4, 3), nn.PReLU(), nn.GroupNorm(2))
        net.add(inner, nn.Dense(3), nn.Dense(3), nn.LayerNorm())
        net.add(
            rnn.LSTM(3, 2, bidirectional=True), rnn.RNN(2), rnn.GRU(2), rnn.LSTMCell(2), rnn.LSTM(3, projection_size=2)
        )
        net.add(rnn.ResidualCell(rnn.RNNCell(2)), nn.MaxPool2D(), nn.Activation("tanh"), nn.InstanceNorm())
    described = [f"{name} {each.shape} {each.grad_req}" for name, each in net.collect_params().items()]
    return [
        np.array(described),
        np.array(list(net._collect_params_with_prefix())),
        np.array([each.name for each in net]),
    ]


@program
def initializers(mx):
    """Of the random ones, only the rounded spread."""
    init, found = mx.init, []
    random = [
        init.Uniform(0.6),
        init.Normal(0.3),
        init.Xavier(magnitude=24),
        init.Orthogonal(3),
        init.MSRAPrelu("in", 0.7),
    ]
    random += [init.Xavier("gaussian", "out", 16)]
    for initializer in [*random, init.Bilinear(), init.LSTMBias(2.0)]:
        parameter = mx.gluon.Parameter("w", shape=8 if isinstance(initializer, init.LSTMBias) else (100, 5, 4, 4))
        parameter.initialize(initializer)
        values = parameter.data().asnumpy()
        found.append(
            np.round(np.log(float(values.std())) * 4).reshape(1) if initializer in random else values.ravel()[:32]
        )
    return found


@program
def images(mx):
    transforms = mx.gluon.data.vision.transforms
    image = mx.nd.array(classes(mx, (6, 4, 3), 256, 0), dtype="uint8")
    scaled = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1, 0.2, 0.3), 0.5)])
    resized = [transforms.Resize((3, 9)), transforms.Resize(8, keep_ratio=True), transforms.CenterCrop((2, 3))]
    return [scaled(image).asnumpy(), *[each(image.astype("float32")).asnumpy() for each in resized]]
