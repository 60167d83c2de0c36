"""Pruning masks, their gradients and their removal."""

import pytest

import pullback as torch
from pullback.nn.utils import prune


def layer():
    made = torch.nn.Linear(3, 2, bias=False)
    made.weight.data = torch.tensor([[1.0, -6.0, 3.0], [-2.0, 5.0, 4.0]])
    return made


def test_pruned_weights_get_no_gradient_and_removal_keeps_the_parameter():
    module = layer()
    parameter = module.weight
    prune.l1_unstructured(module, "weight", 2)
    prune.l1_unstructured(module, "weight", 0.5)
    assert list(module.state_dict()) == ["weight_orig", "weight_mask"] and prune.is_pruned(module)
    module(torch.ones(3)).sum().backward()
    assert parameter.grad.tolist() == [[0, 1, 0], [0, 1, 0]]
    prune.remove(module, "weight")
    assert module.weight is parameter and parameter.tolist() == [[0, -6, 0], [0, 5, 0]]
    assert not prune.is_pruned(module)


@pytest.mark.parametrize("amount", [-1, 1.5, 7, float("nan")])
def test_a_bad_amount_leaves_the_module_as_it_was(amount):
    module = layer()
    with pytest.raises(ValueError, match="amount"):
        prune.random_unstructured(module, "weight", amount)
    assert list(module.state_dict()) == ["weight"] and not prune.is_pruned(module)


def test_random_pruning_takes_whole_channels_from_those_left():
    torch.manual_seed(0)
    module = layer()
    for left in (2, 1, 0):
        prune.random_structured(module, "weight", 1, dim=1)
        assert sorted(module.weight_mask.sum(0).tolist()) == [0] * (3 - left) + [2] * left
