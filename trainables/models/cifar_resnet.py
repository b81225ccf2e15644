"""The ResNets that He et al. (2016) built for CIFAR, with shortcuts that have no parameters."""

import torch.nn.functional as F
from torch import Tensor, nn

from trainables.models.conv_unit import ConvUnit
from trainables.models.staged import StagedNet

WIDTHS = (16, 32, 64)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        first = ConvUnit(inputs, outputs, stride=2 if self.added_channels else 1)
        self.residual = ConvUnit(outputs, outputs, before=first)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.added_channels:
            return self.residual(inputs, inputs)
        quarter = F.avg_pool2d(inputs, 1, 2)
        # Padding channels-first would put the gradients in a slow layout.
        return self.residual(inputs, F.pad(quarter.movedim(1, -1), [self.added_channels // 2] * 2).movedim(-1, 1))


class CifarResNet(StagedNet):
    def __init__(self, channels: int, classes: int, *, depth: int) -> None:
        further_blocks = (depth - 2) // 6 - 1
        stages = [
            nn.Sequential(BasicBlock(inputs, width), *(BasicBlock(width, width) for _ in range(further_blocks)))
            for inputs, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        ]
        stages[0].insert(0, ConvUnit(channels, WIDTHS[0]))
        super().__init__(stages, WIDTHS, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight)
