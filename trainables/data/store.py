"""Decoded pixels: from a cache that all of a machine's trials share, or streamed when they are too many."""

import hashlib
import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Protocol, cast

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from trainables.data.decoding import Decoder
from trainables.data.images import ImageList
from trainables.storage.files import atomic, cache_folder, digest

# Raise this when decoding changes, so that no old pixels are served.
DECODING_VERSION = 2
# Several trials may share a GPU, and each keeps its own copy.
LARGEST_RESIDENT_BYTES = 512 * 2**20

# Images of shape (height, width, channels): one tensor if they all have the same size.
Pixels = Tensor | list[Tensor]


class ImageStore(Protocol):
    def batches(self, row_batches: Iterable[Tensor]) -> Iterator[Pixels]: ...


class StreamedImages:
    """Decodes each batch in threads, while the one before it trains."""

    def __init__(self, images: ImageList, decoder: Decoder) -> None:
        self.images, self.decoder = images, decoder

    def batches(self, row_batches: Iterable[Tensor]) -> Iterator[Pixels]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoding = (pool.map(self.decoder, self.images.take(rows.tolist()).refs) for rows in row_batches)
            current = next(decoding, None)
            while current is not None:
                upcoming = next(decoding, None)
                yield _collate(list(current))
                current = upcoming


class CachedImages:
    """A memory-mapped file of pixels, so processes share one copy."""

    def __init__(self, path: Path) -> None:
        self.pixels = np.memmap(path, dtype=np.uint8, mode="r").view(np.ndarray)
        self.shapes = np.load(path.with_suffix(".npy"))
        self.spans = list(pairwise([0, *self.shapes.prod(1).cumsum().tolist()]))
        self.uniform = bool((self.shapes == self.shapes[0]).all())

    @staticmethod
    def write(path: Path, batches: Iterable[Pixels]) -> None:
        shapes = []
        with atomic(path) as partial, partial.open("wb") as file:
            for batch in batches:
                for image in batch:
                    file.write(image.numpy().tobytes())
                    shapes.append(image.shape)
            write_array(path.with_suffix(".npy"), np.array(shapes))

    def batches(self, row_batches: Iterable[Tensor]) -> Iterator[Pixels]:
        for rows in row_batches:
            if self.uniform:
                yield torch.from_numpy(self.pixels.reshape(-1, *self.shapes[0])[rows.numpy()])
            else:
                yield _collate([self._image(row) for row in rows.tolist()])

    def _image(self, row: int) -> np.ndarray:
        start, end = self.spans[row]
        return self.pixels[start:end].reshape(self.shapes[row]).copy()


class ResidentImages:
    """Images of one size on a device, so that a step copies only row numbers to it."""

    def __init__(self, cached: CachedImages, device: str) -> None:
        self.pixels = torch.tensor(cached.pixels, device=device).view(-1, *cached.shapes[0])

    def batches(self, row_batches: Iterable[Tensor]) -> Iterator[Pixels]:
        for rows in row_batches:
            yield self.pixels[rows.to(self.pixels.device, non_blocking=True)]


def nearest_to(device: str, store: ImageStore) -> ImageStore:
    small = isinstance(store, CachedImages) and store.uniform and store.pixels.nbytes <= LARGEST_RESIDENT_BYTES
    return ResidentImages(cast(CachedImages, store), device) if small and device != "cpu" else store


def open_store(images: ImageList, decoder: Decoder) -> ImageStore:
    """Both kinds of store give the same pixels, so the choice changes no result."""
    folder = cache_folder() / "decoded"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{digest([DECODING_VERSION, images.digest, repr(decoder)])}.pixels"
    streamed = StreamedImages(images, decoder)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            if decoder.bytes_for(images.sizes) > _cache_limit(folder):
                # Decoded once all the same, so that a corrupt image is found now and not hours into a study.
                if not (checked := path.with_suffix(".checked")).exists():
                    deque(streamed.batches(in_order(len(images), 64)), maxlen=0)
                    checked.touch()
                return streamed
            CachedImages.write(path, streamed.batches(in_order(len(images), 64)))
    return CachedImages(path)


def memory_mapped(array: np.ndarray) -> np.ndarray:
    """The same values from a file in the cache, so that a machine's workers do not each hold a copy."""
    array = np.ascontiguousarray(array)
    name = digest([hashlib.sha256(array.data).hexdigest(), array.shape, array.dtype.str])
    path = cache_folder() / "arrays" / f"{name}.npy"
    if not path.exists():
        write_array(path, array)
    return np.load(path, mmap_mode="r").view(np.ndarray)


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        np.save(file, array)


def in_order(count: int, batch_size: int) -> tuple[Tensor, ...]:
    return torch.arange(count).split(batch_size)


def _cache_limit(folder: Path) -> float:
    if gigabytes := os.environ.get("FAIRTRIAL_CACHE_GB"):
        return float(gigabytes) * 1e9
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(memory, shutil.disk_usage(folder).free) / 2


def _collate(images: list[np.ndarray]) -> Pixels:
    if len({image.shape for image in images}) == 1:
        return torch.from_numpy(np.stack(images))
    return [torch.from_numpy(image) for image in images]
