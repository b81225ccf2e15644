"""Batches of model inputs of one size. Rows of shape (clips, frames) give clips instead of images."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from trainables.data.augment import Augment, Draws, ShiftAndFlip, draw, erased, resized_crop, shift_and_flip
from trainables.data.images import ImageList
from trainables.data.prefetch import prefetched, workers_for
from trainables.data.preprocessing import Preprocessing
from trainables.data.store import ImageStore, ResidentImages, StreamedImages, nearest_to, open_store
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
        return self._batches(self.training_store(), list(row_batches), self.augmentation, random)

    def plain(self, split: str, row_batches: Iterable[Tensor]) -> Iterator[Tensor]:
        return self.shifted(split, row_batches, ShiftAndFlip())

    def shifted(self, split: str, row_batches: Iterable[Tensor], settings: ShiftAndFlip) -> Iterator[Tensor]:
        """For a helper model, whose fit has seeded the global generator."""
        return self._batches(self.store(split), list(row_batches), Augment(**dict(settings)), torch.default_generator)

    def _batches(
        self, store: ImageStore, row_batches: list[Tensor], settings: Augment, random: torch.Generator
    ) -> Iterator[Tensor]:
        preprocessing, area = self.preprocessing, settings.resized_crop

        def prepare(plan: tuple[Tensor, Draws]) -> list[Tensor]:
            rows, draws = plan
            pixels = store.read(rows.flatten())
            if area is not None:
                pairs = zip(pixels, draws.crops, strict=True)
                pixels = torch.stack([resized_crop(image, preprocessing.size, area, crop) for image, crop in pairs])
            assert isinstance(pixels, Tensor)
            pixels = pixels.unflatten(0, rows.shape)
            return [transformed(pixels, self.transforms, draws.seeds) if draws.seeds else pixels]

        def finish(plan: tuple[Tensor, Draws], tensors: list[Tensor]) -> Tensor:
            (_, draws), [pixels] = plan, tensors
            inputs = preprocessing.normalise(shift_and_flip(pixels, settings, draws))
            return erased(inputs, settings.erase, preprocessing.mean, draws) if settings.erase else inputs

        # Stored pixels that the device can read, and that need no work image by image, gain nothing from workers.
        streamed = isinstance(store, StreamedImages)
        by_image = area is not None or settings.has_transforms or streamed
        at_hand = not by_image and (self.device == "cpu" or isinstance(store, ResidentImages))
        workers = 0 if at_hand or len(row_batches) < 2 else workers_for(self.device, streamed)
        plans = ((rows, draw(len(rows), settings, random)) for rows in row_batches)
        single_images = sum(rows.numel() for rows in row_batches) if by_image else 0
        return prefetched(plans, prepare, finish, self.device, workers, settings.has_transforms, single_images)
