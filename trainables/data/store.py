"""Decoded pixels: from a cache that all of a machine's trials share, or streamed when they are too many."""

import os
import shutil
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from trainables.data.decoding import Decoder
from trainables.data.files.cache import cached, is_cached
from trainables.data.files.progress import with_progress
from trainables.data.images import ImageList
from trainables.data.prefetch import mapped_ahead
from trainables.storage.files import cache_folder, digest
from trainables.training.hardware import usable_memory

# Raise this when decoding changes, so that no old pixels are served.
DECODING_VERSION = 4
# Several trials may share a GPU, and each keeps its own copy.
LARGEST_RESIDENT_BYTES = 512 * 2**20

# Images of shape (height, width, channels): one tensor if they all have the same size.
Pixels = Tensor | list[Tensor]


class ImageStore(Protocol):
    def read(self, rows: Tensor) -> Pixels:
        """Several threads may call it at once."""


class StreamedImages:
    """Decodes each image anew whenever it is read."""

    def __init__(self, images: ImageList, decoder: Decoder) -> None:
        self.images, self.decoder = images, decoder

    def read(self, rows: Tensor) -> Pixels:
        return _collate([self.decoder(self.images.refs[row]) for row in rows.tolist()])


class CachedImages:
    """A memory-mapped file of pixels, so processes share one copy."""

    def __init__(self, path: Path, count: int) -> None:
        content = np.memmap(path, dtype=np.uint8, mode="r").view(np.ndarray)
        # The file ends with each image's shape, as three 64-bit numbers.
        self.pixels, shapes = np.split(content, [-24 * count])
        self.shapes = shapes.copy().view(np.int64).reshape(count, 3)
        self.spans = list(pairwise([0, *self.shapes.prod(1).cumsum().tolist()]))
        self.uniform = bool((self.shapes == self.shapes[0]).all())

    @staticmethod
    def write(path: Path, images: Iterable[Tensor]) -> None:
        shapes = []
        with path.open("wb") as file:
            for image in images:
                file.write(image.numpy().tobytes())
                shapes.append(image.shape)
            file.write(np.array(shapes, np.int64).tobytes())

    def read(self, rows: Tensor) -> Pixels:
        if self.uniform:
            return torch.from_numpy(self.pixels.reshape(-1, *self.shapes[0])[rows.numpy()])
        return _collate([self._image(row) for row in rows.tolist()])

    def _image(self, row: int) -> np.ndarray:
        start, end = self.spans[row]
        return self.pixels[start:end].reshape(self.shapes[row]).copy()


class ResidentImages:
    """Images of one size on a device, so that a step copies only row numbers to it."""

    def __init__(self, cached: CachedImages, device: str) -> None:
        self.pixels = torch.tensor(cached.pixels, device=device).view(-1, *cached.shapes[0])

    def read(self, rows: Tensor) -> Pixels:
        return self.pixels[rows.to(self.pixels.device, non_blocking=True)]


def nearest_to(device: str, store: ImageStore) -> ImageStore:
    small = isinstance(store, CachedImages) and store.uniform and store.pixels.nbytes <= LARGEST_RESIDENT_BYTES
    return ResidentImages(cast(CachedImages, store), device) if small and device != "cpu" else store


def open_store(images: ImageList, decoder: Decoder) -> ImageStore:
    """Both kinds of store give the same pixels, so the choice changes no result."""
    name = f"decoded/{digest([DECODING_VERSION, images.digest, repr(decoder)])}.pixels"
    streamed = StreamedImages(images, decoder)
    if not is_cached(name) and decoder.bytes_for(images.sizes) > _cache_limit():
        # The survey has decoded them all. These are the ones that this decoder could still refuse.
        for extreme in (images.sizes.max(1) / images.sizes.min(1), [each.bits for each in images.facts]):
            decoder(images.refs[np.argmax(extreme)])
        return streamed

    def write(path: Path) -> None:
        decoded = chain.from_iterable(mapped_ahead(streamed.read, in_order(len(images), 16), torch.get_num_threads()))
        CachedImages.write(path, with_progress(decoded, len(images), "Decoding"))

    return CachedImages(cached(name, write), len(images))


def in_order(count: int, batch_size: int) -> tuple[Tensor, ...]:
    return torch.arange(count).split(batch_size)


def _cache_limit() -> float:
    if gigabytes := os.environ.get("FAIRTRIAL_CACHE_GB"):
        return float(gigabytes) * 1e9
    return min(usable_memory(), shutil.disk_usage(cache_folder()).free) / 2


def _collate(images: list[np.ndarray]) -> Pixels:
    if len({image.shape for image in images}) == 1:
        return torch.from_numpy(np.stack(images))
    return [torch.from_numpy(image) for image in images]
