"""Scores together with how much they depend on the test items, by the jackknife.

Units, such as images or patients, are dealt into blocks. Every array of results here has a first axis whose entry 0 is
for all items, and whose entry 1 + b is for all but block b. So a metric is written once, and gives both its value and
its variance. With no blocks it gives the value alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MOST_BLOCKS = 500


@dataclass(frozen=True)
class Blocks:
    of_item: np.ndarray
    count: int
    items_per_unit: float = 1

    @classmethod
    def none(cls, items: int) -> Self:
        return cls(np.zeros(items, np.int64), 0)

    @classmethod
    def of_units(cls, units: np.ndarray, most: int = MOST_BLOCKS) -> Self:
        """A block for each unit, or beyond `most` of them, an even share at random. The same units, the same blocks."""
        names, of_item = np.unique(units, return_inverse=True)
        dealt = np.random.default_rng(0).permutation(len(names))[of_item] % most
        return cls(dealt, min(len(names), most), len(units) / len(names))

    def take(self, rows: np.ndarray) -> "Blocks":
        return replace(self, of_item=self.of_item[rows])

    def merged(self, most: int) -> "Blocks":
        return replace(self, of_item=self.of_item % most, count=min(self.count, most))

    def sizes(self) -> np.ndarray:
        """The number of items."""
        return self.totals(np.zeros(len(self.of_item), np.int64), 1)[:, 0]

    def units(self, sizes: np.ndarray) -> np.ndarray:
        """The number of units behind each of an `Estimate`'s `sizes`."""
        touched = (sizes[1:] < sizes[0]).sum(0)
        if self.count * self.items_per_unit >= len(self.of_item) - 0.5:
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
    # as each group's accuracy, and this takes their last axes to the score. It must scale with them.
    reduce: Callable[[np.ndarray], np.ndarray] | None = None
    # Whether the score drifts with the number of items, as average precision and a Fréchet distance do.
    biased: bool = False
    # Of the classes or groups.
    names: list[str] | None = None
    # Of a mean of rates: the number of items behind each, since the rarest class bounds its precision.
    class_sizes: np.ndarray | None = None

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

    def mean(self, chosen: np.ndarray | slice = slice(None)) -> "Estimate":
        """Over the `chosen` classes or groups that have a score."""
        assert self.sizes is not None
        sizes = self.sizes[:, chosen]
        return Estimate(defined_mean(self.values[:, chosen]), sizes.sum(1), self.counts_hits, class_sizes=sizes)

    def lowest(self) -> "Estimate":
        return Estimate(self.values, self.sizes, self.counts_hits, lambda values: np.fmin.reduce(values, -1))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(numerator), np.shape(denominator))
    return np.divide(numerator, denominator, out=np.full(shape, np.nan), where=denominator > 0)


def defined_mean(scores: np.ndarray) -> np.ndarray:
    """Over the last axis, without the NaNs."""
    return ratio(np.nansum(scores, -1), (~np.isnan(scores)).sum(-1))
