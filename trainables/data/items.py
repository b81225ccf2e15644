"""What is known of an image besides its label: its name, its unit and its groups."""

import os
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from trainables.config import DataSettings, UnitInPath
from trainables.data.files.listing import as_text
from trainables.data.images import ImageList, ImageRef
from trainables.data.intake import intake
from trainables.data.names import plain_name
from trainables.data.path_units import pattern_of_units, units_in
from trainables.data.splitting.strata import codes_of, linked
from trainables.errors import InputError
from trainables.metrics.groups import Grouping, groupings
from trainables.storage.files import digest

# The columns that a table of predictions has anyway. A group column of such a name is stored with a prefix.
TAKEN_COLUMNS = r"item|unit|label|predicted|(p|label|counted)\..*"


@dataclass(frozen=True)
class Naming:
    """How a data set's images and units are named."""

    # Paths are given from the first of these, so that they are the same wherever the data lies.
    roots: tuple[Path, ...] = ()
    unit: str | tuple[str, ...] | UnitInPath | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        paths = (getattr(settings, key) for key in sorted(settings.path_keys(), key=lambda key: (key != "path", key)))
        return cls(tuple(path.parent if path.is_file() else path for path in paths), settings.unit)

    def columns(self, images: ImageList) -> dict[str, np.ndarray]:
        """For a table of predictions: `item`, and `unit` if the study has units or some of the images are identical."""
        return dict(self._columns(images))

    # Every epoch's scores ask for them.
    @lru_cache(8)  # noqa: B019
    def _columns(self, images: ImageList) -> dict[str, np.ndarray]:
        items = np.array([self._item(ref) for ref in images.refs])
        if self.unit:
            return {"item": items, "unit": np.array(self.units(images))}
        _, firsts, looks = np.unique(codes_of(images.looks), return_index=True, return_inverse=True)
        return {"item": items} | ({"unit": items[firsts][looks]} if len(firsts) < len(images) else {})

    def units(self, images: ImageList) -> list[str]:
        """`P1` and `p1` are one. An image whose cell is blank is a unit of its own."""
        if isinstance(self.unit, UnitInPath):
            written = units_in([self._path_with_unit(ref) for ref in images.refs], self.unit)
        else:
            written = [self._cell(ref) or f"image {self._item(ref)}" for ref in images.refs]
        firsts: dict[str, str] = {}
        spellings = {unit: firsts.setdefault(plain_name(unit), unit) for unit in dict.fromkeys(written)}
        return [spellings[unit] for unit in written]

    def clusters(self, images: ImageList) -> np.ndarray:
        """A number for each image, which those share that must be in the same split."""
        return linked(images.looks, self.units(images)) if self.unit else codes_of(images.looks)

    def fingerprint(self, test: ImageList) -> dict[str, str]:
        return {"test units": digest(self.units(test))} if self.unit else {}

    def report(self, splits: Mapping[str, ImageList]) -> None:
        """Count the units of the finished splits."""
        if self.unit and not intake().for_scoring_only:
            units = self._units_of_each(splits)
            intake().note("Units: " + ", ".join(f"{len(found):,} {name}" for name, found in units.items()) + ".")
            report_shared_units(units, "units")
        if isinstance(self.unit, UnitInPath) and self.unit.frames:
            self._report_blocks(splits, self.unit)

    def _report_blocks(self, splits: Mapping[str, ImageList], unit: UnitInPath) -> None:
        images, blocks = len(splits["test"]), len(set(self.units(splits["test"])))
        if images < 2 * blocks:
            raise InputError(
                f"data.unit.frames: blocks of {unit.frames:,} hold fewer than two images on average, so each frame "
                "would count as independent. Raise it: it goes by the numbers in the names, not by a count of files."
            )
        videos = replace(self, unit=unit.model_copy(update={"frames": None}))._units_of_each(splits)
        intake().note(
            f"The test split's {images:,} images are {blocks:,} blocks of frames from {len(videos['test']):,} of the "
            "videos. Intervals cover more of the same videos, and not other ones.",
            caveat=True,
        )
        if not intake().for_scoring_only:
            report_shared_units(videos, "videos")

    def _units_of_each(self, splits: Mapping[str, ImageList]) -> dict[str, set[str]]:
        return {name: set(map(plain_name, self.units(images))) for name, images in splits.items()}

    def ask_for_unit(self, images: ImageList) -> None:
        """Where the paths name units, and the settings are silent on them."""
        if pattern := pattern_of_units(self._paths(ref)[0] for ref in images.refs):
            intake().fault(
                "data.unit: several images share a numbered part of their path, so scores could be too high and "
                f"intervals too narrow. Set `unit: {{pattern: '{pattern}'}}`, or `unit: null` if they are unrelated.",
                answers={"data.unit": {"pattern": pattern}},
            )

    def _paths(self, ref: ImageRef) -> list[str]:
        """From each root."""
        if not isinstance(ref.source, Path) or not self.roots:
            return [as_text(ref.name)]
        return [as_text(os.path.relpath(ref.source, root)) for root in self.roots]

    def _item(self, ref: ImageRef) -> str | int:
        return self._paths(ref)[0] if ref.item is None else ref.item

    def _path_with_unit(self, ref: ImageRef) -> str:
        if isinstance(ref.source, Path):
            # An image of a second set, such as a reference, is named from that set's own folder.
            return min(self._paths(ref), key=lambda path: (path.startswith(".."), len(path)))
        if ref.stored_path is None:
            raise InputError("data.unit: these images have no paths to take a part of.")
        return ref.stored_path

    def _cell(self, ref: ImageRef) -> str:
        if ref.unit is None:
            raise InputError(
                f"data.unit: this format has no column '{self.unit}'. For a part of each image's path, give "
                "{folder: -1} for the folder that it lies in, or {pattern: '([^/_]+)_[^/]*$'} for its name's start."
            )
        return ref.unit


def report_shared_units(units: Mapping[str, Set[str]], called: str) -> None:
    """From the units of each split."""
    for scored, other in (("test", "train"), ("test", "validation"), ("validation", "train")):
        if shared := len(units.get(scored, set()) & units.get(other, set())):
            intake().note(
                f"{shared:,} of the {len(units[scored]):,} {called} in {scored} are in {other} too, "
                f"so {scored} scores may be higher than on new ones.",
                caveat=True,
            )


@dataclass(frozen=True)
class Groups:
    """The groups that a study audits by. They play no part in the splits."""

    # By split, each column's value for each image. Training may lack them.
    columns: dict[str, dict[str, np.ndarray]]
    # The combinations of values that occur in any split.
    values: list[list[str]]
    # The finest grouping of each split, which group methods and worst-group accuracy go by.
    finest: dict[str, Grouping]
    by_class: bool
    # The same without the classes.
    attributes: dict[str, Grouping]

    @classmethod
    def of(
        cls,
        columns: Mapping[str, dict[str, np.ndarray]],
        labels: Mapping[str, np.ndarray] | None = None,
        classes: list[str] | None = None,
    ) -> Self | None:
        """With `labels` and `classes`, a group is a class and the columns' values together."""
        rows = {
            split: set(zip(*(cells.tolist() for cells in found.values()), strict=True))
            for split, found in columns.items()
        }
        if not any(any(row) for found in rows.values() for row in found):
            return None
        known = {split: found for split, found in columns.items() if any(map(all, rows[split]))}
        if lacking := [split for split in columns if split not in known and split != "train"]:
            raise InputError(
                f"data: the {lacking[0]} split has no groups, so they cannot be scored. Set data.group_column to null."
            )
        values = sorted(map(list, set().union(*rows.values())))
        finest = attributes = {split: [*groupings(found, values).values()][-1] for split, found in known.items()}
        if labels and classes:
            finest = {split: grouping.with_classes(labels[split], classes) for split, grouping in finest.items()}
        return cls(known, values, finest, bool(labels), attributes)

    @property
    def names(self) -> list[str]:
        return self.finest["test"].names

    def counts(self, split: str) -> dict[str, int]:
        members = self.finest[split].members
        return dict(
            zip(self.names, np.bincount(members[members >= 0], minlength=len(self.names)).tolist(), strict=True)
        )

    def notes(self, split: str) -> list[str]:
        notes = []
        if absent := [name for name, count in self.counts(split).items() if not count]:
            notes.append(f"The {split} split has no image in {len(absent)} of the groups, such as {absent[0]}.")
        if unknown := (self.finest[split].members < 0).sum():
            notes.append(f"{unknown} {split} images have an unknown group, and count in no score that needs it.")
        return notes

    def for_predictions(self, split: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The columns, and what `Predictions.about` needs to find the groups in them."""
        stored = {name: f"group.{name}" if re.fullmatch(TAKEN_COLUMNS, name) else name for name in self.columns[split]}
        about = {"group_columns": list(stored.values()), "group_values": self.values, "groups_by_class": self.by_class}
        return {stored[name]: cells for name, cells in self.columns[split].items()}, about


def group_columns(images: ImageList) -> dict[str, np.ndarray]:
    """Those that the images' reader has found."""
    names = dict.fromkeys(name for ref in images.refs for name in ref.groups or ())
    return {name: np.array([(ref.groups or {}).get(name, "") for ref in images.refs]) for name in names}
