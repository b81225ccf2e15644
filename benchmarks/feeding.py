"""Batches from JPEG files that are too many to cache, beside a tuned torchvision DataLoader."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import datasets, io
from torchvision.transforms import v2

from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD
from trainables.data.augment import Augment
from trainables.data.feed import Feed
from trainables.data.files.listing import image_files
from trainables.data.images import ImageList
from trainables.data.preprocessing import Preprocessing
from trainables.training.hardware import Hardware

SIDE, IMAGES, BATCH = 224, 2048, 64


def feeding(scratch: Path, photos: Path, cores: int) -> None:
    """Both give normalised float batches, with a random resized crop and a flip. The fastest loader counts."""
    sources, folder = image_files(photos), scratch / "jpegs"
    (folder / "all").mkdir(parents=True)
    for number in range(IMAGES):
        with Image.open(sources[number % len(sources)]) as photo:
            photo.convert("RGB").resize((SIDE, SIDE)).save(folder / f"all/{number}.jpg", quality=90)
    os.environ.update(FAIRTRIAL_CACHE=str(scratch), FAIRTRIAL_CACHE_GB="0")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    contenders = {
        f"DataLoader, {name}, {workers} workers": _loader(folder, read, workers)
        for name, read in {"Pillow": datasets.folder.pil_loader, "torchvision.io": io.decode_image}.items()
        for workers in (0, cores)
    }
    Hardware("cpu", "float32", cores).activate()
    preprocessing = Preprocessing(
        channels=3, size=(SIDE, SIDE), fit="crop", crop_share=1, mean=IMAGENET_MEAN, std=IMAGENET_STD
    )
    images = {"train": ImageList.of_files(image_files(folder))}
    feed = Feed(images, preprocessing, Augment(resized_crop=0.08, flip=True), "cpu")
    contenders["fairtrial"] = lambda: feed.augmented(torch.randperm(IMAGES).split(BATCH), torch.Generator())
    for name, batches in contenders.items():
        rates = []
        for _ in range(4):
            started = time.monotonic()
            rates.append(sum(map(len, batches())) / (time.monotonic() - started))
        print(f"{name}: {median(rates[1:]):.0f} images a second", flush=True)


def _loader(folder: Path, read: Callable[..., object], workers: int) -> Callable[[], Iterable[Tensor]]:
    """Bytes pass between the processes, and each batch is normalised whole."""
    moves = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])
    images = datasets.ImageFolder(folder, moves, loader=read)
    loader = DataLoader(images, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    mean, std = (255 * torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
    return lambda: (pixels.float().sub_(mean).div_(std) for pixels, _ in loader)
