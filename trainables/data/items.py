"""What is known of an image besides its label: its name, its unit and its groups."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from trainables.config import DataSettings, GroupedSettings, UnitPattern
from trainables.data.images import ImageList, ImageRef
from trainables.errors import InputError, suggestion
from trainables.metrics.groups import Grouping, groupings
from trainables.storage.files import digest

# The columns that a table of predictions has anyway. A group column of such a name is stored with a prefix.
TAKEN_COLUMNS = r"item|unit|label|predicted|(p|label|counted)\..*"


@dataclass(frozen=True)
class Columns:
    """Those of a table that hold groups and units, as its header spells them."""

    groups: list[str]
    unit: str | None

    @classmethod
    def of(cls, settings: GroupedSettings, header: Collection[str], source: Path) -> Self:
        by_lower_case = {name.lower(): name for name in header}

        def find(key: str, name: str) -> str:
            if name.lower() not in by_lower_case:
                raise InputError(f"data.{key}: {source} has no '{name}'. {suggestion(name, header)}")
            return by_lower_case[name.lower()]

        wanted = settings.group_column
        if wanted is None or (wanted == "group" and wanted not in by_lower_case):
            wanted = ()
        groups = dict.fromkeys(find("group_column", name) for name in ([wanted] if isinstance(wanted, str) else wanted))
        return cls(list(groups), find("unit", settings.unit) if isinstance(settings.unit, str) else None)

    @property
    def names(self) -> list[str]:
        return [*self.groups, self.unit] if self.unit else self.groups

    def describe(self, image: ImageRef, item: str | int, cells: Mapping[str, str]) -> ImageRef:
        groups = {name: cells.get(name, "") for name in self.groups}
        return replace(image, item=item, unit=self.unit and cells.get(self.unit, ""), groups=groups)


@dataclass(frozen=True)
class Naming:
    """How a data set's images and units are named in a table of predictions."""

    # Paths are given from here, so that they are the same wherever the data lies.
    root: Path | None = None
    unit: str | UnitPattern | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        path = settings.path
        return cls(path.parent if path and path.is_file() else path, settings.unit)

    def columns(self, images: ImageList) -> dict[str, np.ndarray]:
        """`item`, and `unit` if the study has units."""
        items = {"item": np.array([self._item(ref) for ref in images.refs])}
        return items | ({"unit": np.array([self._unit(ref) for ref in images.refs])} if self.unit else {})

    def fingerprint(self, test: ImageList) -> dict[str, str]:
        return {"test units": digest(self._test_units(test))} if self.unit else {}

    def notes(self, train: ImageList, test: ImageList) -> list[str]:
        if not self.unit:
            return []
        units = set(self._test_units(test))
        shared = len(units.intersection(map(self._unit, train.refs)))
        leak = (
            f" {shared} of them have training images too, so scores may be higher than on new ones." if shared else ""
        )
        return [f"The test images come from {len(units)} units.{leak}"]

    def _test_units(self, test: ImageList) -> list[str]:
        units = [self._unit(ref) for ref in test.refs]
        if "" in units:
            why = "has no unit" if isinstance(self.unit, str) else "does not match the pattern"
            raise InputError(f"data.unit: the test image {self._item(test.refs[units.index('')])} {why}.")
        return units

    def _item(self, ref: ImageRef) -> str | int:
        if ref.item is None and isinstance(ref.source, Path) and self.root:
            return Path(os.path.relpath(ref.source, self.root)).as_posix()
        return ref.name if ref.item is None else ref.item

    def _unit(self, ref: ImageRef) -> str:
        if isinstance(self.unit, UnitPattern):
            found = self.unit.pattern.search(str(self._item(ref)))
            return (found[min(1, found.re.groups)] or "") if found else ""
        if ref.unit is None:
            raise InputError(
                f"data.unit: this format has no column '{self.unit}'. For a part of each image's path, give a pattern, "
                "such as {pattern: '([^/_]+)_[^/]*$'} for the start of its file's name."
            )
        return ref.unit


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
        finest = {split: [*groupings(found, values).values()][-1] for split, found in known.items()}
        if labels and classes:
            finest = {split: grouping.with_classes(labels[split], classes) for split, grouping in finest.items()}
        return cls(known, values, finest, bool(labels))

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
