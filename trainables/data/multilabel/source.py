"""What a reader returns, and the settings that it reads by."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from trainables.config import CropShare, HoldOutSettings, LabelSettings
from trainables.data.images import ImageRef


class MultilabelDataSettings(HoldOutSettings, LabelSettings):
    crop_share: CropShare | None = None
    year: int | None = None
    train_list: Literal["train", "trainval"] = "train"

    read_by: ClassVar = {
        **dict.fromkeys(("year", "train_list"), ("voc",)),
        **dict.fromkeys(("label_separators", "label_column", "label_columns", "unknown"), ("table", "parquet")),
        **dict.fromkeys(
            ("image_column", "group_column", "split_column", "split_names", "exclude"), ("table", "parquet")
        ),
        "image_folder": ("table",),
    }


@dataclass(frozen=True)
class Annotation:
    path: Path
    labels: set[str]
    # Classes that the image shows only in objects marked as difficult.
    difficult: set[str] = field(default_factory=set)
    # The image with its name, unit and groups, where the reader knows any.
    image: ImageRef | None = None
    # Classes that it may or may not show.
    unknown: set[str] = field(default_factory=set)


class Source(NamedTuple):
    splits: dict[str, list[Annotation]]
    notes: list[str]
