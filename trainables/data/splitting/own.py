"""The splits that a data set comes with, less the images that cannot be used."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from trainables.config import DataSettings, UnitInPath
from trainables.data.images import ImageList
from trainables.data.images.survey import survey
from trainables.data.intake import NoTrainingSplitError, intake
from trainables.data.items import Naming
from trainables.data.names import plain_name
from trainables.data.splitting.names import SPLITS
from trainables.errors import InputError, first_few

HELD_OUT = "The {} split is held out of the training data."


class HasImages(Protocol):
    @property
    def images(self) -> ImageList: ...

    def take(self, rows: np.ndarray) -> Self: ...


Part = TypeVar("Part", bound=HasImages)


@dataclass(frozen=True)
class OwnSplits(Generic[Part]):
    # Training is whole, so that a shuffle of it does not depend on which of its images are copies.
    splits: dict[str, Part]
    # Which training rows may be used.
    usable: np.ndarray
    # Those to hold out of training, test first.
    missing: list[str]


def skip_or_refuse(problems: list[str], what: str, skip: bool) -> None:
    if skip:
        examples = first_few(problem.removesuffix(".") for problem in problems)
        intake().leave_out(len(problems), f"{what} that are missing or unreadable", examples)
    else:
        for problem in problems:
            intake().fault(problem, f"of the {what} cannot be used. Mend them, or set data.skip_unreadable to true:")


def readable(images: ImageList, settings: DataSettings) -> np.ndarray:
    """Which can be read. The others are faults, unless the settings skip them."""
    problems = survey(images.refs)
    skip_or_refuse(list(problems.values()), "images", settings.skip_unreadable and len(problems) < len(images))
    return ~np.isin(np.arange(len(images)), list(problems))


def readable_parts(parts: Mapping[str, Part], settings: DataSettings) -> dict[str, Part]:
    """This raises the faults of the reading so far."""
    usable = readable(ImageList(ref for part in parts.values() for ref in part.images.refs), settings)
    intake().settle()
    by_part = np.split(usable, np.cumsum([len(part.images) for part in parts.values()]))
    kept = {name: np.flatnonzero(rows) for name, rows in zip(parts, by_part, strict=False)}
    for name, rows in kept.items():
        if not len(rows):
            raise InputError(f"data.path: no image of the {name} split can be read.")
    return {name: part if usable.all() else part.take(kept[name]) for name, part in parts.items()}


def originals(images: ImageList, name: str, scored: Mapping[str, Set[bytes]]) -> np.ndarray:
    """Which images are no copy of one in a split that is `scored`. The others are counted as left out."""
    kept = np.ones(len(images), bool)
    for split, looks in scored.items():
        copies = kept & np.array([look in looks for look in images.looks], bool)
        examples = f"such as {images.refs[copies.argmax()].name}" if copies.any() else ""
        intake().leave_out(copies.sum(), f"{name} images that are copies of {split} images", examples)
        kept &= ~copies
    return kept


def require_training(splits: Collection[str]) -> None:
    if "train" not in splits and not (splits and intake().for_scoring_only):
        raise NoTrainingSplitError(f"data.path: found no training split, only {', '.join(splits) or 'an empty set'}.")


def own_splits(official: Mapping[str, Part], settings: DataSettings) -> OwnSplits[Part]:
    """Each by the role that it gets. Test stays whole, and no image has a copy in a split that is scored before it."""
    require_training(official)
    splits = readable_parts(official, settings)
    if "unit" not in settings.model_fields_set:
        Naming.of(settings).ask_for_unit(ImageList(ref for part in splits.values() for ref in part.images.refs))
    if intake().for_scoring_only:
        for split, part in splits.items() if len(splits) > 1 else ():
            # Each split numbers its rows from 0.
            for ref in (ref for ref in part.images.refs if isinstance(ref.item, int)):
                ref.item = f"{split}/{ref.item}"
        whole = _joined(list(splits.values()))
        return OwnSplits(dict.fromkeys(SPLITS, whole), np.ones(len(whole.images), bool), [])
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
        intake().note("There is no labelled test split, so the official validation split serves as test.")
    scored = {"test": set(splits["test"].images.looks)} if "test" in splits else {}
    validation = splits.pop("validation", None)
    if validation and (kept := originals(validation.images, "validation", scored)).any():
        splits["validation"] = validation.take(np.flatnonzero(kept))
        scored["validation"] = set(validation.images.looks)
    if not (usable := originals(splits["train"].images, "training", scored)).any():
        raise InputError("data.path: every training image is a copy of a validation or test image.")
    missing = [split for split in ("test", "validation") if split not in splits]
    for split in missing:
        intake().note(HELD_OUT.format(split))
    return OwnSplits(splits, usable, missing)


def _joined(parts: list[Any]) -> Any:
    """Of dataclasses whose lists of images and arrays have a row for each image."""

    def join(values: list[Any]) -> Any:
        if isinstance(values[0], ImageList):
            return ImageList(ref for images in values for ref in images.refs)
        if not any(isinstance(each, np.ndarray) for each in values):
            return values[0]
        # One split may lack the groups that another has.
        pairs = zip(parts, values, strict=True)
        return np.concatenate([np.full(len(part.images), "") if each is None else each for part, each in pairs])

    return replace(parts[0], **{name: join([vars(part)[name] for part in parts]) for name in vars(parts[0])})


def apart_from(images: ImageList, name: str, scored: Mapping[str, ImageList], settings: DataSettings) -> ImageList:
    """A further set to train on, less what it shares with the `scored` splits: copies, and units that paths name."""
    images = images.take(np.flatnonzero(readable(images, settings)))
    intake().settle()
    kept = originals(images, name, {split: set(members.looks) for split, members in scored.items()})
    if isinstance(settings.unit, UnitInPath) or all(ref.unit is not None for ref in images.refs):
        naming = Naming.of(settings)
        held = {plain_name(unit) for members in scored.values() for unit in naming.units(members)}
        shared = kept & np.array([plain_name(unit) in held for unit in naming.units(images)])
        intake().leave_out(shared.sum(), f"{name} images whose unit is in validation or test")
        kept &= ~shared
    if not kept.any():
        raise InputError(f"data: every {name} image is a copy of a validation or test image, or shares its unit.")
    return images.take(np.flatnonzero(kept))
