"""Intervals that cover the seeds and the test items together. docs/verdicts.md gives the method.

After Bouthillier et al., "Accounting for Variance in Machine Learning Benchmarks", 2021, and Sellam et al., "The
MultiBERTs", 2022.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import betaincinv, stdtrit

from trainables.metrics.estimate import Blocks, Estimate, ratio

# Of noise, for a score with corners. Many classes and groups get fewer, to bound the memory.
MOST_DRAWS, FEWEST_DRAWS, MOST_DRAWN_ENTRIES = 400, 50, 4_000_000
# The bias of such a score is largest where its parts are tied, and noise hides ties. So it is measured with the noise
# this many times larger, which ties all parts that are close (the numerical delta method of Hong and Li, 2018).
NOISE_INFLATION = 3
# Scores such as 17/30 - 16/30 and 18/30 - 17/30 differ by rounding alone, which is no spread.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Spread:
    """One run's score, and how it would move on other test items. The arrays may have an entry for each group."""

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
    # How far the score is expected to lie above its value on endless items: as estimated, and at the most.
    bias: np.ndarray | float = 0.0
    largest_bias: np.ndarray | float = 0.0
    names: list[str] | None = None
    # Of a score with corners: its smooth parts on all items, and how they give it.
    parts: np.ndarray | None = None
    reduce: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def without_items(cls, score: float) -> Self:
        return cls(np.array(score), np.zeros(1))

    @classmethod
    def of(cls, estimate: Estimate, blocks: Blocks) -> Self:
        values, sizes = estimate.values, estimate.sizes
        count = len(values) - 1
        # A score that rests on one block alone has no value without it, and counts as unmoved.
        shifts = np.nan_to_num(values[1:] - values[0])
        deviations = (shifts - shifts.mean(0)) * np.sqrt((count - 1) / count)
        bias = (count - 1) * shifts.mean(0) if estimate.biased else 0.0
        largest_bias: np.ndarray | float = 0.0
        if sizes is None or (estimate.reduce and estimate.counts_hits):
            sizes = blocks.sizes()
        by_block, units = sizes[0] - sizes[1:], blocks.units(sizes)
        # Kish's effective number, since a few large units tell less than as many equal ones.
        freedom = np.square(sizes[0]) / np.maximum(np.square(by_block).sum(0), 1) - 1
        floor = _variance_floor(units) if estimate.counts_hits else np.zeros(())
        if estimate.reduce:
            deviations, largest_bias, floor_of_parts = _through_corners(estimate, deviations, blocks)
            floor = np.maximum(floor, floor_of_parts)
        if estimate.class_sizes is not None:
            floor = np.maximum(floor, _floor_of_rarest(blocks.units(estimate.class_sizes)))
        return cls(
            estimate.score,
            deviations,
            sizes[0],
            units,
            freedom,
            estimate.counts_hits,
            floor,
            bias,
            largest_bias,
            estimate.names,
            values[0].copy() if estimate.reduce else None,
            estimate.reduce,
        )


@dataclass(frozen=True)
class Uncertainty:
    """Of a mean over seeds, which is usually a difference between two arms."""

    mean: np.ndarray
    # Of the arm with fewer.
    seeds: int
    seed_freedom: np.ndarray
    # The variance that the seeds give the mean, and what the test items add to it.
    seed_variance: np.ndarray
    item_variance: np.ndarray
    item_freedom: np.ndarray
    # The part of `seed_variance` that comes from runs disagreeing on single items, and so falls with more items too.
    disagreement: np.ndarray
    floor: np.ndarray
    # How far bias may have moved the mean up, and down.
    raised: np.ndarray
    lowered: np.ndarray
    first: Spread

    @classmethod
    def of(cls, arm: Sequence[Spread], reference: Sequence[Spread] | None = None, paired: bool = True) -> Self:
        """Runs that are `paired` go by their places. Without a `reference`, it is that of the arm's own mean."""

        def stacked(name: str, runs: Sequence[Spread] | None) -> np.ndarray:
            return np.array([getattr(run, name) for run in runs]) if runs else np.zeros(1)

        def samples(name: str) -> list[np.ndarray]:
            """Independent of each other. Their means add up to the difference."""
            ours, theirs = stacked(name, arm), stacked(name, reference)
            return [ours - theirs] if paired or not reference else [ours, -theirs]

        first, scores = arm[0], samples("score")
        mean, shared, bias = (sum(each.mean(0) for each in samples(name)) for name in ("score", "deviations", "bias"))
        disagreement = sum(
            np.square(each - each.mean(0)).sum((0, 1)) / max(1, len(each) - 1) / len(each)
            for each in samples("deviations")
        )
        seeds = min(map(len, scores))
        variances = [each.var(0, ddof=1) / len(each) if seeds > 1 else np.nan * each[0] for each in scores]
        noise = sum(np.square(part) / max(1, len(each) - 1) for part, each in zip(variances, scores, strict=True))
        # Each arm's bias lies between 0 and its largest, so the two may not cancel.
        ours, theirs = (stacked("largest_bias", runs).mean(0) for runs in (arm, reference))
        if reference and first.reduce:
            # But two runs with nearly the same parts have nearly the same bias.
            own, other = stacked("parts", arm), stacked("parts", reference)
            apart = own - other if paired else np.concatenate([run - other for run in own])
            limit = np.fmax(np.abs(first.reduce(apart)), np.abs(first.reduce(-apart))).mean(0)
            ours, theirs = (np.clip(each, -limit, limit) for each in (ours, theirs))
        shifts = np.broadcast_arrays(ours, -theirs, bias)
        raised, lowered = np.maximum(shifts, 0).sum(0), -np.minimum(shifts, 0).sum(0)
        if first.reduce and not first.counts_hits:
            # Near zero, a distance does not show on which side its arm lies, so the error may go either way.
            raised = lowered = np.maximum(raised, lowered)
        return cls(
            mean=np.asarray(mean),
            seeds=seeds,
            seed_freedom=np.fmax(seeds - 1, ratio(np.square(sum(variances)), np.asarray(noise)) if scores[1:] else 0),
            seed_variance=np.asarray(sum(variances)),
            item_variance=np.maximum(0, np.square(shared).sum(0) - disagreement),
            item_freedom=np.fmin(first.freedom, _freedom_of_sum(np.square(shared))),
            disagreement=np.asarray(disagreement),
            floor=np.maximum(*(stacked("floor", runs).mean(0) for runs in (arm, reference))),
            raised=raised,
            lowered=lowered,
            first=first,
        )

    @property
    def has_spread(self) -> np.ndarray:
        scale = np.maximum(np.abs(self.first.score), np.abs(self.mean))
        return np.sqrt(self.seed_variance + self.item_variance) > ROUNDING * scale

    def interval(self, error_rate: float) -> tuple[np.ndarray, np.ndarray]:
        variance = self.seed_variance + self.item_variance
        freedom = self._freedom(self.seed_variance, self.item_variance, self.seed_freedom, self.item_freedom)
        quantile = stdtrit(np.where(variance > 0, freedom, self.seeds - 1), 1 - error_rate / 2)
        least = stdtrit(np.maximum(self.first.freedom, 1), 1 - error_rate / 2) * np.sqrt(self.floor)
        margin = np.maximum(quantile * np.sqrt(variance), least)
        bound = 1 if self.first.counts_hits else np.inf
        return np.maximum(self.mean - margin - self.raised, -bound), np.minimum(
            self.mean + margin + self.lowered, bound
        )

    def reach(self, seeds: np.ndarray, more_items: np.ndarray, error_rate: float, power: float) -> np.ndarray:
        """The least distance from a threshold that a round with `more_items` times the items shows with that power."""
        disagreement = np.minimum(self.disagreement, self.seed_variance)
        by_seeds = (self.seed_variance - disagreement * (1 - 1 / more_items)) * self.seeds / seeds
        by_items = self.item_variance / more_items
        seed_freedom = self.seed_freedom * (seeds - 1) / (self.seeds - 1)
        freedom = self._freedom(by_seeds, by_items, seed_freedom, self.item_freedom * more_items)
        error = np.sqrt(np.maximum(by_seeds + by_items, self.floor / np.square(more_items)))
        allowance = np.maximum(self.raised, self.lowered) / np.sqrt(more_items)
        return (stdtrit(freedom, 1 - error_rate / 2) + stdtrit(freedom, power)) * error + allowance

    @staticmethod
    def _freedom(by_seeds: np.ndarray, by_items: np.ndarray, of_seeds: np.ndarray, of_items: np.ndarray) -> np.ndarray:
        """Welch and Satterthwaite's degrees of freedom."""
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = np.square(by_seeds) / of_seeds + np.square(by_items) / np.maximum(of_items, 1)
            return np.square(by_seeds + by_items) / noise


def interval_of_model(spread: Spread, error_rate: float, is_rate: bool) -> tuple[np.ndarray, np.ndarray]:
    """Of one model's score, which only the test items leave uncertain."""
    found = Uncertainty.of([spread])
    if not is_rate or spread.reduce:
        none, one = np.zeros_like(found.mean), np.ones_like(found.mean)
        return replace(found, seed_variance=none, seed_freedom=one, seeds=2).interval(error_rate)
    # Near 0 and 1 a rate's error is lopsided. So it gets the exact interval of a share among as many independent
    # items as would give its variance (Korn and Graubard, 1998).
    rate, level = np.clip(found.mean, 0, 1), 1 - error_rate / 2
    most = np.fmin(spread.units, np.sqrt(ratio(np.array(2.0), found.floor)) - 2)
    if spread.counts_hits:
        most = np.where(rate * (1 - rate) > 0, most * ratio(spread.items, spread.units), most)
    elif spread.names is None:
        most = np.where(rate * (1 - rate) > 0, np.inf, most)
    items = np.fmin(ratio(rate * (1 - rate), found.item_variance), most)
    quantiles = (stdtrit(np.maximum(freedom, 1), level) for freedom in (spread.items - 1, spread.freedom))
    items = items * np.minimum(1, np.square(np.divide(*quantiles)))
    hits, misses = items * rate, items * (1 - rate)
    low = np.where(hits > 0, betaincinv(hits, misses + 1, 1 - level), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, level), 1)
    return low - found.raised, high + found.lowered


def _freedom_of_sum(squares: np.ndarray) -> np.ndarray:
    """Satterthwaite's degrees of freedom for a variance that is this sum. They are few if a few units dominate it."""
    return ratio(2 * np.square(squares.sum(0)), len(squares) * squares.var(0))


def _through_corners(estimate: Estimate, deviations: np.ndarray, blocks: Blocks) -> tuple[np.ndarray, ...]:
    """The deviations, largest bias and floor of a minimum, gap or distance, by adding noise to its smooth parts."""
    parts, reduce = estimate.values[0], estimate.reduce
    assert reduce is not None
    draws = int(np.clip(MOST_DRAWN_ENTRIES // parts.size, FEWEST_DRAWS, MOST_DRAWS))
    noise, floor = np.tensordot(_normal(0, draws, len(deviations)), deviations, 1), np.zeros(())
    if estimate.counts_hits and estimate.sizes is not None:
        floors, normal = (
            _variance_floor(blocks.units(estimate.sizes)),
            _normal(1, draws, parts.size).reshape(noise.shape),
        )
        # A small group whose images were all right, or all wrong, shows no spread of its own.
        noise += np.sqrt(np.maximum(0, floors - np.square(deviations).sum(0))) * normal
        # And it may be the one that decides the score.
        floor = reduce(parts + np.sqrt(floors) * normal).var(0)
    # Smaller noise follows the slope at the observed parts, where the full noise would average it over a corner.
    scores = reduce(parts + noise / NOISE_INFLATION) * NOISE_INFLATION
    # Where all parts are tied, the observed score is its bias, and the added noise multiplies that by the hypotenuse.
    rise = reduce(parts + NOISE_INFLATION * noise).mean(0) - estimate.score
    largest_bias = rise / (np.hypot(1, NOISE_INFLATION) - 1)
    return tuple(map(np.nan_to_num, ((scores - scores.mean(0)) / np.sqrt(draws), largest_bias, floor)))


@lru_cache(8)
def _normal(stream: int, draws: int, width: int) -> np.ndarray:
    """The same for every run, which pairs them. Each draw comes with its negative, so their mean is exactly 0."""
    half = np.random.default_rng(stream).standard_normal((draws // 2, width))
    return np.concatenate([half, -half])


def _variance_floor(units: np.ndarray) -> np.ndarray:
    """Among n units, hits as rare as 3 in n may not show at all. This variance gives about that interval."""
    return 2 / np.square(units + 2.0)


def _floor_of_rarest(units: np.ndarray) -> float:
    """What the rarest class may hide in a mean over classes: the variance of Agresti and Min (2005) at no change."""
    present = units[units > 0]
    return float(1 / np.square((present.min() + 2.0) * len(present))) if len(present) else 0.0
