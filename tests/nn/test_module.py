"""Registration, state, copying and containers."""

import copy
import pickle
from collections import OrderedDict

import pytest

import pullback as torch
from pullback import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        self.head = nn.Linear(2, 2, bias=False)
        self.head.weight = self.body[0].weight
        self.kept = nn.Buffer(torch.ones(1))
        self.scratch = nn.Buffer(torch.ones(1), persistent=False)

    def forward(self, x):
        return self.head(self.body(x)) * self.kept


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_members_are_listed_once_and_saved_under_every_name():
    net = Net()
    assert list(dict(net.named_parameters())) == ["body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias"]
    state = net.state_dict()
    assert {"kept", "head.weight", "body.1.num_batches_tracked"} <= state.keys() and "scratch" not in state
    assert state._metadata["body.1"] == {"version": 2}
    assert net.get_parameter("head.weight") is net.body[0].weight and net.get_buffer("scratch") is net.scratch


def test_the_parameter_table_is_the_only_source_of_truth():
    layer = nn.Linear(1, 1, bias=False)
    layer._parameters["weight"] = torch.tensor([[3.0]])
    assert layer(torch.ones(1)).item() == 3
    del layer.weight
    assert not hasattr(layer, "weight") and not hasattr(nn.Linear, "weight")
    layer.register_buffer("weight", torch.tensor([[4.0]]))
    assert layer(torch.ones(1)).item() == 4
    del layer.weight
    layer.weight = torch.tensor([[5.0]])
    assert layer(torch.ones(1)).item() == 5


def test_a_subclass_can_intercept_its_parameters():
    class Doubled(nn.Linear):
        def __getattr__(self, name):
            found = super().__getattr__(name)
            return found * 2 if name == "weight" else found

    layer = Doubled(1, 1, bias=False)
    layer.load_state_dict({"weight": torch.ones(1, 1)})
    assert layer(torch.ones(1)).item() == 2


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (TypeError, lambda net: setattr(net.head, "weight", torch.ones(2, 2))),
        (TypeError, lambda net: setattr(net, "head", 3)),
        (TypeError, lambda net: setattr(net, "kept", 3)),
        (KeyError, lambda net: net.register_buffer("a.b", None)),
        (KeyError, lambda net: net.add_module("forward", nn.ReLU())),
        (AttributeError, lambda net: net.get_submodule("body.7")),
        (TypeError, lambda net: net.to(torch.int64)),
        (RuntimeError, lambda net: net.cuda(99)),
        (AttributeError, lambda net: setattr(object.__new__(Net), "child", net)),
    ],
)
def test_bad_registration_changes_nothing(error, action):
    net = Net()
    before = net.state_dict(keep_vars=True)
    with pytest.raises(error):
        action(net)
    assert list(map(id, net.state_dict(keep_vars=True).values())) == list(map(id, before.values()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_keep_ties_and_share_nothing(duplicate):
    net, x = Net(), torch.randn(3, 2)
    net.head.weight.label = "tied"
    twin = duplicate(net)
    assert twin.head.weight is twin.body[0].weight and twin.head.weight.label == "tied"
    assert type(twin.head.weight) is nn.Parameter and torch.equal(twin(x), net(x))
    nn.init.zeros_(twin.head.weight)
    assert net.head.weight.any()


def test_conversion_keeps_parameters_and_their_gradients():
    net = Net()
    net(torch.randn(3, 2)).sum().backward()
    weight = net.head.weight
    net.double()
    assert net.head.weight is weight and weight.dtype is weight.grad.dtype is net.kept.dtype is torch.float64
    assert net.body[1].num_batches_tracked.dtype is torch.int64
    net.zero_grad(set_to_none=False)
    assert not weight.grad.any()


def test_loading_reports_every_mismatch():
    net, state = Net(), Net().state_dict()
    del state["kept"]
    state["body.0.extra"] = state["stray.weight"] = torch.ones(1)
    assert net.load_state_dict(state, strict=False) == (["kept"], ["stray.weight", "body.0.extra"])
    assert torch.equal(net.head.weight, state["head.weight"])
    state["body.0.bias"] = torch.ones(3)
    with pytest.raises(RuntimeError, match=r'(?s)Missing key.*"kept".*Unexpected key.*size mismatch for body.0.bias'):
        net.load_state_dict(state)


def test_loading_with_assign_adopts_the_tensors():
    layer, weight = nn.Linear(1, 1, bias=False), torch.ones(1, 1, dtype=torch.float64)
    layer.load_state_dict({"weight": weight}, assign=True)
    assert layer.weight.data_ptr() == weight.data_ptr() and layer.weight.requires_grad and not weight.requires_grad


def test_old_batch_norm_checkpoints_need_no_counter():
    norm = nn.BatchNorm1d(2)
    state = {key: value + 1 for key, value in norm.state_dict().items() if key != "num_batches_tracked"}
    norm.load_state_dict(state)
    assert norm.running_var.tolist() == [2, 2] and len(state) == 4


def test_extra_state_and_state_hooks():
    class Counter(nn.Module):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    source, target = Counter(), Counter()
    source.register_state_dict_pre_hook(lambda module, prefix, keep_vars: setattr(module, "count", 7))
    source.register_state_dict_post_hook(lambda module, state, prefix, metadata: state.update(old=0, older=0))
    target.register_load_state_dict_pre_hook(lambda module, state, *rest: state.pop("old"))
    target.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("older"))
    twin = copy.deepcopy(target)
    twin.load_state_dict(source.state_dict())
    assert (twin.count, target.count) == (7, 0)


def test_lazy_modules_keep_their_parameter_objects():
    net = nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(1))
    twin = copy.deepcopy(net).double()
    parameters = list(net.parameters())
    assert all(map(nn.parameter.is_lazy, parameters))
    x = torch.randn(4, 2, 5)
    net(x)
    assert list(map(id, parameters)) == list(map(id, net.parameters()))
    assert type(net[3]) is nn.Linear and net[3].in_features == 12 and net[3].weight.all()
    twin.load_state_dict(net.state_dict())
    assert torch.allclose(twin(x.double()).float(), net(x), atol=1e-5)


def test_sequences_of_modules():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    named = nn.Sequential(OrderedDict(a=a, b=b, c=c))
    assert list(named[1:]._modules) == ["b", "c"] and named[-1] is named.c
    for modules in (nn.Sequential(a, b), nn.ModuleList([a, b])):
        modules.insert(1, c)
        modules += [a]
        assert modules.pop(0) is a and list(modules._modules.items()) == [("0", c), ("1", b), ("2", a)]
        with pytest.raises(IndexError):
            modules[3]
    assert list(nn.Sequential(a) * 2 + named) == [a, a, a, b, c]


def test_parameter_containers_wrap_tensors():
    listed, keyed = nn.ParameterList([torch.ones(1), "text"]), nn.ParameterDict({"b": torch.ones(1), "a": None})
    assert list(listed.state_dict()) == ["0"] and listed[-1] == "text"
    assert list(keyed) == ["a", "b"] and isinstance(keyed.pop("b"), nn.Parameter) and not list(keyed.parameters())
