"""Residual networks (He et al., 2015), with a bottleneck's stride on its 3x3 convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pullback import nn
from pullback._core import Tensor
from pullback.vision.models._builders import builder


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """Pairs of a convolution and a norm, named conv1, bn1 and so on, with a shortcut around them."""

    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        for number, conv in enumerate(self._convolutions(inplanes, planes, stride, groups, base_width, dilation), 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", (norm_layer or nn.BatchNorm2d)(conv.out_channels))
            if number == self._relu_after:
                self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    expansion = _relu_after = 1

    @staticmethod
    def _convolutions(inplanes: int, planes: int, stride: int, groups: int, base_width: int, dilation: int) -> Any:
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("BasicBlock only supports groups=1, base_width=64 and dilation=1")
        return conv3x3(inplanes, planes, stride), conv3x3(planes, planes)

    def forward(self, x: Tensor) -> Tensor:
        return self._join(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    expansion, _relu_after = 4, 3

    @classmethod
    def _convolutions(cls, inplanes: int, planes: int, stride: int, groups: int, base_width: int, dilation: int) -> Any:
        width = planes * base_width // 64 * groups
        narrow, widen = conv1x1(inplanes, width), conv1x1(width, planes * cls.expansion)
        return narrow, conv3x3(width, width, stride, groups, dilation), widen

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn1(self.conv1(x)))
        return self._join(self.bn3(self.conv3(self.relu(self.bn2(self.conv2(narrow))))), x)


class ResNet(nn.Module):
    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = self._norm_layer(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        dilated = [False, *(replace_stride_with_dilation or [False] * 3)]
        for stage, (count, dilate) in enumerate(zip(layers, dilated, strict=True)):
            self.add_module(f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1, dilate))
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                last = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> nn.Sequential:
        stage, shortcut, dilation, width = nn.Sequential(), None, self.dilation, planes * block.expansion
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if stride != 1 or self.inplanes != width:
            shortcut = nn.Sequential(conv1x1(self.inplanes, width, stride), self._norm_layer(width))
        for _ in range(blocks):
            options = self.groups, self.base_width, dilation, self._norm_layer
            stage.append(block(self.inplanes, planes, stride, shortcut, *options))
            self.inplanes, stride, shortcut, dilation = width, 1, None, self.dilation
        return stage

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


resnet18 = builder("ResNet18", ResNet, BasicBlock, (2, 2, 2, 2))
resnet34 = builder("ResNet34", ResNet, BasicBlock, (3, 4, 6, 3))
resnet50 = builder("ResNet50", ResNet, Bottleneck, (3, 4, 6, 3))
resnet101 = builder("ResNet101", ResNet, Bottleneck, (3, 4, 23, 3))
resnet152 = builder("ResNet152", ResNet, Bottleneck, (3, 8, 36, 3))
