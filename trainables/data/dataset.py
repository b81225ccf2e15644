"""What every task's data can say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from trainables.config import DataSettings
from trainables.data.images import ImageList
from trainables.data.items import Groups, Naming
from trainables.errors import InputError
from trainables.plugins import lookup
from trainables.storage.files import digest

Source = TypeVar("Source")


@dataclass(frozen=True)
class Overview:
    """For `fairtrial check`: a table of counts with a column for each split."""

    row_title: str
    counts: dict[str, dict[str, int]]
    # The number of images in each split.
    sizes: dict[str, int]
    notes: list[str]


class TaskData(ABC):
    """A study's splits. They depend on the `data` section alone, so all its runs share them."""

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """Hashes of content, each named after what it covers."""

    @abstractmethod
    def overview(self) -> Overview: ...


class Split(Protocol):
    @property
    def images(self) -> ImageList: ...

    def labels_digest(self) -> str: ...

    def counts(self, classes: int) -> np.ndarray: ...


SplitT = TypeVar("SplitT", bound=Split)


@dataclass(frozen=True)
class SplitData(TaskData, Generic[SplitT]):
    """Training, validation and test images whose labels refer to one list of classes."""

    classes: list[str]
    splits: dict[str, SplitT]
    notes: list[str]
    # What a class's count is a number of: images, or pixels.
    counted: str = "image"
    naming: Naming = field(default_factory=Naming)
    groups: Groups | None = None

    def counts(self, split: str) -> np.ndarray:
        return self.splits[split].counts(len(self.classes))

    def fingerprint(self) -> dict[str, str]:
        parts = {"class names": digest(self.classes)}
        for name, split in self.splits.items():
            parts |= {f"{name} images": split.images.digest, f"{name} labels": split.labels_digest()}
        return parts | self.naming.fingerprint(self.splits["test"].images)

    def overview(self) -> Overview:
        counts = {split: dict(zip(self.classes, self.counts(split).tolist(), strict=True)) for split in self.splits}
        images = {name: split.images for name, split in self.splits.items()}
        sizes = {name: len(members) for name, members in images.items()}
        notes = self.notes + self.naming.notes(images["train"], images["test"])
        notes += overlap_notes(images.pop("train"), images)
        for split, by_class in counts.items():
            if absent := [name for name, count in by_class.items() if count == 0]:
                named = ", ".join(absent[:10]) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
                effect = "" if split == "train" else ", so they have no accuracy there"
                notes.append(f"The {split} split has no {self.counted} of {named}{effect}.")
        if self.groups:
            for split in (split for split in counts if split in self.groups.finest):
                counts[split] |= {f"group {name}": count for name, count in self.groups.counts(split).items()}
                notes += self.groups.notes(split)
        return Overview(f"{self.counted}s of class", counts, sizes, notes)


def read_source(settings: DataSettings, readers: Mapping[str, Callable[[Any], Source]], kind: type[Source]) -> Source:
    source = lookup(settings.format, readers, "data.format", "format")(settings)
    if not isinstance(source, kind):
        raise InputError(f"data.format: {settings.format} must return a {kind.__module__}.{kind.__name__}.")
    return source


def overlap_notes(train: ImageList, held_out: dict[str, ImageList], place: str = "training") -> list[str]:
    """Public sets have a few such copies, so they are counted and not refused."""
    seen = set(train.hashes)
    notes = []
    for split, images in held_out.items():
        copies = [ref.name for ref, content in zip(images.refs, images.hashes, strict=True) if content in seen]
        if copies:
            notes.append(f"{len(copies)} of the {split} images are also in {place}, such as {copies[0]}.")
    return notes
