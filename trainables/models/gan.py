"""Generators and discriminators. Both take a label, which is always 0 unless the GAN is conditional."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from trainables.errors import InputError

NOISE_SIZE = 128


class ConditionalNorm(nn.Module):
    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width, affine=False)
        self.gain, self.shift = nn.Embedding(labels, width), nn.Embedding(labels, width)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.norm(inputs) * (1 + self.gain(labels))[..., None, None] + self.shift(labels)[..., None, None]


class Generator(nn.Module):
    def __init__(self, seed_shape: tuple[int, int, int], blocks: list[nn.Module], to_pixels: nn.Module) -> None:
        super().__init__()
        self.seed_shape = seed_shape
        self.project = nn.Linear(NOISE_SIZE, seed_shape[0] * seed_shape[1] * seed_shape[2])
        self.blocks, self.to_pixels = nn.ModuleList(blocks), to_pixels

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        width, *size = self.seed_shape
        features = self.project(noise).view(len(noise), *size, width).movedim(-1, 1)
        for block in self.blocks:
            features = block(features, labels)
        return self.to_pixels(features).tanh()


class Discriminator(nn.Module):
    """The label enters by projection (Miyato and Koyama, 2018)."""

    def __init__(self, body: nn.Module, width: int, labels: int) -> None:
        super().__init__()
        self.body, self.score, self.label_direction = body, nn.Linear(width, 1), nn.Embedding(labels, width)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        features = self.body(images)
        return self.score(features)[:, 0] + (self.label_direction(labels) * features).sum(1)


def initialised(network: nn.Module, normalise: tuple[type[nn.Module], ...]) -> nn.Module:
    """With weights from N(0, 0.02²), and spectral normalisation on the layers of the kinds in `normalise`."""
    for layer in list(network.modules()):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.Embedding):
            nn.init.normal_(layer.weight, std=0.02)
        if isinstance(layer, normalise):
            spectral_norm(layer)
    return network


class DoublingBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, labels: int) -> None:
        super().__init__()
        self.norm, self.enlarge = ConditionalNorm(inputs, labels), nn.ConvTranspose2d(inputs, outputs, 4, 2, padding=1)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.enlarge(F.relu(self.norm(inputs, labels)))


def small_gan(channels: int, size: tuple[int, int], labels: int, width: int = 16) -> tuple[nn.Module, nn.Module]:
    """Three doublings and three halvings, with a spectrally normalised discriminator."""
    if size[0] % 8 or size[1] % 8:
        raise InputError(f"data.size: small_gan needs sides that are multiples of 8, such as 32, got {list(size)}.")
    widths, seed_size = [channels, width, 2 * width, 4 * width], (size[0] // 8, size[1] // 8)
    blocks: list[nn.Module] = [DoublingBlock(inputs, outputs, labels) for inputs, outputs in pairwise(widths[::-1])]
    halvings = (
        nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, padding=1), nn.LeakyReLU(0.2))
        for inputs, outputs in pairwise(widths)
    )
    discriminator = Discriminator(
        nn.Sequential(*halvings, nn.Flatten()), widths[-1] * seed_size[0] * seed_size[1], labels
    )
    generator = Generator((widths[-1], *seed_size), blocks, nn.Identity())
    return initialised(generator, ()), initialised(discriminator, (nn.Conv2d, nn.Linear, nn.Embedding))
