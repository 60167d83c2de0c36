"""Pruning, repeated and across layers, against PyTorch."""

import pytest

import pullback
from pullback.nn.utils import prune

pytestmark = pytest.mark.oracle


def test_masks_match_pytorch():
    import torch as real
    import torch.nn.utils.prune as real_prune

    def masks(library, pruning):
        a, b = library.nn.Conv2d(3, 5, 2), library.nn.Linear(4, 3)
        for module in (a, b):
            module.weight.data = (
                library.arange(1.0, module.weight.numel() + 1).mul(len(module.weight)).sin().view_as(module.weight)
            )
        pruning.ln_structured(a, "weight", 0.4, n=2, dim=0)
        pruning.l1_unstructured(a, "weight", 5)
        pruning.ln_structured(a, "weight", 1, n=1, dim=-3)
        pruning.global_unstructured([(a, "weight"), (b, "weight")], pruning.L1Unstructured, amount=0.3)
        pruning.l1_unstructured(b, "weight", 2, importance_scores=library.arange(12.0).view(3, 4))
        (hook,) = a._forward_pre_hooks.values()
        return a.weight_mask.tolist(), b.weight_mask.tolist(), list(a.state_dict()), [type(h).__name__ for h in hook]

    assert masks(pullback, prune) == masks(real, real_prune)
