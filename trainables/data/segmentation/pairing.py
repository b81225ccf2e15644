"""Which files are masks, and the image that each belongs to. Words in their paths say so, in any arrangement."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trainables.data.files.listing import composed, image_files, visible
from trainables.data.intake import DataError, intake
from trainables.data.splitting.names import SPLIT_NAMES, split_in
from trainables.errors import InputError

IMAGE_WORDS = "images?|imgs?|inputs?|jpegimages|leftimg8bit"
MASK_WORDS = "masks?|annot(?:ations?)?|label(?:s|ids)?|gt|gtfine|ground_?truths?|seg(?:mentations?|mentationclass)?"

# An image and its mask.
Pair = tuple[Path, Path]


class File(NamedTuple):
    path: Path
    split: str | None
    # These two are without the words that say whether it is a mask.
    folders: tuple[str, ...]
    stem: str
    in_image_folder: bool


def has_masks(root: Path) -> bool:
    images, masks = _files(root, None)
    return bool(images and masks and (_matches(images, masks) or _common_suffix(images, masks)))


def paired(root: Path, suffix: str | None, listed: dict[str, str] | None = None) -> dict[str, list[Pair]]:
    """By split. `listed` are the only images to use, by their stems, each with its split."""
    images, masks = _files(root, suffix)
    if listed is not None:
        images, masks = (
            [file._replace(split=listed[name]) for file in files if (name := composed(file.path.stem)) in listed]
            for files in (images, masks)
        )
    if not (matches := _matches(images, masks)):
        if suffix is None and (suffix := _common_suffix(images, masks)):
            message = f"data.mask_suffix: the masks' names end in '{suffix}'. Set data.mask_suffix to that."
            raise DataError(message, {"data.mask_suffix": suffix})
        raise InputError(
            f"data.path: found no image with a mask of its name in {root}. Keep them in the folders `images` and "
            "`masks`, or NAME_mask.png beside each image. For another ending, set data.mask_suffix."
        )
    # A file that lacks its other half gets a path that does not exist, and is counted with the unreadable ones.
    mask_folders = {image.path.parent: mask.path.parent for image, mask in matches.items()}
    image_folders = {mask.path.parent: image.path.parent for image, mask in matches.items()}
    has_splits, pairs = any(image.split for image in matches), defaultdict(list)
    for image in (image for image in images if image.path.parent in mask_folders and (image.split or not has_splits)):
        absent = mask_folders[image.path.parent] / f"(the mask of {image.path.name})"
        pairs[image.split or "train"].append((image.path, matches[image].path if image in matches else absent))
    used, stems = set(matches.values()), {mask.stem for mask in matches.values()}
    for mask in (mask for mask in masks if mask not in used and mask.path.parent in image_folders):
        # Such as Cityscapes' `NAME_color`, which is another picture of the same mask.
        if re.sub(r"[\W_]+[^\W\d_]+$", "", mask.stem) not in stems:
            absent = image_folders[mask.path.parent] / f"(the image of {mask.path.name})"
            pairs[mask.split or "train"].append((absent, mask.path))
    for split in {image.split for image in images if has_splits} - {None, *pairs}:
        if split != "test":
            raise InputError(f"data.path: the {split} images in {root} have no masks.")
        intake().note("The test images have no masks, so they are not used.")
    return dict(pairs)


def _files(root: Path, suffix: str | None) -> tuple[list[File], list[File]]:
    """The images and the masks. A folder says which a file is. Where none holds masks, the file's name does."""
    # This refuses a link that leads nowhere, which may have been a split.
    visible(root)
    paths, describe = image_files(root), cache(lambda folder: _folder(folder.relative_to(root).parts))
    by_folder = any(describe(path.parent)[2] == "mask" for path in paths)
    images: list[File] = []
    masks: list[File] = []
    for path in paths:
        (split, folders, role), stem = describe(path.parent), composed(path.stem)
        is_mask = role == "mask" if by_folder else bool(_word(MASK_WORDS).search(stem))
        if suffix and stem.endswith(suffix) and not (by_folder and role != "mask"):
            masks.append(File(path, split, folders, _bare(stem.removesuffix(suffix)), False))
        elif not (is_mask and suffix):
            (masks if is_mask else images).append(File(path, split, folders, _bare(stem), role == "image"))
    return images, masks


def _folder(parts: tuple[str, ...]) -> tuple[str | None, tuple[str, ...], str | None]:
    """Its split, its other words, and whether it holds an image or a mask, by the last part that says so."""
    # SegNet's copy of CamVid has `trainannot` beside `train`.
    parts = tuple(re.sub("annot$", "_annot", composed(part).lower()) for part in parts)
    roles = (
        "mask" if _word(MASK_WORDS).search(part) else "image" if _word(IMAGE_WORDS).search(part) else None
        for part in parts[::-1]
    )
    words = (word for part in parts for word in re.split(r"[\W_]+", _bare(part)) if word and word not in SPLIT_NAMES)
    return next(filter(None, map(split_in, parts)), None), tuple(words), next(filter(None, roles), None)


@cache
def _word(words: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]*(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)


def _bare(name: str) -> str:
    return _word(f"{IMAGE_WORDS}|{MASK_WORDS}").sub("", name).strip("_-. ")


def _matches(images: list[File], masks: list[File]) -> dict[File, File]:
    """By the strictest key that pairs any. Folders with names of their own must be known to hold images."""
    keys: list[Callable[[File], Hashable]] = [
        lambda file: (file.split, file.folders, file.stem),
        lambda file: (file.split, file.stem),
        lambda file: file.stem,
    ]
    for key in keys:
        by_key: dict[Hashable, tuple[list[File], list[File]]] = defaultdict(lambda: ([], []))
        for side, files in enumerate(
            (images if key is keys[0] else [each for each in images if each.in_image_folder], masks)
        ):
            for file in files:
                by_key[key(file)][side].append(file)
        if found := [sides for sides in by_key.values() if all(sides)]:
            for first, second, *_ in (files for sides in found for files in sides if files[1:]):
                intake().fault(f"{first.path} and {second.path}", "pairs of files fit the same image or mask:")
            return {its_images[0]: its_masks[0] for its_images, its_masks in found}
    return {}


def _common_suffix(images: list[File], masks: list[File]) -> str | None:
    """What all the masks' names have after their images'."""
    stems, first = {image.stem for image in images}, masks[0].stem if masks else ""
    suffixes = (first[end:] for end in range(1, len(first)) if first[:end] in stems)
    return next((suffix for suffix in suffixes if all(mask.stem.endswith(suffix) for mask in masks)), None)
