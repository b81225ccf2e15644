"""What a reader returns, and the settings that it reads by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveInt

from trainables.config import TableSettings
from trainables.metrics.ranking import RetrievalProtocol

# By the suffix that they give to a metric's name.
PROTOCOLS = {
    "": RetrievalProtocol(),
    "_same_clothes": RetrievalProtocol("same"),
    "_clothes_changing": RetrievalProtocol("changed"),
}


class ReidDataSettings(TableSettings):
    validation_identities: PositiveInt | None = None
    test_identities: PositiveInt | None = None
    clip_frames: PositiveInt = 8
    clip_stride: PositiveInt = 4

    read_by: ClassVar = {
        **dict.fromkeys(("clip_frames", "clip_stride"), ("ccvid", "table")),
        **dict.fromkeys(("image_column", "image_folder", "split_column", "split_names"), ("table",)),
        **dict.fromkeys(("exclude", "lookalikes", "unknown"), ("table",)),
    }


@dataclass(frozen=True)
class Sighting:
    """One image of a person, or the frames of one tracklet."""

    frames: list[Path]
    identity: str
    camera: int | None = None
    # The outfit's name. Two identities may use the same name for different outfits.
    clothes: str | None = None
    # From the column that `data.unit` names.
    unit: str | None = None


def all_against_all(sightings: list[Sighting]) -> tuple[list[Sighting], list[Sighting]]:
    """No sighting can match itself, since a protocol leaves out the query's own camera."""
    return sightings, sightings


@dataclass(frozen=True)
class Source:
    train: list[Sighting]
    query: list[Sighting]
    gallery: list[Sighting]
    video: bool = False
    protocols: dict[str, RetrievalProtocol] = field(default_factory=PROTOCOLS.copy)
    # Divides held-out training identities into query and gallery.
    divide: Callable[[list[Sighting]], tuple[list[Sighting], list[Sighting]]] = all_against_all
    notes: list[str] = field(default_factory=list)
