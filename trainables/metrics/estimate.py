"""Scores together with how much they depend on the test items, by the jackknife.

Units, such as images or patients, are dealt into blocks. Every array of results here has a first axis whose entry 0 is
for all items, and whose entry 1 + b is for all but block b. So a metric is written once, and gives both its value and
its variance. With no blocks it gives the value alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

MOST_BLOCKS = 500
# A class or group with fewer units than this has no interval, and decides no minimum or gap.
FEWEST_UNITS = 10


@dataclass(frozen=True)
class Blocks:
    of_item: np.ndarray
    count: int
    items_per_unit: float = 1
    has_one_unit_each: bool = False

    @classmethod
    def none(cls, items: int) -> Self:
        return cls(np.zeros(items, np.int64), 0)

    @classmethod
    def of_units(cls, units: np.ndarray, most: int = MOST_BLOCKS) -> Self:
        """A block for each unit, or beyond `most` of them, an even share at random. The same units, the same blocks."""
        names, of_item = np.unique(units, return_inverse=True)
        dealt = np.random.default_rng(0).permutation(len(names))[of_item] % most
        return cls(dealt, min(len(names), most), len(units) / len(names), len(names) <= most)

    def take(self, rows: np.ndarray) -> "Blocks":
        return replace(self, of_item=self.of_item[rows])

    def merged(self, most: int) -> "Blocks":
        return replace(self, of_item=self.of_item % most, count=min(self.count, most), has_one_unit_each=False)

    def sizes(self) -> np.ndarray:
        """The number of items."""
        return self.totals(np.zeros(len(self.of_item), np.int64), 1)[:, 0]

    def units(self, sizes: np.ndarray) -> np.ndarray:
        """The number of units behind each of an `Estimate`'s `sizes`."""
        if self.items_per_unit == 1:
            return sizes[0]
        touched = (sizes[1:] < sizes[0]).sum(0)
        if self.has_one_unit_each:
            return touched
        # Units share blocks, so what touches most blocks may have many more units than that.
        return np.where(2 * touched < self.count, touched, np.maximum(touched, sizes[0] / self.items_per_unit).round())

    def totals(self, cells: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
        """For each of `size` cells, its number of items or the sum of their weights. The cell -1 counts nowhere."""
        kept = cells >= 0
        places = self.of_item[kept] * size + cells[kept]
        by_block = np.bincount(places, None if weights is None else weights[kept], max(self.count, 1) * size)
        return self.leave_out(by_block.reshape(-1, size))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of `values`, which have a row for each item."""
        width = int(np.prod(values.shape[1:]))
        places = self.of_item[:, None] * width + np.arange(width)
        by_block = np.bincount(places.ravel(), values.ravel(), max(self.count, 1) * width)
        return self.leave_out(by_block.reshape(-1, *values.shape[1:]))

    def leave_out(self, by_block: np.ndarray) -> np.ndarray:
        total = by_block.sum(0, keepdims=True)
        return np.concatenate([total, total - by_block[: self.count]])


@dataclass(frozen=True)
class Estimate:
    """A metric, or a score for each class or group. NaN marks one that the data leaves undefined."""

    values: np.ndarray
    # The number of items behind each of the values. By default that is all of them.
    sizes: np.ndarray | None = None
    # Whether the values are shares of hits among their items.
    counts_hits: bool = False
    # A minimum, a gap or a distance has corners, where the jackknife fails. Then `values` are its smooth parts, such
    # as each group's accuracy, and this takes their last axes to the score.
    reduce: Callable[[np.ndarray], np.ndarray] | None = None
    # Whether the corners lie where the parts along the last axis are equal. A distance has them where parts are zero.
    compares_parts: bool = False
    # The cells that were left out of the parts, each with its number of items.
    too_small: dict[str, int] = field(default_factory=dict)
    # The classes that the parts cover, where others were too small in some group.
    only_classes: list[str] = field(default_factory=list)
    # Whether the score drifts with the number of items, as average precision and a Fréchet distance do.
    biased: bool = False
    # Whether it scores an order of the items, which one item changes less than it does a rate.
    ranks: bool = False
    # Of the classes or groups.
    names: list[str] | None = None
    # Of a mean over classes or groups: their own scores, since the rarest bound its precision.
    terms: "Estimate | None" = None

    @classmethod
    def of_hits(cls, hits: np.ndarray, sizes: np.ndarray, names: list[str] | None = None) -> Self:
        return cls(ratio(hits, sizes), sizes, counts_hits=True, names=names)

    @property
    def score(self) -> np.ndarray:
        """On all items."""
        return np.asarray(self.reduce(self.values[0]) if self.reduce else self.values[0])

    @property
    def value(self) -> float | None:
        return None if np.isnan(self.score) else float(self.score)

    def by_name(self) -> dict[str, float | None]:
        assert self.names is not None
        scores = self.score.tolist()
        return {name: None if np.isnan(score) else score for name, score in zip(self.names, scores, strict=True)}

    def take(self, chosen: np.ndarray) -> "Estimate":
        """The classes or groups that `chosen` marks."""
        assert self.sizes is not None and self.names is not None
        names = list(compress(self.names, chosen))
        return replace(self, values=self.values[:, chosen], sizes=self.sizes[:, chosen], names=names)

    def mean(self) -> "Estimate":
        """Over the classes or groups that have a score."""
        assert self.sizes is not None
        # An item is a hit in one class only, but it may count in the other scores of several.
        sizes = self.sizes.sum(1) if self.counts_hits else None
        return Estimate(
            defined_mean(self.values), sizes, self.counts_hits, biased=self.biased, ranks=self.ranks, terms=self
        )

    def without(self, small: np.ndarray) -> "Estimate":
        """With no score for the cells that `small` marks. `names` has those of all cells, in a flat list."""
        assert self.sizes is not None and self.names is not None
        sizes = self.sizes[0].ravel()
        named = {self.names[cell]: int(sizes[cell]) for cell in np.flatnonzero(small.ravel() & (sizes > 0))}
        return replace(self, values=np.where(small, np.nan, self.values), too_small=named)

    def lowest(self) -> "Estimate":
        return replace(self, reduce=_lowest, compares_parts=True, names=None)

    def widest_gap(self) -> "Estimate":
        """Between the groups along the last axis. Of several rates, the one with the widest counts."""
        sizes = None if self.sizes is None else self.sizes.reshape(len(self.values), -1, self.values.shape[-1])
        values = self.values.reshape(len(self.values), -1, self.values.shape[-1])
        return replace(self, values=values, sizes=sizes, reduce=_widest_gap, compares_parts=True, names=None)


def _lowest(scores: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(scores, -1)


def _widest_gap(rates: np.ndarray) -> np.ndarray:
    """A rate that only one group has is no sign that the groups are served alike."""
    gaps = np.fmax.reduce(rates, -1) - np.fmin.reduce(rates, -1)
    return np.fmax.reduce(np.where((~np.isnan(rates)).sum(-1) > 1, gaps, np.nan), -1)


def units_by_cell(cells: np.ndarray, size: int, units: np.ndarray | None) -> np.ndarray:
    """How many units have an item in each of `size` cells. With no `units`, each item is one."""
    kept = cells >= 0
    return np.bincount(cells[kept] if units is None else np.unique(units[kept] * size + cells[kept]) % size, None, size)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.full(shape, np.nan), where=denominator > 0)


def defined_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis, without the NaNs."""
    return ratio(np.nansum(scores, -1), (~np.isnan(scores)).sum(-1))
