"""What a program is told when it asks a tensor for a member that is not there."""

import pytest

import pullback as torch
from pullback import nn
from pullback._tensor_api.absent_members import MEMBERS


class Lenient(torch.Tensor):
    __torch_function__ = nn.Parameter.__torch_function__

    def __getattr__(self, name):
        return f"my {name}"


@pytest.mark.parametrize("owner", [torch.ones(1), nn.Parameter(torch.ones(1))], ids=["Tensor", "Parameter"])
def test_a_typo_names_pullback(owner):
    with pytest.raises(AttributeError, match=r"'pullback\..*' object has no attribute 'rehsape'") as caught:
        owner.rehsape(1)
    assert caught.value.obj is owner and caught.value.name == "rehsape"  # from which Python suggests a spelling
    assert type(owner).__name__ == type(owner).__qualname__ in ("Tensor", "Parameter")


def test_a_known_name_says_what_to_use():
    with pytest.raises(AttributeError, match=r"Use torch\.linalg\.eigh, as pullback does not provide Tensor\.symeig"):
        torch.ones(2, 2).symeig()


def test_known_names_are_absent_by_every_test():
    x = torch.ones(1)
    listed = {*dir(x), *dir(torch.Tensor), *dir(nn.Parameter)}
    for name in MEMBERS:
        assert not (name in listed or hasattr(x, name) or hasattr(torch.Tensor, name)), name
    assert type(torch.Tensor) is type(Lenient) is type


def test_a_program_can_supply_a_known_name(monkeypatch):
    x = torch.ones(1)
    x.qscheme = "mine"
    monkeypatch.setattr(torch.Tensor, "astype", torch.Tensor.to, raising=False)
    assert x.qscheme == "mine" and x.astype(torch.int8).dtype is torch.int8
    assert x.as_subclass(Lenient).eig == "my eig"


def test_tensors_keep_the_lookup_that_the_interpreter_can_specialise():
    for cls in torch.Tensor, nn.Parameter:
        assert cls.__getattribute__ is object.__getattribute__ and not hasattr(cls, "__getattr__")


def test_a_mixin_after_tensor_can_supply_a_known_name():
    class Mixin:
        def astype(self):
            return self.ndim

    class Mixed(torch.Tensor, Mixin):
        pass

    assert torch.ones(1).as_subclass(Mixed).astype() == 1
    assert Mixed.astype is Mixin.astype and not hasattr(Mixed, "symeig")
