"""The ResNets that He et al. (2016) built for CIFAR, with shortcuts that have no parameters."""

import torch.nn.functional as F
from torch import Tensor, nn

from trainables.models.staged import StagedNet, conv_norm_relu

WIDTHS = (16, 32, 64)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        self.residual = nn.Sequential(
            conv_norm_relu(inputs, outputs, stride=2 if self.added_channels else 1),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        shortcut = inputs
        if self.added_channels:
            half = self.added_channels // 2
            shortcut = F.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, half, half))
        return F.relu(self.residual(inputs) + shortcut, inplace=True)


class CifarResNet(StagedNet):
    def __init__(self, channels: int, classes: int, *, depth: int) -> None:
        further_blocks = (depth - 2) // 6 - 1
        stages = [
            nn.Sequential(BasicBlock(inputs, width), *(BasicBlock(width, width) for _ in range(further_blocks)))
            for inputs, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        ]
        stages[0].insert(0, conv_norm_relu(channels, WIDTHS[0]))
        super().__init__(stages, WIDTHS, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight)
