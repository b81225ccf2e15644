"""Batches of model inputs of one size. Rows of shape (clips, frames) give clips instead of images."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from trainables.data.augment import Augment, erased, resized_crop, shift_and_flip
from trainables.data.images import ImageList
from trainables.data.preprocessing import Preprocessing
from trainables.data.store import ImageStore, Pixels, StreamedImages, nearest_to, open_store
from trainables.data.transforms import transformed, transforms_of


class Feed:
    def __init__(
        self, splits: dict[str, ImageList], preprocessing: Preprocessing, augmentation: Augment, device: str
    ) -> None:
        self.splits, self.preprocessing, self.augmentation, self.device = splits, preprocessing, augmentation, device
        self.transforms = transforms_of(augmentation)
        self._stores: dict[tuple[str, str], ImageStore] = {}

    def store(self, split: str, fit: Literal["cover"] | None = None) -> ImageStore:
        decoder = replace(self.preprocessing.decoder, fit=fit or self.preprocessing.fit)
        if (split, decoder.fit) not in self._stores:
            store = open_store(self.splits[split], decoder)
            # Random resized crops and transforms go one image at a time, which the host does faster.
            self._stores[split, decoder.fit] = store if fit or self.transforms else nearest_to(self.device, store)
        return self._stores[split, decoder.fit]

    def training_store(self) -> ImageStore:
        """Random crops need the parts that a centre crop cuts off."""
        return self.store("train", None if self.augmentation.resized_crop is None else "cover")

    def augmented(self, row_batches: Iterable[Tensor], random: torch.Generator) -> Iterator[Tensor]:
        """Random numbers are drawn on the host, so a seed gives the same batches on any device."""
        settings, preprocessing = self.augmentation, self.preprocessing
        store = self.training_store()
        for rows, pixels in self._read(store, row_batches):
            with _one_thread() if isinstance(store, StreamedImages) else nullcontext():
                if settings.resized_crop is not None:
                    size, area = preprocessing.size, settings.resized_crop
                    pixels = torch.stack([resized_crop(image, size, area, random) for image in pixels])
                if self.transforms:
                    assert isinstance(pixels, Tensor)
                    pixels = transformed(pixels.unflatten(0, rows.shape), self.transforms, random).flatten(
                        0, rows.ndim - 1
                    )
                inputs = preprocessing.normalise(shift_and_flip(self._on_device(pixels, rows), settings, random))
            yield erased(inputs, settings.erase, preprocessing.mean, random) if settings.erase else inputs

    def plain(self, split: str, row_batches: Iterable[Tensor]) -> Iterator[Tensor]:
        for rows, pixels in self._read(self.store(split), row_batches):
            yield self.preprocessing.normalise(self._on_device(pixels, rows))

    def _read(self, store: ImageStore, row_batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Pixels]]:
        listed = list(row_batches)
        return zip(listed, store.batches(rows.flatten() for rows in listed), strict=True)

    def _on_device(self, pixels: Pixels, rows: Tensor) -> Tensor:
        assert isinstance(pixels, Tensor)
        return pixels.unflatten(0, rows.shape).to(self.device, non_blocking=True)


@contextmanager
def _one_thread() -> Iterator[None]:
    """PyTorch's threads spin between small operations, on the cores that are decoding the next batch."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
