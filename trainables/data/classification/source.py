"""What a reader returns, and the settings that it reads by."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from trainables.config import CropShare, GroupedSettings, Share
from trainables.conventions import sorted_names
from trainables.data.images import ImageList, ImageRef
from trainables.data.store import memory_mapped
from trainables.errors import InputError
from trainables.storage.files import digest
from trainables.validation import Section


class LongTail(Section):
    ratio: Annotated[float, Field(ge=1)] = 100.0
    head: PositiveInt | None = None


class Shortcut(Section):
    # The share of training images that have their class's colour.
    strength: Share = 0.95


class ClassificationDataSettings(GroupedSettings):
    classes: tuple[str, ...] | None = None
    shortcut: Shortcut | None = None
    # The share of validation that is set apart for methods to fit on.
    fit_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    group_by_class: bool | None = None
    # CelebA's attribute that groups go by.
    group_attribute: str | None = None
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

    read_by: ClassVar = {
        **dict.fromkeys(("attributes", "group_attribute"), ("celeba",)),
        **dict.fromkeys(("group_column", "label_column"), ("parquet", "table", "cifar10", "cifar100")),
    }


@dataclass(frozen=True)
class Labelled:
    images: ImageList
    labels: np.ndarray
    # Each image's group, where the source has groups of its own, such as a column `group`. "" is unknown.
    attributes: np.ndarray | None = None

    @classmethod
    def of_arrays(cls, pixels: np.ndarray, labels: Iterable[int], name: str) -> "Labelled":
        refs = (ImageRef(image, f"{name} image {row}", item=row) for row, image in enumerate(memory_mapped(pixels)))
        return cls(ImageList(refs), np.fromiter(labels, np.int64))

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(
            self.images.take(rows), self.labels[rows], None if self.attributes is None else self.attributes[rows]
        )

    def of_classes(self, kept: list[int]) -> "Labelled":
        """Only the images of the classes `kept`, numbered afresh in that order."""
        part = self.take(np.flatnonzero(np.isin(self.labels, kept)))
        return replace(part, labels=(part.labels[:, None] == kept).argmax(1))

    def labels_digest(self) -> str:
        return digest([self.labels.tolist(), None if self.attributes is None else self.attributes.tolist()])

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.labels, minlength=classes)


class Sample(NamedTuple):
    split: str
    image: ImageRef
    label: str
    group: str = ""


@dataclass(frozen=True)
class Source:
    """A data set with the splits that it came with. Labels are positions in `classes`."""

    classes: list[str]
    splits: dict[str, Labelled]
    notes: list[str] = field(default_factory=list)
    # Whether its groups are usually split by class too.
    groups_by_class: bool = False

    @classmethod
    def of(cls, samples: Iterable[Sample], notes: Iterable[str] = (), classes: list[str] | None = None) -> "Source":
        """All splits share one numbering of the classes, whichever of them each has."""
        by_split: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            by_split[sample.split].append(sample)
        classes = classes or sorted_names(sample.label for members in by_split.values() for sample in members)
        for name in classes:
            if name.endswith(".0") and name[:-2].isdecimal() and name[:-2] in classes:
                raise InputError(f"data: the labels '{name[:-2]}' and '{name}' look like one class. Write it one way.")
        numbers = {name: number for number, name in enumerate(classes)}
        splits = {}
        for split, members in by_split.items():
            _, refs, labels, groups = zip(*members, strict=True)
            attributes = np.array(groups) if any(groups) else None
            splits[split] = Labelled(ImageList(refs), np.array([numbers[label] for label in labels]), attributes)
        return cls(classes, splits, list(notes))
