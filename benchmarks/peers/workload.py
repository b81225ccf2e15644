"""The data, networks and loss that the peers share."""

import gzip
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

BATCH = 128


@dataclass(frozen=True)
class Workload:
    name: str
    path: str
    trials: int
    epochs: int

    @property
    def is_cifar(self) -> bool:
        return self.name == "cifar"

    def split(self, name: str) -> tuple[list[bytes] | np.ndarray, np.ndarray]:
        """Encoded images or arrays, as the source has them, and their labels."""
        if self.is_cifar:
            table = pq.read_table(Path(self.path, f"{name}.parquet"))
            return [cell["bytes"] for cell in table["image"].to_pylist()], table["label"].to_numpy().copy()
        pixels, labels = (
            np.frombuffer(
                gzip.decompress(Path(self.path, f"train-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=skip
            )
            for kind, skip in (("images-idx3", 16), ("labels-idx1", 8))
        )
        pools = [np.random.default_rng(0).permutation(np.flatnonzero(labels == label)) for label in range(10)]
        rows = np.concatenate(
            [
                pool[: int(2000 * 0.01 ** (label / 9))] if name == "train" else pool[-200:]
                for label, pool in enumerate(pools)
            ]
        )
        return pixels.reshape(-1, 28, 28)[rows], labels[rows].astype(np.int64)

    def optimizer(self, model: nn.Module, steps: int) -> tuple[torch.optim.SGD, torch.optim.lr_scheduler.LRScheduler]:
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
        return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps * self.epochs)

    def network(self) -> nn.Module:
        if self.is_cifar:
            return resnet(8)
        layers = [*unit(1, 16), nn.MaxPool2d(2), *unit(16, 32), nn.MaxPool2d(2), *unit(32, 64)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(576, 10))


def as_image(stored: bytes | np.ndarray) -> Image.Image:
    return Image.open(io.BytesIO(stored)).convert("RGB") if isinstance(stored, bytes) else Image.fromarray(stored)


def unit(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.layers = nn.Sequential(*unit(inputs, outputs, outputs // inputs), *unit(outputs, outputs)[:2])

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding)) if self.padding else maps
        return F.relu(self.layers(maps) + shortcut, inplace=True)


def resnet(depth: int) -> nn.Module:
    widths = [width for width in (16, 32, 64) for _ in range((depth - 2) // 6)]
    blocks = map(Block, [16, *widths], widths)
    return nn.Sequential(*unit(3, 16), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100))


def zero_input_loss(model: nn.Module, images: Tensor, labels: Tensor, alpha: float) -> Tensor:
    logits = model(torch.cat([torch.zeros_like(images[:1]), images])).float()
    return F.cross_entropy(logits[1:], labels) + alpha * logits[0].std()
