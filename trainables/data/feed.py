"""Batches of model inputs for tasks that give a whole image one answer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from trainables.data.augment import Augment, augment
from trainables.data.images import ImageList
from trainables.data.preprocessing import Preprocessing
from trainables.data.store import ImageStore, in_order, open_store


class Feed:
    def __init__(
        self, splits: dict[str, ImageList], preprocessing: Preprocessing, augmentation: Augment, device: str
    ) -> None:
        self.splits, self.preprocessing, self.augmentation, self.device = splits, preprocessing, augmentation, device
        self._stores: dict[str, ImageStore] = {}

    def store(self, split: str) -> ImageStore:
        if split not in self._stores:
            decoder = self.preprocessing.decoder
            if split == "train" and self.augmentation.resized_crop is not None:
                decoder = replace(decoder, fit="cover")
            self._stores[split] = open_store(self.splits[split], decoder)
        return self._stores[split]

    def augmented(self, row_batches: Iterable[Tensor], random: torch.Generator) -> Iterator[Tensor]:
        for pixels in self.store("train").batches(row_batches):
            yield augment(pixels, self.augmentation, self.preprocessing, random, self.device)

    def plain(self, split: str, batch_size: int) -> Iterator[Tensor]:
        """A held-out split, in order."""
        for pixels in self.store(split).batches(in_order(len(self.splits[split]), batch_size)):
            assert isinstance(pixels, Tensor)
            yield self.preprocessing.normalise(pixels.to(self.device))
