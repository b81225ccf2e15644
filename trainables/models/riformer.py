"""RIFormer-S12: PoolFormer with an affine map in place of its token mixer. Wang et al., CVPR 2023."""

from collections import OrderedDict
from typing import ClassVar

import torch
from torch import Tensor, nn

from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD
from trainables.models.residual import ScaledBlock, rising_drop_rates
from trainables.models.staged import StagedNet

WIDTHS = (64, 128, 320, 512)
DEPTHS = (2, 2, 6, 2)


class AffineMixer(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 1, groups=width)

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) - inputs


def _block(width: int, drop_path: float) -> ScaledBlock:
    layers = OrderedDict(fc1=nn.Conv2d(width, 4 * width, 1), act=nn.GELU(), fc2=nn.Conv2d(4 * width, width, 1))
    norms = [nn.GroupNorm(1, width), nn.GroupNorm(1, width)]
    return ScaledBlock(norms, AffineMixer(width), nn.Sequential(layers), torch.full((width,), 1e-5), drop_path)


class RIFormer(StagedNet):
    pretrained_statistics = (IMAGENET_MEAN, IMAGENET_STD)
    published_names: ClassVar = {
        r"^patch_embed\.proj\.": "stages.0.embed.",
        **{rf"^network\.{2 * stage - 1}\.proj\.": f"stages.{stage}.embed." for stage in (1, 2, 3)},
        **{rf"^network\.{2 * stage}\.": f"stages.{stage}.blocks." for stage in range(4)},
        r"^norm6\.": "stages.3.norm.",
        r"\.token_mixer\.affine\.": ".mixer.",
    }

    def __init__(self, channels: int, classes: int, drop_path_rate: float = 0.0) -> None:
        stages = []
        for stage, rates in enumerate(rising_drop_rates(drop_path_rate, DEPTHS)):
            inputs, width = (channels, *WIDTHS)[stage : stage + 2]
            embed = nn.Conv2d(inputs, width, 3, 2, padding=1) if stage else nn.Conv2d(inputs, width, 7, 4, padding=2)
            blocks = nn.Sequential(*(_block(width, rate) for rate in rates))
            stages.append(nn.Sequential(OrderedDict(embed=embed, blocks=blocks)))
        stages[-1].add_module("norm", nn.GroupNorm(1, WIDTHS[-1]))
        super().__init__(stages, WIDTHS, classes)
