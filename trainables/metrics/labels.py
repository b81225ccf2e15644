"""A classifier's answers as numbers, and the class that counts as positive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from trainables.metrics.estimate import FEWEST_UNITS, units_by_cell
from trainables.metrics.predictions import Predictions

DEFAULT_SPECIFICITY = 0.9
YES = {"1", "true", "yes", "y", "positive", "pos"}
NO = {"0", "-1", "false", "no", "n", "negative", "neg"}


def positive_class(named: str | None, classes: Sequence[str], counts: Sequence[int] | np.ndarray) -> str | None:
    """Unless one is `named`, only two classes have one: the yes of a yes and a no, and otherwise the rarer."""
    if named or len(classes) != 2:
        return named
    for yes, no in (classes, classes[::-1]):
        if yes.lower() in YES and no.lower() in NO:
            return yes
    return classes[0] if counts[0] < counts[1] else classes[1]


@dataclass(frozen=True)
class Labels:
    """Classes are positions in `classes`."""

    classes: list[str]
    true: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    positive: int | None
    specificity: float
    # None where each item is a unit.
    units: np.ndarray | None
    fewest_units: int

    @classmethod
    def of(cls, predictions: Predictions) -> Self:
        about, classes, true = predictions.about, predictions.classes, predictions.class_numbers("label")
        counts = about.get("train_counts") or np.bincount(true, minlength=len(classes))
        positive = positive_class(about.get("positive"), classes, counts)
        return cls(
            classes,
            true,
            predictions.class_numbers("predicted"),
            predictions.by_class.get("p"),
            None if positive is None else classes.index(positive),
            about.get("specificity", DEFAULT_SPECIFICITY),
            predictions.units if "unit" in predictions.columns else None,
            about.get("fewest_units", FEWEST_UNITS),
        )

    def count_units(self, cells: np.ndarray, size: int) -> np.ndarray:
        return units_by_cell(cells, size, self.units)

    def too_small(self, cells: np.ndarray, size: int) -> np.ndarray:
        """For each of `size` cells, whether it has too few units to decide a minimum or a gap."""
        return self.count_units(cells, size) < self.fewest_units
