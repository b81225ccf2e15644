"""What a reader returns, and the settings that it reads by."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt

from trainables.config import CropShare, LabelSettings, Share
from trainables.conventions import sorted_names
from trainables.data.files.cache import memory_mapped
from trainables.data.images import ImageList, ImageRef
from trainables.metrics.labels import DEFAULT_SPECIFICITY
from trainables.storage.files import digest
from trainables.validation import Section

TABLES = ("parquet", "table", "cifar10", "cifar100")


class LongTail(Section):
    ratio: Annotated[float, Field(ge=1)] = 100.0
    head: PositiveInt | None = None


class Shortcut(Section):
    # The share of training images that have their class's colour.
    strength: Share = 0.95


def _as_name(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


class ClassificationDataSettings(LabelSettings):
    classes: tuple[str, ...] | None = None
    # The class that sensitivity refers to. YAML reads `true` as something other than a name.
    positive: Annotated[str | None, BeforeValidator(_as_name, str | bool | None)] = None
    # Where `sensitivity_at_specificity` reads the ROC curve.
    specificity: Annotated[float, Field(gt=0, lt=1)] = DEFAULT_SPECIFICITY
    # The level of the folders that name the classes, below any split's. None is the first, if that is plain.
    class_folder: PositiveInt | None = None
    shortcut: Shortcut | None = None
    # The share of validation that is set apart for methods to fit on.
    fit_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    group_by_class: bool | None = None
    # CelebA's attribute that groups go by.
    group_attribute: str | None = None
    long_tail: LongTail | None = None
    # How many images of each class a hold-out has. See `equal_hold_outs`.
    hold_out: Literal["proportional", "equal"] | None = None
    validation_per_class: PositiveInt | None = None
    test_per_class: PositiveInt | None = None
    crop_share: CropShare | None = None
    reference: Path | None = None
    reference_per_class: PositiveInt | None = None
    # CelebA's, whose combination is the class.
    attributes: Annotated[tuple[str, ...], Field(min_length=1, max_length=8)] = ("Male",)

    read_by: ClassVar = {
        **dict.fromkeys(("attributes", "group_attribute"), ("celeba",)),
        **dict.fromkeys(("group_column", "label_column", "label_columns", "label_separators"), TABLES),
        **dict.fromkeys(("split_column", "split_names", "unknown"), TABLES),
        "exclude": (*TABLES, "folder"),
        "image_folder": ("table",),
        "class_folder": ("folder",),
    }

    @property
    def equal_hold_outs(self) -> bool:
        """Where training is skewed on purpose, or counts are given by class, the classes are scored on equal terms."""
        by_class = self.long_tail or self.shortcut or self.validation_per_class or self.test_per_class
        return self.hold_out == "equal" if self.hold_out else bool(by_class)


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
        numbers = np.full(max(self.labels.max(), *kept) + 1, -1)
        numbers[kept] = range(len(kept))
        return self.renumbered(numbers)

    def renumbered(self, numbers: np.ndarray) -> "Labelled":
        """Each class gets its entry of `numbers`. One that gets -1 is dropped."""
        return replace(self, labels=numbers[self.labels]).take(np.flatnonzero(numbers[self.labels] >= 0))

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
        numbers = {name: number for number, name in enumerate(classes)}
        splits = {}
        for split, members in by_split.items():
            _, refs, labels, groups = zip(*members, strict=True)
            attributes = np.array(groups) if any(groups) else None
            splits[split] = Labelled(ImageList(refs), np.array([numbers[label] for label in labels]), attributes)
        return cls(classes, splits, list(notes))
