"""VGG networks (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pullback import nn
from pullback._core import Tensor
from pullback.vision.models._builders import builder


class VGG(nn.Module):
    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d((7, 7))
        hidden = [(nn.Linear(width, 4096), nn.ReLU(True), nn.Dropout(dropout)) for width in (512 * 7 * 7, 4096)]
        self.classifier = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(4096, num_classes))
        for module in self.modules() if init_weights else ():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.01)
            if isinstance(module, (nn.Conv2d, nn.Linear)) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _vgg(depths: Sequence[int], batch_norm: bool, **options: Any) -> VGG:
    features, channels = nn.Sequential(), 3
    for depth, width in zip(depths, (64, 128, 256, 512, 512)):
        for _ in range(depth):
            features.append(nn.Conv2d(channels, width, 3, padding=1))
            if batch_norm:
                features.append(nn.BatchNorm2d(width))
            features.append(nn.ReLU(inplace=True))
            channels = width
        features.append(nn.MaxPool2d(2, stride=2))
    return VGG(features, **options)


def _builders(title: str, depths: Sequence[int]) -> tuple[Any, Any]:
    return builder(title, _vgg, depths, False), builder(f"{title}_BN", _vgg, depths, True)


vgg11, vgg11_bn = _builders("VGG11", (1, 1, 2, 2, 2))
vgg13, vgg13_bn = _builders("VGG13", (2, 2, 2, 2, 2))
vgg16, vgg16_bn = _builders("VGG16", (2, 2, 3, 3, 3))
vgg19, vgg19_bn = _builders("VGG19", (2, 2, 4, 4, 4))
