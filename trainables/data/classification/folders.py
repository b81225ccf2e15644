"""Image files, labelled by the folder that they are in."""

import re
from pathlib import Path

from trainables.data.classification.source import ClassificationDataSettings, Sample, Source
from trainables.data.files.listing import composed, image_files, is_image, visible
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.data.segmentation.pairing import masks_among
from trainables.data.splitting.names import split_folders, split_named
from trainables.data.tables.rows import excluded
from trainables.data.tables.table import objects
from trainables.errors import InputError, first_few
from trainables.validation import existing_folder


def read_folder(settings: ClassificationDataSettings) -> Source:
    root = existing_folder(settings.path, "data.path")
    entries = visible(root)
    # A class may be called `train`, but only a split holds further folders.
    nested = any(visible(folder, only_folders=True) for folder in split_folders(entries).values())
    has_splits = nested or all(split_named(entry.name) for entry in entries if entry.is_dir())
    if not (splits := split_folders(entries) if has_splits else {}):
        _refuse_hidden_splits(root)
    samples, depth = [], str(root / "name").count("/") + bool(splits)
    for split, folder in (splits or {"train": root}).items():
        outer = [entry for entry in visible(folder) if entry.is_dir()]
        if split == "test" and not outer:
            intake().note(f"{folder} has no class folders, so it is not used.")
            continue
        loose = [entry for entry in visible(folder) if entry.is_file() and is_image(entry)]
        if loose or not outer:
            found = f"{loose[0].name} is outside any" if loose else "it has none"
            raise InputError(f"data.path: {folder} needs a subfolder for each class, but {found}.")
        for each in outer:
            masks = masks_among(paths := image_files(each), each)
            if not paths and split == "train":
                intake().fault(f"data.path: the class folder {each} holds no image.")
            samples += [Sample(split, ImageRef.file(path), "") for path in paths if not (masks and path in masks)]
            if masks:
                intake().note("Masks that lie with their images are not used.")
    inside = [tuple(sample.image.name.split("/")[depth:-1]) for sample in samples]
    level = settings.class_folder or _plain_level(inside, root)
    for sample in (sample for sample, folders in zip(samples, inside, strict=True) if len(folders) < level):
        raise InputError(f"data.class_folder: {sample.image.name} has no folder at level {level}.")
    if not settings.unit:
        _note_pooled(set(inside), level, bool(splits), settings)
    labelled = [
        sample._replace(label=composed(folders[level - 1])) for sample, folders in zip(samples, inside, strict=True)
    ]
    return Source.of(_without_excluded(labelled, settings))


def _plain_level(inside: list[tuple[str, ...]], root: Path) -> int:
    """The first, unless the second looks more like classes. `inside` are each image's folders."""
    pairs = {folders[:2] for folders in inside}
    outer, inner = ({pair[level] for pair in pairs if pair[level:]} for level in (0, 1))
    if all(pair[1:] for pair in pairs) and len(inner) > 1 and (len(outer) == 1 or len(outer) > 2 * len(inner)):
        raise InputError(
            f"data.class_folder: the folders in {root}, such as {min(outer)}, hold {first_few(sorted(inner))}. "
            "Set data.class_folder to 2 if those are the classes, or to 1 if the outer ones are.",
        )
    return 1


def _note_pooled(
    folders: set[tuple[str, ...]], level: int, has_splits: bool, settings: ClassificationDataSettings
) -> None:
    """Folders at another level than the classes' may be units."""
    other = 2 if level == 1 else 1
    if len(names := {each[other - 1] for each in folders if each[other - 1 :]}) > 1:
        intake().note(
            f"{len(names):,} folders at level {other + has_splits} are pooled in their classes. If each is a patient, "
            f"a person or a video, scores will be too high: set data.unit to {{folder: {other + has_splits}}}.",
            caveat="unit" not in settings.model_fields_set,
        )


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
        if len(split_folders(visible(folder, only_folders=True))) > 1:
            raise InputError(
                f"data.path: {folder} holds splits. Arrange the images as SPLIT/CLASS, or name that folder."
            )
    for (rest, split), folder in roles.items():
        if split != "train" and (train := roles.get((rest, "train"))):
            raise InputError(
                f"data.path: {train} and {folder.name} look like splits, not classes. Name them train and {split}, "
                "each with a folder for each class, or name a table of labels."
            )
