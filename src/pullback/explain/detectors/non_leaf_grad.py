"""Reading `.grad` of a tensor that backward does not give one."""

from __future__ import annotations

from pullback._core import Tensor
from pullback.explain import graphs
from pullback.explain.detectors.base import Detector
from pullback.explain.findings import Finding
from pullback.explain.places import at, caller


class NonLeafGrad(Detector):
    def grad_read(self, owner: Tensor) -> None:
        if owner._grad is not None or owner.retains_grad or (node := owner.grad_fn) is None:
            return
        place = caller()
        self.report(
            place,
            object(),
            lambda: Finding(
                "non-leaf-grad",
                "note",
                f".grad is read from a tensor that is not a leaf, but the result of {graphs.op_name(node)}.",
                "It is None: backward passes the gradient on to the leaves and does not keep it.",
                "call .retain_grad() on it before backward. If it should be a parameter, call .requires_grad_() after "
                "that op, and update it in place under torch.no_grad().",
                [at(place, ".grad is read here"), at(node._site, "the tensor is computed here")],
            ),
        )
