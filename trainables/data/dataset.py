"""What every task's data can say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from trainables.config import DataSettings
from trainables.data.files.unused import unused_file_notes
from trainables.data.images import ImageList
from trainables.data.intake import Intake, intake
from trainables.data.items import Groups, Naming
from trainables.data.overview import Overview
from trainables.errors import InputError, first_few
from trainables.plugins import lookup
from trainables.storage.files import digest


class HasNotes(Protocol):
    @property
    def notes(self) -> list[str]: ...


Source = TypeVar("Source", bound=HasNotes)


class TaskData(ABC):
    """A study's splits. They depend on the `data` section alone, so all its runs share them."""

    # What came up while it was read. `trainables.tasks.load_data` sets it.
    intake = Intake()

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """Hashes of content, each named after what it covers."""

    @abstractmethod
    def overview(self) -> Overview: ...

    def images_by_split(self) -> dict[str, ImageList]:
        """`train`, `validation` and `test`, so that a saved model is never scored on what it has trained on."""
        return {}

    def describe(self) -> Overview:
        """The overview, with all that its reading has to say."""
        overview, log = self.overview(), self.intake
        unused = unused_file_notes(log.paths, log.files.keys()) if log.unused is None else log.unused
        notes = [*log.notes, *overview.notes, *unused]
        return replace(overview, notes=notes, caveats=[*log.caveats, *overview.caveats], left_out=dict(log.left_out))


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
    # What a class's count is a number of: images, or pixels.
    counted: str = "image"
    naming: Naming = field(default_factory=Naming)
    groups: Groups | None = None

    def counts(self, split: str) -> np.ndarray:
        return self.splits[split].counts(len(self.classes))

    def images_by_split(self) -> dict[str, ImageList]:
        return {name: split.images for name, split in self.splits.items()}

    def for_predictions(self, split: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The columns that name its images, their units and their groups, and their part of `Predictions.about`."""
        groups, about = self.groups.for_predictions(split) if self.groups else ({}, {})
        return self.naming.columns(self.splits[split].images) | groups, about

    def fingerprint(self) -> dict[str, str]:
        parts = {"class names": digest(self.classes)}
        for name, split in self.splits.items():
            parts |= {f"{name} images": split.images.digest, f"{name} labels": split.labels_digest()}
        return parts | self.naming.fingerprint(self.splits["test"].images)

    def overview(self) -> Overview:
        counts = {split: dict(zip(self.classes, self.counts(split).tolist(), strict=True)) for split in self.splits}
        sizes, notes = {name: len(split.images) for name, split in self.splits.items()}, []
        for split, by_class in counts.items():
            if absent := [name for name, count in by_class.items() if count == 0]:
                effect = "" if split == "train" else ", so they have no accuracy there"
                notes.append(f"The {split} split has no {self.counted} of {first_few(absent)}{effect}.")
        groups, caveats = {}, [note for note in notes if note.startswith("The test split")]
        if self.groups:
            groups = {split: self.groups.counts(split) for split in counts if split in self.groups.finest}
            notes += [note for split in groups for note in self.groups.notes(split)]
        return Overview(f"{self.counted}s of class", counts, sizes, notes, self.classes, groups, caveats)


def read_source(settings: DataSettings, readers: Mapping[str, Callable[[Any], Source]], kind: type[Source]) -> Source:
    source = lookup(settings.format, readers, "data.format", "format")(settings)
    if not isinstance(source, kind):
        raise InputError(f"data.format: {settings.format} must return a {kind.__module__}.{kind.__name__}.")
    for note in source.notes:
        intake().note(note)
    return source


def refuse_unread(settings: DataSettings, keys: Iterable[str]) -> None:
    """Those of the `keys` that are set, though the format does not read them."""
    for key, value in settings.model_dump(include=set(keys), exclude_defaults=True).items():
        if value is not None and key in settings.unused_settings() and settings.format not in settings.read_by[key]:
            raise InputError(f"data.{key}: the format {settings.format} does not read this.")
