"""Image files, labelled by the folder that they are in or by a table."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from trainables.data.classification.source import ClassificationDataSettings, Sample, Source
from trainables.data.images import ImageRef
from trainables.data.items import Columns
from trainables.data.listing import IMAGE_SUFFIXES, composed, image_files, visible
from trainables.data.splitting import SPLITS, split_folders, split_named
from trainables.data.tables import TABLE_SUFFIXES, read_table, refuse_repeated_files
from trainables.errors import InputError
from trainables.validation import existing_folder, existing_path


def read_folder(settings: ClassificationDataSettings) -> Source:
    root = existing_folder(settings.path, "data.path")
    # A class may be called `train`, but only a split holds further folders.
    nested = any(entry.is_dir() for folder in split_folders(visible(root)).values() for entry in visible(folder))
    splits = (
        split_folders(visible(root))
        if nested or all(split_named(entry.name) for entry in visible(root) if entry.is_dir())
        else {}
    )
    notes = [
        f"{entry} is not named after a split, so it is not used."
        for entry in visible(root)
        if splits and entry.is_dir() and entry not in splits.values()
    ]
    if not splits:
        _refuse_hidden_splits(root)
    notes += [f"{entry} is not used." for entry in visible(root) if entry.suffix.lower() in TABLE_SUFFIXES]
    samples = []
    skipped: Counter[str] = Counter()
    for split, folder in (splits or {"train": root}).items():
        classes = [entry for entry in visible(folder) if entry.is_dir()]
        loose = [entry for entry in visible(folder) if entry.suffix.lower() in IMAGE_SUFFIXES and entry.is_file()]
        if split == "test" and not classes:
            notes.append(f"{folder} has no class folders, so it is not used.")
            continue
        if loose or not classes:
            found = f"{loose[0].name} is outside any" if loose else "it has none"
            raise InputError(f"data.path: {folder} needs a subfolder for each class, but {found}.")
        for class_folder in classes:
            paths = image_files(class_folder)
            skipped.update(
                entry.suffix or entry.name
                for entry in visible(class_folder)
                if entry.is_file() and entry.suffix.lower() not in IMAGE_SUFFIXES
            )
            if not paths and split == "train":
                raise InputError(f"data.path: the class folder {class_folder} holds no image.")
            name = composed(class_folder.name)
            samples += [Sample(split, ImageRef.file(path), name) for path in paths]
    notes += [
        f"{count} files of the kind {kind} are no images, so they are not used." for kind, count in skipped.items()
    ]
    return Source.of(samples, notes)


def _refuse_hidden_splits(root: Path) -> None:
    """Taken for classes, or pooled, such folders would give scores that mean nothing."""
    roles: dict[tuple[tuple[str, ...], str | None], Path] = {}
    for folder in filter(Path.is_dir, visible(root)):
        words = re.split(r"[\W_]+", folder.name.lower())
        rest = tuple(word for word in words if not split_named(word))
        roles |= {(rest, split_named(word)): folder for word in words if split_named(word) and rest}
        if len(split_folders(visible(folder))) > 1:
            raise InputError(
                f"data.path: {folder} holds splits. Arrange the images as SPLIT/CLASS, or name that folder."
            )
    for (rest, split), folder in roles.items():
        if split != "train" and (train := roles.get((rest, "train"))):
            raise InputError(
                f"data.path: {train} and {folder.name} look like splits, not classes. Name them train and {split}, "
                "each with a folder for each class, or name a table of labels."
            )


def read_label_table(settings: ClassificationDataSettings) -> Source:
    image, label = (settings.image_column or "path").lower(), (settings.label_column or "label").lower()
    rows = read_table(existing_path(settings.path, "data.path"), [image, label])
    refuse_repeated_files(rows, image)
    notes = []
    test = [row for row in rows if row.split() == "test"]
    if test and not any(row.cells.get(label) for row in test):
        rows = [row for row in rows if row.split() != "test"]
        notes.append(f"The {len(test)} test rows have no labels, so they are not used.")
    columns = Columns.of(settings, dict.fromkeys(name for row in rows for name in row.cells), rows[0].table)
    samples = (
        Sample(row.split(), row.image(image, columns), row.text(label), row.cells.get("group", "")) for row in rows
    )
    return Source.of(samples, notes)


def read_waterbirds(settings: ClassificationDataSettings) -> Source:
    """Its `metadata.csv` gives each image's split, the kind of bird and the kind of background."""
    path = existing_path(settings.path, "data.path")
    table = (
        path if path.is_file() else existing_path(next(path.glob("*/metadata.csv"), path / "metadata.csv"), "data.path")
    )
    rows = read_table(table, ["img_filename", "y", "split", "place"])
    refuse_repeated_files(rows, "img_filename")
    birds = ["landbird", "waterbird"]
    samples = (
        Sample(
            row.coded("split", SPLITS),
            ImageRef.file(row.file("img_filename")),
            row.coded("y", birds),
            row.coded("place", ["land", "water"]),
        )
        for row in rows
    )
    return replace(Source.of(samples, classes=birds), groups_by_class=True)
