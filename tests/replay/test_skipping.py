"""Compiled functions that depend on hidden Python state, or change it, each against an eager twin.

A case is a generator. It first yields a function of one tensor. It then makes a change before each further `yield`.
"""

import abc
import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import random
import threading
import types
import typing
import weakref
from unittest import mock

import numpy as np
import pytest
from replay_modes import causes, fingerprint, replay

import pullback as torch
import pullback.nn.functional as F
from pullback import distributions, nn
from pullback.nn.utils import parametrizations, parametrize, prune

CALLS = 7  # between changes: enough to trace, to record and to skip
SKIPPED, REFUSED = [], []


def skipped(case):
    """Each change alters the result, and calls are skipped before and after it."""
    SKIPPED.append(pytest.param(case, id=case.__name__))
    return case


def refused(cause):
    """No call is skipped, and the report says why."""
    return lambda case: REFUSED.append(pytest.param(case, cause, id=case.__name__))


def phases(case):
    """For the start and for each change, the results of some calls and how many of them were skipped."""
    changes = case()
    compiled = torch.compile(next(changes))
    for _ in itertools.chain([None], changes):
        before = torch.replay.report().skipped
        results = [compiled(torch.linspace(-1, 2, 6).reshape(2, 3) + call) for call in range(CALLS)]
        yield fingerprint(results), torch.replay.report().skipped - before


def module_from(name, source):
    module = types.ModuleType(name)
    exec(compile(source, f"/project/{name}.py", "exec"), vars(module))
    return module


# ---- Variables and functions ----


@skipped
def closure_variable():
    scale = 2.0
    yield lambda x: x * scale
    scale = 3
    yield
    scale = torch.tensor(4.0)
    yield
    scale.add_(1)
    yield


@skipped
def sign_of_zero():
    zero = 0.0
    yield lambda x: x * zero
    zero = -0.0
    yield


@skipped
def defaults():
    def function(x, scale=2.0, *, shifts=[1.0]):  # noqa: B006
        return x * scale + shifts[0]

    yield function
    function.__defaults__ = (3.0,)
    yield
    function.__kwdefaults__["shifts"][0] = 5.0
    yield


@skipped
def replaced_code_and_function_attribute():
    def inner(x):
        return x + 1

    inner.scale = 2.0
    yield lambda x: inner(x) * inner.scale
    inner.__code__ = (lambda x: x + 2).__code__
    yield
    inner.scale = 3.0
    yield


@skipped
def name_of_a_function():
    def inner():
        pass

    yield lambda x: x * len(inner.__name__)
    inner.__name__ = "other_name"
    yield


@skipped
def shadowed_builtin():
    module = module_from("shadows", "def function(x): return x * len([1, 2])")
    yield module.function
    module.len = lambda items: 5
    yield


@skipped
def equal_code_in_two_modules():
    first, second = (module_from(name, "def scale(x): return x * SCALE\nSCALE = 2.0") for name in ("one", "two"))
    yield lambda x: first.scale(x) + second.scale(x)
    second.SCALE = 3.0
    yield


@skipped
def one_code_with_two_namespaces():
    first = module_from("one", "def scale(x): return x * SCALE\nSCALE = 2.0").scale
    second = types.FunctionType(first.__code__, {"SCALE": 3.0})
    yield lambda x: first(x) + second(x)
    second.__globals__["SCALE"] = 4.0
    yield


@skipped
def module_named_like_a_standard_one():
    module = module_from("code.layers", "def forward(self, x): return x * SCALE\nSCALE = 2.0")
    yield nn.Sequential(type("Layer", (nn.Module,), {"forward": module.forward})())
    module.SCALE = 3.0
    yield


@skipped
def module_attribute_and_its_fallback():
    config = module_from("config", "def __getattr__(name): return 2.0")
    user = module_from("user", "def function(x): return x * config.scale")
    user.config = config
    yield user.function
    config.scale = 3.0
    yield
    user.config = types.SimpleNamespace(scale=4.0)
    yield


@skipped
def module_chosen_by_a_condition():
    user = module_from("user", "import math\ndef function(x): return x * (options if options else math).pi")
    user.options = types.SimpleNamespace(pi=3.0)
    yield user.function
    user.options.pi = 4.0
    yield


@skipped
def constants_of_numpy_beside_methods_with_its_names():
    yield lambda x: torch.sin(np.pi * x).sum().mean() / np.sqrt(2.0) * math.e


@skipped
def decorators_and_partials():
    def scaled(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args) * wrapper.scale

        wrapper.scale = 2.0
        return wrapper

    shift = functools.partial(torch.add, other=1.0)
    inner = scaled(torch.no_grad()(lambda x: shift(x)))
    yield inner
    inner.scale = 3.0
    yield
    shift.keywords["other"] = 2.0
    yield


@skipped
def context_manager_that_restores():
    state = {"scale": 1.0, "inside": 2.0}

    @contextlib.contextmanager
    def scaled():
        before, state["scale"] = state["scale"], state["inside"]
        yield
        state["scale"] = before

    def function(x):
        with scaled():
            return x * state["scale"]

    yield function
    state["inside"] = 3.0
    yield


@skipped
def generator_made_in_the_call():
    scales = [1.0, 2.0]

    def terms(x):
        for scale in scales:
            yield x * scale

    yield lambda x: sum(terms(x))
    scales.append(3.0)
    yield


@skipped
def containers():
    table = collections.OrderedDict(a=[1.0, {"b": 2.0}], c=[3.0, {"b": 4.0}])
    flags = {"double"}
    yield lambda x: (x + next(iter(table.values()))[1]["b"]) * (2 if "double" in flags else 1)
    table["a"][1]["b"] = 5.0
    yield
    table.move_to_end("a")
    yield
    flags.clear()
    yield


# ---- Objects and classes ----


@skipped
def class_attribute_and_what_hides_it():
    class Base:
        scale = 2.0

    class Options(Base):
        pass

    options = Options()
    yield lambda x: x * options.scale
    Base.scale = 3.0
    yield
    options.scale = 4.0
    yield
    options.__dict__ = {"scale": 5.0}
    yield
    options.__class__ = type("Other", (), {"scale": property(lambda self: 6.0)})
    yield


@skipped
def properties_descriptors_and_slots():
    class Doubled:
        def __get__(self, instance, owner):
            return 2 * instance._raw

    class Options:
        __slots__ = ("__shift", "_raw")
        scale = Doubled()
        shift = property(lambda self: self.__shift)

        def update(self, raw, shift):
            self._raw, self.__shift = raw, shift

    options = Options()
    options.update(1.0, 1.0)
    yield lambda x: x * options.scale + options.shift
    options.update(2.0, 1.0)
    yield
    options.update(2.0, 3.0)
    yield


@skipped
def special_method_added_later():
    class Flag:
        pass

    flag = Flag()
    yield lambda x: x + 1 if flag else x - 1
    Flag.__bool__ = lambda self: False
    yield


@skipped
def metaclass_attribute():
    class Meta(abc.ABCMeta):
        scale = 2.0

    class Options(metaclass=Meta):
        pass

    yield lambda x: x * Options.scale
    Meta.scale = 3.0
    yield


@skipped
def registration_with_an_abstract_class():
    class Doubling(abc.ABC):  # noqa: B024
        pass

    yield lambda x: x * 2 if isinstance(1.0, Doubling) else x + 0
    Doubling.register(float)
    yield


@skipped
def attributes_that_share_a_name_with_impure_methods():
    options = argparse.Namespace(seed=1, storage=[2.0])
    yield lambda x: x * options.seed + options.storage[0]
    options.seed = 3
    yield


@skipped
def attribute_dict():
    class Options(dict):
        __getattr__ = dict.__getitem__

    options = Options(scale=2.0)
    yield lambda x: x * options.scale
    options["scale"] = 3.0
    yield


@skipped
def namespaces():
    options, one, two = argparse.Namespace(scale=2.0), types.SimpleNamespace(a=1), types.SimpleNamespace(a=1)
    yield lambda x: x * options.scale + (one == two)
    options.scale = 3.0
    yield
    two.a = 2
    yield


@skipped
def dataclass_options():
    @dataclasses.dataclass
    class Options:
        scale: float = 2.0
        shifts: list = dataclasses.field(default_factory=lambda: [1.0])

    options = Options()
    yield lambda x: x * options.scale + Options().shifts[0] + (options == Options())
    options.scale = 3.0
    yield


@skipped
def default_of_a_named_tuple():
    weight = torch.ones(3)

    class State(typing.NamedTuple):
        x: torch.Tensor
        w: torch.Tensor = weight

    yield lambda x: State(x)._replace(x=x + 1).x * State(x).w
    weight.add_(1)
    yield


@skipped
def enum_members():
    class Mode(enum.Enum):
        SLOW = [1.0]
        FAST = [2.0]

        def apply(self, x):
            return x * self.value[0]

    mode = Mode.SLOW
    yield lambda x: mode.apply(x) + Mode.FAST.value[0]
    Mode.SLOW.value[0] = 3.0
    yield
    Mode.FAST.value[0] = 4.0
    yield
    mode = Mode.FAST
    yield


@skipped
def attribute_of_an_enum_member():
    Level = enum.IntEnum("Level", "LOW HIGH")
    Level.LOW.scale = 2.0
    yield lambda x: x * Level(1).scale + Level["HIGH"]
    Level.LOW.scale = 3.0
    yield


@skipped
def attribute_of_an_exception_class():
    class Diverged(Exception):
        limit = 1.0

    yield lambda x: x.clamp(max=Diverged.limit)
    Diverged.limit = 0.5
    yield


@skipped
def attribute_of_a_subclass_of_float():
    class Rate(float):
        __slots__ = ()
        scale = 2.0

    rate = Rate(1.0)
    yield lambda x: x * rate.scale
    Rate.scale = 3.0
    yield


@skipped
def getattr_with_a_literal_name():
    options = argparse.Namespace()
    yield lambda x: x * getattr(options, "scale", 2.0) + hasattr(options, "shift")
    options.scale = 3.0
    yield
    options.scale = 4.0
    yield
    options.shift = None
    yield


# ---- Tensors and modules ----


@skipped
def tensor_changed_behind_its_back():
    array = np.ones(3, np.float32)
    weight = torch.from_numpy(array)
    weight.scale = 1.0
    yield lambda x: x * weight * weight.scale
    array += 1
    yield
    weight.data = torch.full((3,), 5.0)
    yield
    weight.scale = 2.0
    yield
    weight.data = weight.data.double()
    yield


@skipped
def edits_of_a_model():
    model = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1), nn.LayerNorm(3))
    yield model
    model[1].negative_slope = 0.5
    yield
    model[0].bias = None
    yield
    model.append(nn.Tanh())
    yield
    handle = model[0].register_forward_hook(lambda module, args, output: output + 1)
    yield
    handle.remove()
    yield
    model[3].forward = torch.sin
    yield
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})
    yield
    model.requires_grad_(False)
    yield


@skipped
def training_and_evaluation():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    yield model
    model.eval()
    yield
    model.train()[0].momentum = 0.5
    yield
    model.eval()
    yield


@skipped
def global_hook_and_patched_functions():
    layer = nn.Linear(3, 2)
    yield nn.Sequential(layer)
    with nn.modules.module.register_module_forward_hook(lambda module, args, output: output * 2):
        yield
    linear = F.linear
    with mock.patch.object(F, "linear", functools.wraps(linear)(lambda *args: linear(*args) + 1)):
        yield
    with mock.patch.object(nn.Linear, "forward", lambda self, x: x @ self.weight.T):
        yield


@skipped
def patched_method_of_tensors():
    yield lambda x: x.relu()
    with mock.patch.object(torch.Tensor, "relu", lambda x: x.abs()):
        yield


@skipped
def parametrizations_of_a_layer():
    class Scaled(nn.Module):
        scale = 2.0

        def forward(self, weight):
            return weight * self.scale

    layer = nn.Linear(3, 3)
    yield layer
    parametrize.register_parametrization(layer, "bias", Scaled())
    yield
    Scaled.scale = 3.0
    yield
    parametrizations.weight_norm(layer).parametrizations.weight.original0.data.mul_(2)
    yield


@skipped
def spectral_norm_which_writes_its_vectors():
    layer = parametrizations.spectral_norm(nn.Linear(3, 3))
    yield lambda x: layer(x).detach()
    layer.parametrizations.weight.original.data.add_(1)
    yield


@skipped
def recurrent_and_attention_layers():
    lstm, attention = nn.LSTM(3, 4), nn.TransformerEncoderLayer(4, 2, 8)
    yield lambda x: attention(lstm(x)[0])
    lstm.weight_hh_l0 = nn.Parameter(torch.ones(16, 4))
    yield
    attention.eval()
    yield


@skipped
def distribution_objects():
    prior = distributions.Normal(torch.zeros(3), torch.ones(3))
    yield lambda x: distributions.kl_divergence(distributions.Normal(x, 1.0), prior) + prior.log_prob(x)
    prior.loc.add_(1)
    yield
    prior.scale = torch.full((3,), 2.0)
    yield


@skipped
def patched_class_that_only_the_library_names():
    yield lambda x: distributions.LogNormal(x, 1.0).log_prob(x.exp())
    with mock.patch.object(distributions.Normal, "log_prob", lambda self, value: value):
        yield


@skipped
def function_transforms():
    layer, scale = nn.Linear(3, 1), 2.0

    def loss(weights, row):
        return torch.func.functional_call(layer, weights, (row,)).tanh().sum() * scale

    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0))
    yield lambda x: gradients({name: each.detach() for name, each in layer.named_parameters()}, x)["weight"]
    scale = 3.0
    yield


@skipped
def size_that_is_made_and_sliced():
    lengths = [1, 2, 3]
    yield lambda x: x.view(torch.Size(lengths)[1:]).sum(0)
    lengths[:] = 1, 3, 2
    yield


@skipped
def custom_function_inside_a_step():
    class Rounded(torch.autograd.Function):
        slope = 1.0

        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * Rounded.slope

    weight = torch.ones(3, requires_grad=True)
    yield lambda x: torch.autograd.grad(Rounded.apply(x * weight).sum(), weight)
    Rounded.slope = 2.0
    yield


@skipped
def nested_compiled_functions():
    layer, scale = torch.compile(nn.Linear(3, 3)), 2.0
    inner = torch.compile(lambda x: layer(x) * scale)
    yield lambda x: inner(x) + inner(-x).sin()
    scale = 3.0
    yield
    layer._orig_mod = nn.Tanh()
    yield


@skipped
def generators():
    generator = torch.Generator().manual_seed(1)
    yield lambda x: x + torch.randn(3, generator=generator) + torch.rand(3)
    generator.manual_seed(2)
    yield
    torch.manual_seed(3)
    yield


@skipped
def copy_of_a_generator():
    generator = torch.Generator().manual_seed(1)
    yield lambda x: x + torch.rand(3, generator=generator.clone_state())
    torch.rand(1, generator=generator)
    yield


@skipped
def modes_and_settings():
    weight = torch.ones(3, requires_grad=True)
    yield lambda x: (x * weight, torch.ones(2), torch.compiler.is_compiling(), torch.jit.is_scripting())
    with torch.no_grad():
        yield
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@skipped
def options_of_an_optimizer():
    layer = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)

    def step(x):
        optimizer.zero_grad()
        layer(x).tanh().sum().backward()
        optimizer.step()
        return layer.weight.clone().detach()

    yield step
    for option, value in [("lr", 0.0), ("lr", 0.1), ("momentum", 0.9), ("weight_decay", 0.1), ("maximize", True)]:
        optimizer.param_groups[0][option] = value
        yield
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    yield


# ---- What no guard can stand for ----


@refused("changes calls")
def counter():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x * calls

    yield function


@refused("changes log")
def list_that_grows():
    log = []
    yield lambda x: log.append(x) or len(log)


@refused("changes Linear.weight")
def pruning_which_assigns_the_weight():
    yield prune.l1_unstructured(nn.Linear(3, 3), "weight", 0.5)


@refused("numbers, a count")
def iterator():
    numbers = itertools.count()
    yield lambda x: x * next(numbers)


@refused("a ndarray")
def array():
    values = np.ones(3, np.float32)
    yield lambda x: x * torch.tensor(values)
    values += 1
    yield


@refused("a void")
def record_of_an_array():
    table = np.ones(1, [("scale", "f8")])
    record = table[0]
    yield lambda x: x * float(record["scale"])
    table["scale"] = 2.0
    yield


@refused("random")
def randomness_of_python():
    random.seed(0)
    yield lambda x: x * random.random()


@refused("draw")
def randomness_in_a_ufunc():
    draw = np.frompyfunc(random.Random(0).getrandbits, 1, 1)
    yield lambda x: x * draw(8)


@refused("cached")
def cache():
    scale = 2.0
    cached = functools.cache(lambda: scale)
    yield lambda x: x * cached()
    scale = 3.0
    cached.cache_clear()
    yield


@refused("local")
def thread_local():
    local = threading.local()
    local.scale = 2.0
    yield lambda x: x * local.scale
    local.scale = 3.0
    yield


@refused("proxy")
def weak_proxy():
    options = type("Options", (), {"scale": 2.0})
    proxy = weakref.proxy(options)
    yield lambda x: x * proxy.scale
    options.scale = 3.0
    yield


@refused("__call__")
def object_of_the_standard_library_as_a_hook():
    layer, hook = nn.Tanh(), mock.Mock(return_value=None)
    layer.register_forward_hook(hook)
    yield layer
    assert hook.call_count == CALLS


@refused("getattr")
def getattr_with_a_computed_name():
    options, name = argparse.Namespace(first=1.0, second=2.0), "first"
    yield lambda x: x * getattr(options, name if name else "second")
    options.first = 3.0
    yield


@refused("getattr")
def getattr_passed_on():
    options = argparse.Namespace(scale=1.0)
    yield lambda x: x * functools.reduce(getattr, ["scale"], options) + getattr(options, "shift", 0)
    options.scale = 3.0
    yield


@refused(".__dict__")
def getattr_of_a_telling_name():
    options = argparse.Namespace(scale=1.0)
    yield lambda x: x * getattr(options, "__dict__")["scale"]  # noqa: B009
    options.scale = 3.0
    yield


@refused(".is_inference")
def telling_function_of_the_library():
    yield lambda x: x + torch.is_inference(x)


@refused("value of a tensor")
def item():
    yield lambda x: x * x.sum().item()


@refused("are_deterministic_algorithms_enabled")
def flag_of_the_process():
    yield lambda x: x + torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@refused("generator")
def seeding():
    yield lambda x: x + torch.rand(3, generator=torch.manual_seed(1))


@refused("torch.optim.lr_scheduler")
def scheduler_inside():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1.0)
    optimizer.step()
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    yield lambda x: scheduler.step() or x * scheduler.get_last_lr()[0]


def outcomes_of(case):
    """Of the eager twin, and then with replay. Also the report."""
    outcomes = []
    for mode in ("off", "on"):
        torch.manual_seed(0)
        with replay(mode):
            outcomes.append(list(zip(*phases(case))))
            report = torch.replay.report()
    (expected, _), (results, skips) = outcomes
    assert [one == other for one, other in zip(results, expected, strict=True)] == [True] * len(expected)
    return results, skips, report


@pytest.mark.parametrize("case", SKIPPED)
def test_skipped_and_never_stale(case):
    results, skips, report = outcomes_of(case)
    assert all(one != other for one, other in itertools.pairwise(results)), "a change has no effect"
    assert all(skips), f"{skips}\n{report}"


@pytest.mark.parametrize(("case", "cause"), REFUSED)
def test_refused_with_a_cause(case, cause):
    _, _, report = outcomes_of(case)
    assert not report.skipped
    assert cause in causes(report)
