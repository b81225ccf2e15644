"""A few convolutions, for small images and quick studies."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from trainables.models.conv_unit import ConvUnit
from trainables.models.staged import StagedNet

GRID = 3


class SmallCNN(StagedNet):
    """The head reads a 3 by 3 grid, since so shallow a net cannot tell positions apart by itself."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int] = (16, 32, 64)) -> None:
        stages = [ConvUnit(channels, widths[0])]
        stages += (ConvUnit(*pair, before=nn.MaxPool2d(2, ceil_mode=True)) for pair in pairwise(widths))
        super().__init__(stages, widths, 0)
        if classes:
            self.head = nn.Linear(widths[-1] * GRID**2, classes)

    def pool(self, last_map: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(last_map, GRID).flatten(1)
