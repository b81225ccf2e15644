"""Tuned DataLoaders: workers that persist, bytes between the processes, and each batch normalised whole."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import io
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

MEAN, STD = (255 * torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
VOID = 255


def with_pillow(path: Path, covering: int | None = None) -> Tensor:
    with Image.open(path) as image:
        if covering:
            image.draft("RGB", (covering, covering))
        return functional.pil_to_tensor(image)


def with_torchvision(path: Path) -> Tensor:
    return io.decode_image(str(path))


class Crops(Dataset[tuple[Tensor, int]]):
    def __init__(self, files: list[Path], read: Callable[[Path], Tensor], side: int) -> None:
        self.files, self.read = files, read
        self.moves = v2.Compose([v2.RandomResizedCrop(side), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.moves(self.read(self.files[row])), 0


class Scenes(Dataset[tuple[Tensor, Tensor]]):
    """MMSegmentation's recipe for ADE20K."""

    def __init__(self, images: list[Path], masks: list[Path]) -> None:
        self.images, self.masks = images, masks

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        image, mask = with_torchvision(self.images[row]), with_torchvision(self.masks[row])
        factor = random.uniform(0.5, 2) * min(2048 / max(image.shape[1:]), 512 / min(image.shape[1:]))
        size = [round(side * factor) for side in image.shape[1:]]
        image, mask = functional.resize(image, size), functional.resize(mask, size, InterpolationMode.NEAREST_EXACT)
        for _ in range(10):
            top, left = (random.randint(0, max(0, side - 512)) for side in size)
            labels = mask[0, top : top + 512, left : left + 512]
            counts = labels.flatten().bincount()
            if max(size) <= 512 or counts.max() < 0.75 * counts.sum():
                break
        image = image[:, top : top + 512, left : left + 512]
        if random.random() < 0.5:
            image, labels = image.flip(-1), labels.flip(-1)
        padding = [0, 0, 512 - image.shape[2], 512 - image.shape[1]]
        return functional.pad(_jittered(image), padding, 116), functional.pad(labels[None], padding, VOID)[0]


def _jittered(image: Tensor) -> Tensor:
    """Each change half of the time, on planes of bytes. Hue goes through Pillow, which is faster at it."""
    image = image.contiguous()
    if random.random() < 0.5:
        image = image.short().add_(random.randint(-32, 32)).clamp_(0, 255).byte()
    if random.random() < 0.5:
        image = functional.adjust_brightness(image, random.uniform(0.5, 1.5))
    if random.random() < 0.5:
        image = functional.adjust_saturation(image, random.uniform(0.5, 1.5))
    if random.random() < 0.5:
        turned = functional.adjust_hue(functional.to_pil_image(image), random.uniform(-0.1, 0.1))
        image = functional.pil_to_tensor(turned)
    return image


def epochs_of(data: Dataset[Any], batch_size: int, workers: int) -> Callable[[], Iterator[Tensor]]:
    loader = DataLoader(data, batch_size, shuffle=True, num_workers=workers, persistent_workers=True)

    def epoch() -> Iterator[Tensor]:
        # More threads would spin on the workers' cores.
        torch.set_num_threads(1)
        for pixels, labels in loader:
            labels.long()
            yield pixels.float().sub_(MEAN).div_(STD)

    return epoch
