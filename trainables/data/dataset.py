"""What every task's data can say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from trainables.data.images import ImageList
from trainables.errors import InputError, suggestion

Reader = TypeVar("Reader")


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


def reader_for(name: str, readers: Mapping[str, Reader]) -> Reader:
    if name not in readers:
        raise InputError(f"data.format: this task cannot read '{name}'. {suggestion(name, readers)}")
    return readers[name]


def overlap_notes(train: ImageList, held_out: dict[str, ImageList]) -> list[str]:
    """Public sets have a few such copies, so they are counted and not refused."""
    seen = set(train.hashes)
    notes = []
    for split, images in held_out.items():
        copies = [ref.name for ref, content in zip(images.refs, images.hashes, strict=True) if content in seen]
        if copies:
            notes.append(f"{len(copies)} of the {split} images are also in training, such as {copies[0]}.")
    return notes
