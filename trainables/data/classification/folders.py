"""Image files, labelled by the folder that they are in."""

import re
from pathlib import Path

from trainables.data.classification.source import ClassificationDataSettings, Sample, Source
from trainables.data.files.listing import composed, image_files, is_image, visible
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.data.splitting.names import split_folders, split_named
from trainables.data.tables.rows import excluded
from trainables.data.tables.table import objects
from trainables.errors import InputError, first_few
from trainables.validation import existing_folder


def read_folder(settings: ClassificationDataSettings) -> Source:
    root = existing_folder(settings.path, "data.path")
    entries = visible(root)
    # A class may be called `train`, but only a split holds further folders.
    nested = any(entry.is_dir() for folder in split_folders(entries).values() for entry in visible(folder))
    has_splits = nested or all(split_named(entry.name) for entry in entries if entry.is_dir())
    if not (splits := split_folders(entries) if has_splits else {}):
        _refuse_hidden_splits(root)
    samples, pooled = [], []
    for split, folder in (splits or {"train": root}).items():
        classes = [entry for entry in visible(folder) if entry.is_dir()]
        if split == "test" and not classes:
            intake().note(f"{folder} has no class folders, so it is not used.")
            continue
        loose = [entry for entry in visible(folder) if entry.is_file() and is_image(entry)]
        if loose or not classes:
            found = f"{loose[0].name} is outside any" if loose else "it has none"
            raise InputError(f"data.path: {folder} needs a subfolder for each class, but {found}.")
        for class_folder in classes:
            paths, name = image_files(class_folder), composed(class_folder.name)
            if not paths and split == "train":
                intake().fault(f"data.path: the class folder {class_folder} holds no image.")
            samples += [Sample(split, ImageRef.file(path), name) for path in paths]
            if inner := {path.parent for path in paths} - {class_folder}:
                pooled.append(min(inner))
    if pooled and not settings.unit:
        level = len(pooled[0].relative_to(root).parts)
        intake().note(
            f"The folders inside {len(pooled)} class folders, such as {pooled[0]}, are pooled. If each is a patient, "
            f"a person or a video, scores will be too high: set data.unit to {{folder: {level}}}.",
            caveat="unit" not in settings.model_fields_set,
        )
    return Source.of(_without_excluded(samples, settings))


def _without_excluded(samples: list[Sample], settings: ClassificationDataSettings) -> list[Sample]:
    if others := settings.exclude.keys() - {"label"}:
        raise InputError(f"data.exclude: folders have only a `label` to go by, and no {first_few(sorted(others))}.")
    if not settings.exclude:
        return samples
    out = excluded(objects([sample.label for sample in samples]), settings.exclude["label"], "label")
    intake().leave_out(out.sum(), "images that data.exclude names")
    return [sample for sample, is_out in zip(samples, out, strict=True) if not is_out]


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
