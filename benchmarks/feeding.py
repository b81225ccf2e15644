"""Augmented, normalised batches for a model that costs nothing, beside tuned torchvision DataLoaders."""

import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor

from benchmarks.peers import loaders
from trainables.config import DataSettings
from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD, Expectations
from trainables.data.augment import Augment
from trainables.data.feed import Feed
from trainables.data.files.listing import image_files
from trainables.data.images import ImageList
from trainables.data.preprocessing import Fit, Preprocessing, choose_preprocessing
from trainables.data.segmentation.dataset import Masked
from trainables.data.segmentation.feed import MaskedFeed
from trainables.data.segmentation.masks import MaskDecoder
from trainables.data.segmentation.transforms import JointAugment
from trainables.training.hardware import Hardware

SIDE, ROUNDS = 224, 3

Epoch = Callable[[], Iterable[Tensor]]


def feeding(scratch: Path, photos: Path, cores: int, cases: str = "photos,ade20k,large") -> None:
    """The peers share the process, so they too get fairtrial's settings of the allocator."""
    os.environ["FAIRTRIAL_CACHE"] = str(scratch / "cache")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    Hardware("cpu", "float32", cores).activate()
    tiles = [Image.open(path).convert("RGB") for path in image_files(photos)[:200]]
    for case in cases.split(","):
        (folder := scratch / case).mkdir()
        {"photos": _photos, "ade20k": _ade20k, "large": _large}[case](folder, tiles, cores)


def _photos(folder: Path, tiles: list[Image.Image], cores: int) -> None:
    files = _write_mosaics(folder, tiles, 2048, (500, 375))
    readers = {"Pillow": loaders.with_pillow, "torchvision.io": loaders.with_torchvision}
    _compare("224 px crops of 500 x 375 JPEGs", _croppers(files, readers, 64, cores), cores)


def _large(folder: Path, tiles: list[Image.Image], cores: int) -> None:
    files = _write_mosaics(folder, tiles, 32, (4000, 3000))
    readers = {"Pillow's draft mode": partial(loaders.with_pillow, covering=SIDE)}
    _compare("224 px crops of 12-megapixel JPEGs", _croppers(files, readers, 4, cores), cores)
    images = ImageList.of_files(files[:8])
    for reduced in (False, True):
        decoder, started = replace(_preprocessing(images, SIDE, "crop").decoder, reduced=reduced), time.process_time()
        decoded = [decoder(ref) for ref in images.refs]
        milliseconds = 1000 * (time.process_time() - started) / len(decoded)
        print(f"  decoding one at {'reduced' if reduced else 'full'} size: {milliseconds:.0f} ms")


def _ade20k(folder: Path, tiles: list[Image.Image], cores: int) -> None:
    """The presets' recipe, on images of ADE20K's usual size. The masks are blobs that follow the brightness."""
    files = _write_mosaics(folder, tiles, 256, (683, 512))
    masks = [file.with_suffix(".png") for file in files]
    for file, mask in zip(files, masks, strict=True):
        with Image.open(file) as image:
            image.convert("L").resize((8, 6)).resize(image.size).point(lambda value: value // 16).save(mask)
    images = ImageList.of_files(files)
    split = Masked(images, ImageList.of_files(masks), MaskDecoder(tuple(range(150))), np.zeros(0))
    recipe = JointAugment(scale=(0.5, 2), max_class_share=0.75, flip=True, jitter=True)
    contenders: dict[str, Epoch] = {"DataLoader": loaders.epochs_of(loaders.Scenes(files, masks), 16, cores)}

    def epoch(feed: MaskedFeed) -> Iterator[Tensor]:
        return (inputs for inputs, _ in feed.augmented(_shuffled(len(files), 16), torch.default_generator))

    for name in _kinds_of_store():
        feed = MaskedFeed({"train": split}, _preprocessing(images, 512, "original"), recipe, (2048, 512), "cpu")
        feed.stores("train")
        contenders[name] = partial(epoch, feed)
    _compare("The ADE20K recipe", contenders, cores)


def _croppers(
    files: list[Path], readers: Mapping[str, Callable[..., Tensor]], batch_size: int, cores: int
) -> dict[str, Epoch]:
    """Random resized crops with flips."""
    contenders: dict[str, Epoch] = {
        f"DataLoader with {name}": loaders.epochs_of(loaders.Crops(files, read, SIDE), batch_size, cores)
        for name, read in readers.items()
    }

    def epoch(feed: Feed) -> Iterator[Tensor]:
        return feed.augmented(_shuffled(len(files), batch_size), torch.default_generator)

    images = ImageList.of_files(files)
    for name in _kinds_of_store():
        feed = Feed(
            {"train": images}, _preprocessing(images, SIDE, "crop"), Augment(resized_crop=0.08, flip=True), "cpu"
        )
        feed.training_store()
        contenders[name] = partial(epoch, feed)
    return contenders


def _kinds_of_store() -> Iterator[str]:
    """Streaming is first, since pixels that are already cached would be used."""
    for name, gigabytes in {"fairtrial, streamed": "0", "fairtrial, cached": "10"}.items():
        os.environ["FAIRTRIAL_CACHE_GB"] = gigabytes
        yield name


def _compare(title: str, contenders: dict[str, Epoch], cores: int) -> None:
    """They take turns. The first round warms up."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    costs: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, epoch in contenders.items():
            torch.set_num_threads(cores)
            started, spent = time.monotonic(), _cpu_seconds()
            count = sum(map(len, epoch()))
            rates[name].append(count / (time.monotonic() - started))
            costs[name].append(1000 * (_cpu_seconds() - spent) / count)
    best = max(median(each[1:]) for name, each in rates.items() if name.startswith("DataLoader"))
    print(title)
    for name in contenders:
        rate, cost = median(rates[name][1:]), median(costs[name][1:])
        print(f"  {name}: {rate:.0f} images a second, {rate / best:.2f}x, {cost:.2f} ms of CPU each", flush=True)


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def _write_mosaics(folder: Path, tiles: list[Image.Image], count: int, size: tuple[int, int]) -> list[Path]:
    """Of photographs side by side. Enlarged ones would lack detail, and so decode faster than a camera's."""
    draws, files = random.Random(0), [folder / f"{number}.jpg" for number in range(count)]
    step = min(side for tile in tiles for side in tile.size)
    for file in files:
        mosaic = Image.new("RGB", size)
        for top in range(0, size[1], step):
            for left in range(0, size[0], step):
                mosaic.paste(draws.choice(tiles), (left, top))
        mosaic.save(file, quality=90)
    return files


def _preprocessing(images: ImageList, side: int, fit: Fit) -> Preprocessing:
    expected = Expectations(statistics=(IMAGENET_MEAN, IMAGENET_STD), size=(side, side))
    return choose_preprocessing(DataSettings(format="folder"), images, expected, fit)


def _shuffled(count: int, batch_size: int) -> list[Tensor]:
    return list(torch.randperm(count).split(batch_size))
