"""Guo et al., "Visual Attention Network", 2022."""

from collections import OrderedDict
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD
from trainables.models.residual import ScaledBlock, rising_drop_rates
from trainables.models.staged import StagedNet

# Widths and depths.
SIZES = {
    "b0": ((32, 64, 160, 256), (3, 3, 5, 2)),
    "b1": ((64, 128, 320, 512), (2, 2, 4, 2)),
    "b2": ((64, 128, 320, 512), (3, 3, 12, 3)),
    "b3": ((64, 128, 320, 512), (3, 5, 27, 3)),
}
MLP_RATIOS = (8, 8, 4, 4)


def _depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)


class LargeKernelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj_1 = nn.Conv2d(width, width, 1)
        self.kernel = nn.Sequential(
            OrderedDict(
                conv0=_depthwise(width, 5), conv_spatial=_depthwise(width, 7, 3), conv1=nn.Conv2d(width, width, 1)
            )
        )
        self.proj_2 = nn.Conv2d(width, width, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        gate = F.gelu(self.proj_1(inputs))
        return inputs + self.proj_2(gate * self.kernel(gate))


class ChannelNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.movedim(1, -1)).movedim(-1, 1)


def _block(width: int, ratio: int, drop_path: float) -> ScaledBlock:
    hidden = ratio * width
    layers = OrderedDict(
        fc1=nn.Conv2d(width, hidden, 1), dwconv=_depthwise(hidden, 3), act=nn.GELU(), fc2=nn.Conv2d(hidden, width, 1)
    )
    norms = [nn.BatchNorm2d(width), nn.BatchNorm2d(width)]
    return ScaledBlock(norms, LargeKernelAttention(width), nn.Sequential(layers), torch.full((width,), 0.01), drop_path)


class VAN(StagedNet):
    pretrained_statistics = (IMAGENET_MEAN, IMAGENET_STD)
    published_names: ClassVar = {
        **{rf"^patch_embed{stage + 1}\.": f"stages.{stage}.embed_" for stage in range(4)},
        **{rf"^block{stage + 1}\.": f"stages.{stage}.blocks." for stage in range(4)},
        **{rf"^norm{stage + 1}\.": f"stages.{stage}.norm." for stage in range(4)},
        r"\.attn\.": ".mixer.",
        r"\.spatial_gating_unit\.": ".kernel.",
        r"\.dwconv\.dwconv\.": ".dwconv.",
    }

    def __init__(self, channels: int, classes: int, *, size: str, drop_path_rate: float = 0.0) -> None:
        widths, depths = SIZES[size]
        stages = []
        for stage, rates in enumerate(rising_drop_rates(drop_path_rate, depths)):
            inputs, width = (channels, *widths)[stage : stage + 2]
            kernel, stride = (3, 2) if stage else (7, 4)
            layers = OrderedDict(
                embed_proj=nn.Conv2d(inputs, width, kernel, stride, padding=kernel // 2),
                embed_norm=nn.BatchNorm2d(width),
                blocks=nn.Sequential(*(_block(width, MLP_RATIOS[stage], rate) for rate in rates)),
                norm=ChannelNorm(width, eps=1e-6),
            )
            stages.append(nn.Sequential(layers))
        super().__init__(stages, widths, classes)
