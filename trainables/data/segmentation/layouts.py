"""Where images, masks and class names lie: in ADE20K, and in any folders of images and masks."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from trainables.config import HoldOutSettings
from trainables.data.listing import by_stem, image_files, visible
from trainables.data.splitting import split_folders
from trainables.data.tables import read_lines, read_table
from trainables.errors import InputError
from trainables.validation import existing_folder

IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("annotations", "masks", "mask", "labels")


class SegmentationDataSettings(HoldOutSettings):
    classes: tuple[str, ...] | None = None
    void: Annotated[int, Field(ge=0, le=255)] | None = 255
    # The long and the short side. Each image is scaled until it just fits them.
    fit_within: tuple[PositiveInt, PositiveInt] | None = None

    read_by: ClassVar = dict.fromkeys(("classes", "void"), ("folder",))


@dataclass(frozen=True)
class Layout:
    # By split: each image with its mask.
    pairs: dict[str, list[tuple[Path, Path]]]
    # The name for each mask value. None leaves the classes to be found in the training masks.
    names: dict[int, str] | None
    void: set[int]
    notes: list[str]


def read_folders(settings: SegmentationDataSettings) -> Layout:
    root = existing_folder(settings.path, "data.path")
    listed = list(settings.classes or ())
    if not listed and (root / "classes.txt").exists():
        listed = read_lines(root / "classes.txt")
    if repeated := [name for name in listed if listed.count(name) > 1]:
        raise InputError(f"data.classes: the class '{repeated[0]}' is listed twice.")
    names = {value: name for value, name in enumerate(listed) if value != settings.void}
    pairs, notes = _pairs(root)
    return Layout(pairs, names or None, set() if settings.void is None else {settings.void}, notes)


def read_ade20k(settings: SegmentationDataSettings) -> Layout:
    root = existing_folder(settings.path, "data.path")
    if (root / "ADEChallengeData2016").is_dir():
        root /= "ADEChallengeData2016"
    names = {value: str(value) for value in range(1, 151)}
    for path in sorted(root.glob("objectInfo150.*"))[-1:]:
        for row in read_table(path, ["idx", "name"]):
            if not row.text("idx").isdecimal():
                raise row.problem(f"'{row.cells['idx']}' is no class number.")
            # Names keep their number, since some classes share their first synonym.
            names[int(row.text("idx"))] = f"{row.text('idx')} {re.split('[,;]', row.text('name'))[0]}"
    pairs, notes = _pairs(root)
    return Layout(pairs, names, {0, 255}, notes)


def has_masks(root: Path) -> bool:
    return any(images and masks for images, masks in _folders(root).values())


def _folders(root: Path) -> dict[str, tuple[Path | None, Path | None]]:
    """By split, the folders of images and of masks."""
    if images := _child(root, IMAGE_FOLDERS):
        masks = _child(root, MASK_FOLDERS)
        mask_splits = split_folders(visible(masks)) if masks else {}
        folders = {split: (folder, mask_splits.get(split)) for split, folder in split_folders(visible(images)).items()}
        return {**folders} or {"train": (images, masks)}
    # SegNet's copy of CamVid has `trainannot` beside `train`.
    return {
        split: (folder, beside)
        if (beside := _child(root, (f"{folder.name.lower()}annot",)))
        else (_child(folder, IMAGE_FOLDERS), _child(folder, MASK_FOLDERS))
        for split, folder in (split_folders(visible(root)) or {"train": root}).items()
    }


def _pairs(root: Path) -> tuple[dict[str, list[tuple[Path, Path]]], list[str]]:
    pairs, notes = {}, []
    for split, (images, masks) in _folders(root).items():
        if split == "test" and not masks:
            notes.append("The test images have no masks, so they are not used.")
        elif not images or not masks:
            raise InputError(
                f"data.path: {root} needs the folders `images` and `masks` (or `annotations`) for its {split} split."
            )
        else:
            pairs[split] = _matched(images, masks)
    return pairs, notes


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((entry for entry in visible(folder) if entry.is_dir() and entry.name.lower() in names), None)


def _matched(image_folder: Path, mask_folder: Path) -> list[tuple[Path, Path]]:
    images, masks = (by_stem(image_files(folder), folder) for folder in (image_folder, mask_folder))
    if not images:
        raise InputError(f"data.path: {image_folder} holds no image.")
    for stem in sorted(images.keys() ^ masks.keys()):
        lonely, other = (images[stem], mask_folder) if stem in images else (masks[stem], image_folder)
        raise InputError(f"data.path: {lonely} has no file of the same name in {other}.")
    for mask in masks.values():
        if mask.suffix.lower() in (".jpg", ".jpeg"):
            raise InputError(
                f"data.path: {mask} is a JPEG, whose compression changes class numbers. Save masks as PNG."
            )
    return [(image, masks[stem]) for stem, image in images.items()]
