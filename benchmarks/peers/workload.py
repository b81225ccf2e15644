"""The data, networks and loss that the peers share."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor, nn

BATCH = 128
# For the clothing photographs.
PRETRAINED, SIDE, LEFT_OUT = "resnet18.a1_in1k", 96, ["Not sure", "Other", "Skip"]


@dataclass(frozen=True)
class Workload:
    name: str
    path: str
    trials: int
    epochs: int

    @property
    def is_cifar(self) -> bool:
        return self.name == "cifar"

    @property
    def batch(self) -> int:
        return BATCH if self.is_cifar else 32

    def split(self, name: str) -> tuple[list[bytes] | list[Path], np.ndarray]:
        """Encoded images or files, as the source has them, and their labels."""
        if self.is_cifar:
            table = pq.read_table(Path(self.path, f"{name}.parquet"))
            return [cell["bytes"] for cell in table["image"].to_pylist()], table["label"].to_numpy().copy()
        files, rows = zip(*photographs(Path(self.path)), strict=True)
        labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
        chosen = [number for number, row in enumerate(rows) if row["split"] == name]
        return [files[number] for number in chosen], labels[chosen]

    def optimizer(self, model: nn.Module, steps: int) -> tuple[torch.optim.SGD, torch.optim.lr_scheduler.LRScheduler]:
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
        return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps * self.epochs)

    def network(self) -> nn.Module:
        if self.is_cifar:
            return resnet(8)
        import timm

        return timm.create_model(PRETRAINED, pretrained=True, num_classes=17)


def photographs(table: Path) -> list[tuple[Path, dict[str, str]]]:
    with table.open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] not in LEFT_OUT]
    return [(table.parent / "images" / f"{row['image']}.jpg", row) for row in rows]


def as_image(stored: bytes | Path) -> Image.Image:
    if isinstance(stored, bytes):
        return Image.open(io.BytesIO(stored)).convert("RGB")
    return ImageOps.fit(Image.open(stored).convert("RGB"), (SIDE, SIDE), Image.Resampling.BILINEAR)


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
