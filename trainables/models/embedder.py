"""The re-identification network: a backbone, pooling, the BatchNorm neck and an identity classifier."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.models.backbone import Backbone

Pooling = Literal["max_and_mean", "max", "mean"]
POOLS: dict[Pooling, list[Any]] = {
    "max_and_mean": [torch.amax, torch.mean],
    "max": [torch.amax],
    "mean": [torch.mean],
}


class Embedder(nn.Module):
    def __init__(self, backbone: Backbone, pooling: Pooling, identities: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.pools = POOLS[pooling]
        self.width = backbone.widths[-1] * len(self.pools)
        self.neck = nn.BatchNorm1d(self.width)
        self.classifier = nn.Linear(self.width, identities)
        nn.init.normal_(self.classifier.weight, std=0.001)
        nn.init.zeros_(self.classifier.bias)

    def embed(self, inputs: Tensor) -> Tensor:
        """For images, or for clips of shape (rows, channels, frames, height, width), averaged over their frames."""
        frames = inputs.transpose(1, 2).flatten(0, 1) if inputs.ndim == 5 else inputs
        last_map = self.backbone(frames)[-1]
        pooled = torch.cat([pool(last_map, (2, 3)) for pool in self.pools], 1)
        return self.neck(pooled.view(len(inputs), -1, self.width).mean(1))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.embed(inputs))


def keep_resolution_in_last_stage(backbone: Backbone) -> None:
    stage = getattr(backbone.network, "layer4", None)
    strided = [module for module in stage.modules() if getattr(module, "stride", 1) in (2, (2, 2))] if stage else []
    convolutions = [module for module in strided if isinstance(module, nn.Conv2d)]
    if not convolutions or any(isinstance(module, nn.AvgPool2d) for module in strided):
        raise InputError("model.last_stride: 1 works with timm's plain ResNets, such as resnet50. Use 2.")
    for convolution in convolutions:
        convolution.stride = (1, 1)
