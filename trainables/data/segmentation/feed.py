"""Images with their masks: batches of augmented crops for training, and whole ones for scoring."""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from trainables.conventions import VOID
from trainables.data.augment import resize
from trainables.data.prefetch import prefetched, workers_for
from trainables.data.preprocessing import Preprocessing
from trainables.data.segmentation.dataset import Masked
from trainables.data.segmentation.transforms import (
    JointAugment,
    PairDraws,
    cropped_pair,
    draw_pair,
    fitted_size,
    jittered,
    transformed_pair,
)
from trainables.data.store import ImageStore, StreamedImages, open_store
from trainables.data.transforms import own_transform

Plan = tuple[Tensor, list[PairDraws]]


class MaskedFeed:
    def __init__(
        self,
        splits: dict[str, Masked],
        preprocessing: Preprocessing,
        augmentation: JointAugment,
        within: tuple[int, int] | None,
        device: str,
    ) -> None:
        self.splits, self.preprocessing, self.augmentation = splits, preprocessing, augmentation
        self.within, self.device = within, device
        self.transform = own_transform(name, ("image", "mask")) if (name := augmentation.transform) else None
        self.stores = cache(self._open_stores)

    def augmented(self, row_batches: list[Tensor], random: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Normalised inputs and their labels, of the training size. Padding is the mean colour, and void."""
        (images, masks), settings, size = self.stores("train"), self.augmentation, self.preprocessing.size

        def prepare(plan: Plan) -> list[Tensor]:
            crops, labels = [], torch.full((len(plan[0]), *size), VOID, dtype=torch.uint8)
            for row, draws, padded in zip(plan[0].split(1), plan[1], labels, strict=True):
                [image], [mask] = images.read(row), masks.read(row)
                image, mask = cropped_pair(image, mask, draws, self.within, size, settings.max_class_share)
                if self.transform:
                    image, mask = transformed_pair(image, mask, self.transform, draws.seed)
                crops.append(image)
                padded[: mask.shape[0], : mask.shape[1]] = mask
            return [*crops, labels]

        def finish(plan: Plan, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
            *crops, labels = tensors
            inputs = torch.zeros(len(crops), *size, self.preprocessing.channels, device=self.device).movedim(-1, 1)
            for crop, draws, padded in zip(crops, plan[1], inputs, strict=True):
                [normalised] = self.preprocessing.normalise(jittered(crop, draws.jitter)[None])
                padded[:, : crop.shape[0], : crop.shape[1]] = normalised
            return inputs, labels.long()

        plans = ((rows, [draw_pair(settings, random) for _ in rows]) for rows in row_batches)
        workers = workers_for(self.device, isinstance(images, StreamedImages)) if len(row_batches) > 1 else 0
        return prefetched(plans, prepare, finish, self.device, workers, seeds_globals=bool(self.transform))

    def whole(self, split: str, rows: Tensor) -> Iterator[list[Tensor]]:
        """Each image's pixels at the size that the model sees, and its mask at its own size."""
        images, masks = self.stores(split)

        def prepare(row: Tensor) -> list[Tensor]:
            [image], [mask] = images.read(row), masks.read(row)
            return [resize(image, fitted_size(image, self.within)), mask[..., 0]]

        workers = workers_for(self.device, isinstance(images, StreamedImages))
        return prefetched(rows[:, None], prepare, lambda _, pair: pair, self.device, workers)

    def _open_stores(self, split: str) -> tuple[ImageStore, ImageStore]:
        masked = self.splits[split]
        return open_store(masked.images, self.preprocessing.decoder), open_store(masked.masks, masked.decoder)
