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

IMAGE_WORDS = "images?|imgs?|inputs?|sat|jpegimages|leftimg8bit"
MASK_WORDS = (
    "masks?|annot(?:ations?)?|label(?:s|ids)?|manual\\d?|gt|gtfine|ground_?truths?|seg(?:mentations?|mentationclass)?"
)
# Masks of single objects, and not of classes.
OTHER_WORDS = "objects?|instances?"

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
    images, masks = _files(root, _listed(root))
    return bool(images and masks and (_matches(images, masks) or _common_suffix(images, masks)))


def masks_among(paths: list[Path], root: Path) -> set[Path]:
    """The masks, if most belong to another of the files."""
    named = _word(MASK_WORDS).search
    if not any(named(str(path)[len(str(root)) :]) for path in paths):
        return set()
    images, masks = _files(root, paths)
    return {mask.path for mask in masks} if 2 * len(_matches(images, masks)) > len(masks) else set()


def paired(
    root: Path, suffix: str | None = None, folder: str | None = None, listed: dict[str, str] | None = None
) -> dict[str, list[Pair]]:
    """By split. `listed` are the only images to use, by their stems, each with its split."""
    images, masks = _files(root, _listed(root), suffix, folder)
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
    taken = {(mask.split, mask.stem): mask for mask in used}
    for mask in (mask for mask in masks if mask.path.parent not in image_folders and (mask.split, mask.stem) in taken):
        raise InputError(
            f"data.mask_folder: {taken[mask.split, mask.stem].path} and {mask.path} are masks of one image. "
            "Set data.mask_folder to the name of the folder that holds the right ones."
        )
    for mask in (mask for mask in masks if mask not in used and mask.path.parent in image_folders):
        if re.search(rf"({MASK_WORDS})[\W_]+\d$", mask.path.stem) and re.sub(r"[\W_]+\d$", "", mask.stem) in stems:
            intake().fault(str(mask.path), "of the masks are a second one of their image. Merge each with the first:")
        # Cityscapes' `NAME_color` is only another picture of the same mask.
        elif re.sub(r"[\W_]+[^\W\d_]+$", "", mask.stem) not in stems:
            absent = image_folders[mask.path.parent] / f"(the image of {mask.path.name})"
            pairs[mask.split or "train"].append((absent, mask.path))
    for split in sorted({image.split for image in images if image.split and has_splits} - pairs.keys()):
        intake().note(f"The {split} images have no masks, so they are not used.")
    return dict(pairs)


def _listed(root: Path) -> list[Path]:
    # This refuses a link that leads nowhere, which may have been a split.
    visible(root)
    return image_files(root)


def _files(
    root: Path, paths: list[Path], suffix: str | None = None, folder: str | None = None
) -> tuple[list[File], list[File]]:
    """The images and the masks. A folder says which a file is. Where none holds masks, the file's name does."""
    describe = cache(lambda parent: _folder(parent.relative_to(root).parts, folder))
    by_folder = any(describe(path.parent)[2] == "mask" for path in paths)
    images: list[File] = []
    masks: list[File] = []
    for path in paths:
        (split, folders, role), stem = describe(path.parent), composed(path.stem)
        is_mask = role == "mask" if by_folder else bool(_word(MASK_WORDS).search(stem))
        if suffix and stem.endswith(suffix) and (is_mask or not by_folder):
            masks.append(File(path, split, folders, _bare(stem.removesuffix(suffix), split), False))
        elif role != "other" and not (is_mask and suffix):
            (masks if is_mask else images).append(File(path, split, folders, _bare(stem, split), role == "image"))
    return images, masks


def _folder(parts: tuple[str, ...], of_masks: str | None) -> tuple[str | None, tuple[str, ...], str | None]:
    """Its split, its other words, and what it holds, by the last part that says so."""
    role = "mask" if of_masks in parts else next(filter(None, map(_role, parts[::-1])), None)
    if of_masks and of_masks not in parts and role == "mask":
        role = "other"
    spaced = [_spaced(part).lower() for part in parts]
    words = (
        word
        for part, written in zip(spaced, parts, strict=True)
        if written != of_masks
        for word in re.split(r"[\W_]+", _bare(part))
    )
    return (
        next(filter(None, map(split_in, spaced)), None),
        tuple(word for word in words if word and word not in SPLIT_NAMES),
        role,
    )


def _role(folder: str) -> str | None:
    roles = {OTHER_WORDS: "other", MASK_WORDS: "mask", IMAGE_WORDS: "image"}
    found = [role for words, role in roles.items() if _word(words).search(_spaced(folder))]
    # A folder called `objects` may as well hold photographs.
    return next(iter(found[1:] if found[:1] == ["other"] and "mask" not in found else found), None)


def _spaced(folder: str) -> str:
    """As `PedMasks`, or SegNet's `trainannot`, with its words apart. Names that are known whole stay so."""
    if _word(f"{IMAGE_WORDS}|{MASK_WORDS}").fullmatch(folder):
        return folder
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?=annot$)", "_", composed(folder))


@cache
def _word(words: str) -> re.Pattern[str]:
    return re.compile(rf"[\W_]*(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)


def _bare(name: str, split: str | None = None) -> str:
    its_names = [word for word, meaning in SPLIT_NAMES.items() if meaning == split]
    return re.sub(r"^[\W_]+|[\W_]+$", "", _word("|".join([IMAGE_WORDS, MASK_WORDS, *its_names])).sub("", name))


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
