"""The functions, such as `resnet18`, that make a model by name."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

# Such as ResNet18_Weights. They exist so that a program that asks for weights gets as far as the explanation.
WEIGHTS: dict[str, Any] = {}


def builder(title: str, make: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    name = title.lower()

    def build(pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any) -> Any:
        if pretrained or weights is not None:
            raise NotImplementedError(
                f"pullback does not download pretrained weights. Get torchvision's file for {name}, then:\n"
                f"    model = {name}()\n    model.load_state_dict(torch.load('{name}.pth'))"
            )
        return make(*arguments, **options)

    build.__name__ = build.__qualname__ = name
    build.__module__ = make.__module__
    WEIGHTS[f"{title}_Weights"] = enum.Enum(f"{title}_Weights", "DEFAULT IMAGENET1K_V1 IMAGENET1K_V2")
    return build
