"""What a reader returns, and the settings that it reads by."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from trainables.config import CropShare, DataSettings
from trainables.data.dataset import sorted_names
from trainables.data.images import ImageList, ImageRef
from trainables.files import digest
from trainables.validation import Section


class LongTail(Section):
    ratio: Annotated[float, Field(ge=1)] = 100.0
    head: PositiveInt | None = None


class ClassificationDataSettings(DataSettings):
    long_tail: LongTail | None = None
    validation_per_class: PositiveInt | None = None
    test_per_class: PositiveInt | None = None
    crop_share: CropShare = 1.0
    reference: Path | None = None
    reference_per_class: PositiveInt | None = None
    # CelebA's, whose combination is the class.
    attributes: Annotated[tuple[str, ...], Field(min_length=1, max_length=8)] = ("Male",)
    image_column: str | None = None
    label_column: str | None = None


@dataclass(frozen=True)
class Labelled:
    images: ImageList
    labels: np.ndarray

    @classmethod
    def of_arrays(cls, pixels: np.ndarray, labels: Iterable[int], name: str) -> "Labelled":
        refs = (ImageRef(image, f"{name} image {row}") for row, image in enumerate(pixels))
        return cls(ImageList(refs), np.fromiter(labels, np.int64))

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.images.take(rows), self.labels[rows])

    def of_classes(self, kept: list[int]) -> "Labelled":
        """Only the images of the ascending classes `kept`, numbered afresh."""
        rows = np.flatnonzero(np.isin(self.labels, kept))
        return Labelled(self.images.take(rows), np.searchsorted(kept, self.labels[rows]))

    def labels_digest(self) -> str:
        return digest(self.labels.tolist())

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.labels, minlength=classes)


@dataclass(frozen=True)
class Source:
    """A data set with the splits that it came with. Labels are positions in `classes`."""

    classes: list[str]
    splits: dict[str, Labelled]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_named_labels(cls, samples: Iterable[tuple[str, ImageRef, str]], notes: Iterable[str] = ()) -> "Source":
        """From (split, image, class name). All splits share one numbering, whichever classes each has."""
        by_split: dict[str, list[tuple[ImageRef, str]]] = defaultdict(list)
        for split, ref, name in samples:
            by_split[split].append((ref, name))
        classes = sorted_names(name for members in by_split.values() for _, name in members)
        numbers = {name: number for number, name in enumerate(classes)}
        splits = {
            split: Labelled(ImageList(ref for ref, _ in members), np.array([numbers[name] for _, name in members]))
            for split, members in by_split.items()
        }
        return cls(classes, splits, list(notes))
