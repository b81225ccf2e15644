"""BigGAN at 64 px as Choi et al. (2020) use it: no self-attention, shared embedding or hierarchical noise."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.models.gan import ConditionalNorm, Discriminator, Generator, initialised


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, labels: int) -> None:
        super().__init__()
        self.first_norm, self.first = ConditionalNorm(inputs, labels), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.second_norm, self.second = ConditionalNorm(outputs, labels), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        features = self.first(F.interpolate(F.relu(self.first_norm(inputs, labels)), scale_factor=2))
        features = self.second(F.relu(self.second_norm(features, labels)))
        return features + F.interpolate(self.shortcut(inputs), scale_factor=2)


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, first: bool, last: bool) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.Identity() if first else nn.ReLU(),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1)
        self.halve = nn.Identity() if last else nn.AvgPool2d(2)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.halve(self.residual(inputs) + self.shortcut(inputs))


class SpatialSum(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.sum((2, 3))


def biggan(channels: int, size: tuple[int, int], labels: int, width: int = 64) -> tuple[nn.Module, nn.Module]:
    if size != (64, 64):
        raise InputError(f"data.size: biggan makes images of 64 by 64, got {list(size)}. Use 64.")
    ups: list[nn.Module] = [
        UpBlock(width * wider, width * narrower, labels) for wider, narrower in pairwise((16, 16, 8, 4, 2))
    ]
    to_pixels = nn.Sequential(nn.BatchNorm2d(2 * width), nn.ReLU(), nn.Conv2d(2 * width, channels, 3, padding=1))
    widths = [channels, *(width * 2**stage for stage in range(5))]
    downs = (DownBlock(*pair, first=stage == 0, last=stage == 4) for stage, pair in enumerate(pairwise(widths)))
    discriminator = Discriminator(nn.Sequential(*downs, nn.ReLU(), SpatialSum()), widths[-1], labels)
    return (
        initialised(Generator((16 * width, 4, 4), ups, to_pixels), (nn.Conv2d, nn.Linear)),
        initialised(discriminator, (nn.Conv2d, nn.Linear, nn.Embedding)),
    )
