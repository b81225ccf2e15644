"""Semantic FPN. Kirillov et al., "Panoptic Feature Pyramid Networks", CVPR 2019."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.models.backbone import Backbone
from trainables.models.conv_unit import ConvUnit


def bilinear(maps: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=False)


class Pyramid(nn.Module):
    def __init__(self, backbone_widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in backbone_widths)
        self.smoothers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in backbone_widths)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = [lateral(each) for lateral, each in zip(self.laterals, maps, strict=True)]
        for finer in reversed(range(len(levels) - 1)):
            levels[finer] = levels[finer] + F.interpolate(levels[finer + 1], levels[finer].shape[2:])
        return [smoother(level) for smoother, level in zip(self.smoothers, levels, strict=True)]


class Head(nn.Module):
    """Brings each level to the finest one's size, a convolution and a doubling at a time, and sums them."""

    def __init__(self, levels: int, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.ladders = nn.ModuleList(
            nn.Sequential(*(ConvUnit(width if rung else inputs, width) for rung in range(max(1, level))))
            for level in range(levels)
        )
        self.dropout = nn.Dropout2d(0.1)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        total = self.ladders[0](levels[0])
        for level in range(1, len(levels)):
            features = levels[level]
            for unit, finer in zip(self.ladders[level].children(), levels[level - 1 :: -1], strict=True):
                features = bilinear(unit(features), finer.shape[2:])
            total = total + features
        return self.classifier(self.dropout(total))


class SemanticFPN(nn.Module):
    def __init__(self, backbone: Backbone, classes: int, neck_width: int, head_width: int) -> None:
        super().__init__()
        if len(backbone.heights) < 2:
            raise InputError("model.name: Semantic FPN needs a backbone with several maps, such as resnet50.")
        self.one_scale = len(set(backbone.heights)) == 1 and backbone.coarsest_area > 1
        self.backbone = backbone
        self.neck = Pyramid(backbone.widths, neck_width)
        self.head = Head(len(backbone.widths), neck_width, head_width, classes)

    def levels(self, inputs: Tensor) -> list[Tensor]:
        maps = self.backbone(inputs)
        if self.one_scale:
            # A plain ViT's maps are spread over the scales that a convolutional network has.
            scales = [2.0**power for power in range(len(maps) - 2, -2, -1)]
            maps = [
                bilinear(each, [math.ceil(side * scale) for side in each.shape[2:]])
                for each, scale in zip(maps, scales, strict=True)
            ]
        return self.neck(maps)

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits at the finest level's size."""
        return self.head(self.levels(inputs))
