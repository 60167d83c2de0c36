"""Layers against real PyTorch: names, reprs, initial values, outputs, gradients, buffers and pickles."""

import copy
import importlib
import io
import pickle

import numpy as np
import pytest

import pullback

pytestmark = [pytest.mark.oracle, pytest.mark.filterwarnings("ignore")]

VECTORS, LINES, IMAGES, VOLUMES = (4, 6), (3, 4, 7), (2, 4, 6, 8), (2, 4, 4, 6, 5)
LABELS, SIGNS, IDS = np.array([0, 5, 2, 2]), np.array([1.0, -1, -1, 1]), np.array([[0, 3, 1], [3, 3, 2]])
ENCODER = "TransformerEncoderLayer(6, 2, 5, 0.0, 'gelu', batch_first=True, norm_first=True)"
# An expression in the names of nn, and the inputs: a shape, filled at random, or an array.
LAYERS = [
    *[
        (layer, VECTORS)
        for layer in [
            "Identity(1)",
            "Linear(6,40)",
            "Linear(6,3,bias=False)",
            "LazyLinear(3)",
            "ReLU()",
            "ReLU6()",
            "SiLU()",
            "Mish()",
            "SELU()",
            "Hardswish()",
            "LeakyReLU(0.2)",
            "Threshold(0.1,2)",
            "Hardtanh(-0.5,1)",
            "ELU(0.7)",
            "CELU(0.7)",
            "Sigmoid()",
            "Tanh()",
            "LogSigmoid()",
            "Softsign()",
            "Tanhshrink()",
            "GELU()",
            "GELU('tanh')",
            "Softplus(2,1)",
            "Hardshrink()",
            "Softshrink()",
            "PReLU(6)",
            "GLU()",
            "Softmax(1)",
            "Softmin(0)",
            "LogSoftmax()",
            "RReLU().eval()",
            "Dropout().eval()",
            "BatchNorm1d(6)",
            "BatchNorm1d(6,momentum=None,bias=False)",
            "LazyBatchNorm1d()",
            "LayerNorm(6,bias=False)",
            "RMSNorm(6)",
            "Unflatten(1,(2,3))",
            "RNNCell(6,3,False,'relu')",
            "GRUCell(6,3)",
            "LSTMCell(6,3)",
            "LSTM(6,3,2)",
            "GRU(6,3,bias=False)",
            "DataParallel(Linear(6,2))",
            "Sequential(Linear(6,2),Sequential(ReLU(True),Linear(2,2)))",
        ]
    ],
    *[
        (layer, LINES)
        for layer in [
            "Conv1d(4,2,4,padding='same',padding_mode='circular')",
            "ConvTranspose1d(4,2,3,2,1,1)",
            "MaxPool1d(2)",
            "AvgPool1d(2)",
            "InstanceNorm1d(4,affine=True,track_running_stats=True)",
            "InstanceNorm1d(3)",
            "GroupNorm(2,4)",
            "LPPool1d(2,3)",
            "ReflectionPad1d(2)",
            "ZeroPad1d((1,2))",
            "AdaptiveMaxPool1d(3,True)",
            "LocalResponseNorm(2)",
            "LayerNorm((4,7))",
            "RNN(7,3,2,'relu',bidirectional=True)",
            "GRU(7,3,2,batch_first=True,bidirectional=True)",
            "Flatten()",
            "LSTM(7,4,2,bidirectional=True,proj_size=2)",
            "Upsample(scale_factor=1.5,mode='linear')",
            "ChannelShuffle(2)",
        ]
    ],
    *[
        (layer, IMAGES)
        for layer in [
            "Conv2d(4,6,(3,2),2,1,groups=2,bias=False)",
            "Conv2d(4,6,3,dilation=2,padding=1,padding_mode='reflect')",
            "LazyConv2d(3,3)",
            "LazyConvTranspose2d(3,2)",
            "ConvTranspose2d(4,6,4,2,1,groups=2)",
            "BatchNorm2d(4,affine=False)",
            "BatchNorm2d(4,track_running_stats=False).eval()",
            "LazyInstanceNorm2d()",
            "MaxPool2d(3,2,1,ceil_mode=True)",
            "AvgPool2d(3,2,1,True,False)",
            "AdaptiveAvgPool2d((None,3))",
            "AdaptiveAvgPool2d(2)",
            "AdaptiveMaxPool2d(2,True)",
            "ConstantPad2d(1,2.5)",
            "ReplicationPad2d((1,0,2,1))",
            "CircularPad2d(1)",
            "PixelShuffle(2)",
            "PixelUnshuffle(2)",
            "Upsample(scale_factor=2)",
            "UpsamplingBilinear2d((5,9))",
            "UpsamplingNearest2d(scale_factor=3)",
            "Unfold(2)",
            "Softmax2d()",
            "SyncBatchNorm(4)",
            "utils.weight_norm(Conv2d(4,2,3))",
            "utils.spectral_norm(ConvTranspose2d(4,2,3))",
            "utils.weight_norm(Linear(8,3),dim=None)",
            "utils.parametrizations.weight_norm(Conv2d(4,2,3),dim=1)",
            "utils.parametrizations.spectral_norm(Conv2d(4,2,3))",
            "utils.parametrizations.orthogonal(Linear(8,3))",
            "utils.parametrizations.orthogonal(Linear(8,8))",
            "utils.parametrizations.orthogonal(Linear(8,9),'weight','cayley')",
        ]
    ],
    *[(layer, VOLUMES) for layer in ("Conv3d(4,2,2)", "BatchNorm3d(4)", "MaxPool3d(2)", "AvgPool3d(2)")],
    ("Bilinear(6,6,2)", VECTORS, VECTORS),
    ("Fold((3,4),2)", (2, 8, 6)),
    ("Embedding(5,30,padding_idx=-2,max_norm=5.0,scale_grad_by_freq=True)", IDS),
    ("EmbeddingBag(5,3,padding_idx=1)", IDS),
    ("MultiheadAttention(6,2)", (3, 2, 6), (4, 2, 6), (4, 2, 6), np.array([[0, 0, 1, 1], [0, 0, 0, 0]], bool)),
    ("MultiheadAttention(6,3,0.0,True,True,True,4,5,True)", (2, 3, 6), (2, 4, 4), (2, 4, 5), np.ones((2, 4))),
    ("MultiheadAttention(6,2,bias=False)", (3, 6), VECTORS, VECTORS),
    (f"TransformerEncoder({ENCODER}, 2, LayerNorm(6))", (2, 3, 6), np.triu(np.ones((3, 3), bool), 1)),
    ("Transformer(6,2,1,2,5,0.0)", (3, 2, 6), (4, 2, 6)),
    ("AdaptiveLogSoftmaxWithLoss(6,7,[2,4],2.0)", VECTORS, LABELS),
    *[
        (layer, VECTORS, VECTORS)
        for layer in [
            "L1Loss(reduce=False)",
            "MSELoss(size_average=False)",
            "SmoothL1Loss(beta=0.5)",
            "HuberLoss('sum',0.5)",
            "BCEWithLogitsLoss()",
            "KLDivLoss(log_target=True)",
            "PoissonNLLLoss()",
            "CrossEntropyLoss()",
            "MultiLabelSoftMarginLoss()",
            "CosineSimilarity()",
            "PairwiseDistance(1)",
        ]
    ],
    *[(f"{name}Loss()", VECTORS, LABELS) for name in ("NLL", "CrossEntropy", "MultiMargin")],
    ("CrossEntropyLoss(ignore_index=2,label_smoothing=0.1)", VECTORS, LABELS),
    ("SoftMarginLoss()", (4,), SIGNS),
    ("HingeEmbeddingLoss()", (4,), SIGNS),
    ("MarginRankingLoss(0.5)", (4,), (4,), SIGNS),
    ("CosineEmbeddingLoss()", VECTORS, VECTORS, SIGNS),
    *[(f"TripletMargin{kind}Loss()", VECTORS, VECTORS, VECTORS) for kind in ("", "WithDistance")],
]
each_layer = pytest.mark.parametrize(("layer", "inputs"), [(case[0], case[1:]) for case in LAYERS], ids=str)


@pytest.fixture
def torch():
    return importlib.import_module("torch")


def build(library, layer):
    library.manual_seed(0)
    return eval(layer, dict(vars(library.nn))).double()


def flattened(result):
    return [leaf for part in result for leaf in flattened(part)] if isinstance(result, tuple) else [result]


def observed(library, module, inputs):
    """The outputs of a call, the gradients of the inputs and parameters, and the state afterwards."""
    rng = np.random.default_rng(0)
    args = [
        library.tensor(rng.normal(size=given), requires_grad=True) if type(given) is tuple else library.tensor(given)
        for given in inputs
    ]
    outputs = flattened(module(*args))
    sum((each * library.tensor(rng.normal(size=tuple(each.shape)))).sum() for each in outputs).backward()
    gradients = [each.grad for each in (*args, *module.parameters()) if each.grad is not None]
    module.zero_grad()
    return [each.detach().numpy().copy() for each in (*outputs, *gradients, *module.state_dict().values())]


def assert_agree(ours, theirs):
    assert [(each.shape, each.dtype) for each in ours] == [(each.shape, each.dtype) for each in theirs]
    for found, expected in zip(ours, theirs):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@each_layer
def test_layer_agrees_with_pytorch(torch, layer, inputs):
    ours, theirs = build(pullback, layer), build(torch, layer)
    assert repr(ours) == repr(theirs)
    if layer.startswith("Lazy"):
        observed(torch, theirs, inputs)
    assert ours.state_dict()._metadata == theirs.state_dict()._metadata
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: pullback.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    for training in (theirs.training, False):
        assert_agree(observed(pullback, ours.train(training), inputs), observed(torch, theirs.train(training), inputs))
    assert repr(ours) == repr(theirs)


class Translator(pickle.Unpickler):
    def find_class(self, module, name):
        return super().find_class(
            module.replace("torch._C._nn", "torch.nn.functional").replace("torch", "pullback"), name
        )

    def persistent_load(self, saved):
        array, is_parameter = saved
        return pullback.nn.Parameter(pullback.tensor(array)) if is_parameter else pullback.tensor(array)


@each_layer
def test_a_module_pickled_by_pytorch_runs_on_our_classes(torch, layer, inputs):
    theirs = build(torch, layer)
    observed(torch, theirs, inputs)
    if "parametrizations" in layer:
        for module in (theirs, build(pullback, layer)):
            with pytest.raises(RuntimeError, match="state_dict"):
                pickle.dumps(module)
        return

    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                return value.detach().numpy(), isinstance(value, torch.nn.Parameter)

    file = io.BytesIO()
    Writer(file).dump(theirs)
    ours = copy.deepcopy(Translator(io.BytesIO(file.getvalue())).load())
    assert_agree(observed(pullback, ours, inputs), observed(torch, theirs, inputs))


@pytest.mark.parametrize(
    "layer",
    [
        "Linear(90,800)",
        "Conv2d(6,800,3,groups=2)",
        "ConvTranspose1d(6,800,3)",
        "Embedding(99,99)",
        "LSTM(50,200)",
        "GRUCell(9,300)",
        "Bilinear(9,8,800)",
        "MultiheadAttention(800,2,add_bias_kv=True)",
        "Transformer(400,2,1,0,400)",
        "PReLU(9)",
        "BatchNorm1d(9)",
    ],
)
def test_initial_values_have_pytorchs_distribution(torch, layer):
    for ours, theirs in zip(*[build(library, layer).parameters() for library in (pullback, torch)], strict=True):
        found, expected = (np.quantile(each.detach().numpy(), [0.1, 0.5, 0.9]) for each in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=0.2 * np.abs(expected).max())


@pytest.mark.parametrize("layer", ["LSTM(2,3,2,bidirectional=True)", "GRU(2,3,bidirectional=True)"])
def test_packed_sequences_agree_with_pytorch(torch, layer):
    def run(library, rnn):
        tools = library.nn.utils.rnn

        class Packing(library.nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn = rnn

            def forward(self, x, start):
                packed = tools.pack_padded_sequence(x, [2, 4, 1, 3], batch_first=True, enforce_sorted=False)
                output, final = self.rnn(packed, (start, start * 2) if "LSTM" in layer else start[:2])
                return tools.pad_packed_sequence(output, True, 7.0, 5), final, tuple(output)

        return observed(library, Packing(), [(4, 5, 2), (4, 4, 3)])

    ours, theirs = build(pullback, layer), build(torch, layer)
    ours.load_state_dict({key: pullback.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    assert_agree(run(pullback, ours), run(torch, theirs))


@pytest.mark.parametrize(
    "container",
    [
        "ModuleList([ReLU(), ReLU(), Sequential(Tanh()), Sequential(Tanh()), Linear(1, 2)])",
        "ModuleList([])",
        "ModuleDict({'b': ReLU(), 'a': ModuleList([Tanh()])})",
        "ParameterList([Linear(2, 3).weight, 5])",
        "ParameterDict({'b': Linear(2, 3).weight, 'a': Linear(2, 3).bias})",
    ],
)
def test_containers_print_and_order_as_in_pytorch(torch, container):
    ours, theirs = build(pullback, container), build(torch, container)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())


def test_fractional_max_pool_agrees_with_pytorch(torch):
    def run(library, rank):
        rng = np.random.default_rng(0)
        x, samples = library.tensor(rng.normal(size=(2, 3, 9, 11, 8)[: 2 + rank])), rng.random((2, 3, rank))
        pool = getattr(library.nn.functional, f"fractional_max_pool{rank}d")
        return [each.numpy() for each in pool(x, 2, None, (0.5,) * rank, True, library.tensor(samples))]

    for rank in (2, 3):
        assert_agree(run(pullback, rank), run(torch, rank))
