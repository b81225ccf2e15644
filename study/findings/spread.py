"""One run's score, and how it would move on other test items."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from study.findings.corners import Parts
from trainables.metrics.estimate import FEWEST_UNITS, Blocks, Estimate, defined_mean

# The rarest classes are a handful while they have at most this many units together. A thousand classes with three
# images each are no handful.
HANDFUL = 20


@dataclass(frozen=True)
class Spread:
    """The arrays may have an entry for each group."""

    score: np.ndarray
    # Their squares sum to the score's variance along the first axis. Runs on the same items have them paired.
    deviations: np.ndarray
    # The numbers of items and of units behind the score, and the degrees of freedom that those units give.
    items: np.ndarray = field(default_factory=lambda: np.array(np.inf))
    units: np.ndarray = field(default_factory=lambda: np.array(np.inf))
    freedom: np.ndarray = field(default_factory=lambda: np.array(np.inf))
    counts_hits: bool = False
    # The least variance that so few units can vouch for, however few of them differ.
    floor: np.ndarray | float = 0.0
    # How far the score is expected to lie above its value on endless items.
    bias: np.ndarray | float = 0.0
    names: list[str] | None = None
    # Of a minimum, a gap or a distance.
    parts: Parts | None = None
    # Of a mean over classes: the rarest, if they are a handful, each with its number of items, and the others' mean.
    handful: dict[str, int] = field(default_factory=dict)
    without_handful: "Spread | None" = None

    @classmethod
    def without_items(cls, score: float) -> Self:
        return cls(np.array(score), np.zeros(1))

    @classmethod
    def of(cls, estimate: Estimate, blocks: Blocks) -> Self:
        spread, terms = cls._plain(estimate, blocks), estimate.terms
        if terms is None or terms.sizes is None:
            return spread
        rare = _handful(np.where(np.isnan(terms.score), 0, blocks.units(terms.sizes)))
        if not rare.any():
            return spread
        few, others = terms.take(rare), terms.take(~rare)
        assert few.names is not None and few.sizes is not None
        return replace(
            spread,
            handful=dict(zip(few.names, map(int, few.sizes[0]), strict=True)),
            without_handful=cls._plain(replace(estimate, values=defined_mean(others.values), terms=others), blocks),
        )

    @classmethod
    def _plain(cls, estimate: Estimate, blocks: Blocks) -> Self:
        values, sizes = estimate.values, estimate.sizes
        count = len(values) - 1
        # A score that rests on one block alone has no value without it, and counts as unmoved.
        shifts = np.nan_to_num(values[1:] - values[0])
        deviations = (shifts - shifts.mean(0)) * np.sqrt((count - 1) / count)
        bias = (count - 1) * shifts.mean(0) if estimate.biased else 0.0
        if sizes is None or estimate.compares_parts:
            sizes = blocks.sizes()
        by_block, units = sizes[0] - sizes[1:], blocks.units(sizes)
        # Kish's effective number, since a few large units tell less than as many equal ones.
        freedom = np.square(sizes[0]) / np.maximum(np.square(by_block).sum(0), 1) - 1
        floor, parts = variance_floor(units) if estimate.counts_hits else np.zeros(()), None
        if estimate.reduce:
            parts = _parts(estimate, deviations, blocks)
            deviations = parts.score_deviations()
            floor = np.maximum(floor, parts.score_floor()) if estimate.counts_hits else floor
        if estimate.terms and estimate.terms.sizes is not None and not estimate.ranks:
            floor = np.maximum(floor, _floor_of_rarest(blocks.units(estimate.terms.sizes)))
        return cls(
            estimate.score,
            deviations,
            sizes[0],
            units,
            freedom,
            estimate.counts_hits,
            floor,
            bias,
            estimate.names,
            parts,
        )


def variance_floor(units: np.ndarray) -> np.ndarray:
    """Among n units, hits as rare as 3 in n may not show at all. This variance gives about that interval."""
    return 2 / np.square(units + 2.0)


def _parts(estimate: Estimate, deviations: np.ndarray, blocks: Blocks) -> Parts:
    assert estimate.reduce is not None
    units = blocks.units(estimate.sizes) if estimate.compares_parts and estimate.sizes is not None else None
    floors = np.zeros(()) if units is None else variance_floor(units)
    # One item moves a ranking's score by half as much as a rate, on average.
    floors = floors / 4 if estimate.ranks else floors
    return Parts(estimate.values[0].copy(), deviations.astype(np.float32), estimate.reduce, units, floors)


def _handful(units: np.ndarray) -> np.ndarray:
    """Marks the classes up to some size. Classes of equal size go together."""
    largest = max(size for size in range(FEWEST_UNITS) if units[units <= size].sum() <= HANDFUL)
    return (units > 0) & (units <= largest)


def _floor_of_rarest(units: np.ndarray) -> float:
    """What the rarest class may hide in a mean over classes: the variance of Agresti and Min (2005) at no change."""
    present = units[units > 0]
    return float(1 / np.square((present.min() + 2.0) * len(present))) if len(present) else 0.0
