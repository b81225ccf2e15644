"""What a reader returns, and the settings that it reads by."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from trainables.config import CropShare, GroupedSettings, HoldOutSettings
from trainables.data.images import ImageRef


class MultilabelDataSettings(HoldOutSettings, GroupedSettings):
    crop_share: CropShare = 1.0
    year: int | None = None
    train_list: Literal["train", "trainval"] = "train"
    label_separators: Annotated[str, Field(min_length=1)] = ";|,"
    image_column: str = "path"
    label_columns: tuple[str, ...] | None = None

    read_by: ClassVar = {
        **dict.fromkeys(("year", "train_list"), ("voc",)),
        **dict.fromkeys(("label_separators", "image_column", "label_columns", "group_column"), ("table",)),
    }


@dataclass(frozen=True)
class Annotation:
    path: Path
    labels: set[str]
    # Classes that the image shows only in objects marked as difficult.
    difficult: set[str] = field(default_factory=set)
    # The image with its name, unit and groups, where the reader knows any.
    image: ImageRef | None = None


class Source(NamedTuple):
    splits: dict[str, list[Annotation]]
    notes: list[str]
