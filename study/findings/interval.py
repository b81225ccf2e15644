"""Intervals that cover the seeds and the test items together. docs/verdicts.md gives the method.

After Bouthillier et al., "Accounting for Variance in Machine Learning Benchmarks", 2021, and Sellam et al., "The
MultiBERTs", 2022.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv, stdtrit

from study.findings.corners import scores_if_tied
from study.findings.spread import Spread
from trainables.metrics.estimate import ratio

# Scores such as 17/30 - 16/30 and 18/30 - 17/30 differ by rounding alone, which is no spread.
ROUNDING = 1e-9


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
        shifts = [bias]
        if first.parts:
            parts = ([run.parts for run in runs or () if run.parts] for runs in (arm, reference))
            shifts = [np.nan_to_num(mean - tied) for tied in scores_if_tied(*parts)]
        return cls(
            mean=np.asarray(mean),
            seeds=seeds,
            seed_freedom=np.fmax(seeds - 1, ratio(np.square(sum(variances)), np.asarray(noise)) if scores[1:] else 0),
            seed_variance=np.asarray(sum(variances)),
            item_variance=np.maximum(0, np.square(shared).sum(0) - disagreement),
            item_freedom=np.fmin(first.freedom, _freedom_of_sum(np.square(shared))),
            disagreement=np.asarray(disagreement),
            floor=np.maximum(*(stacked("floor", runs).mean(0) for runs in (arm, reference))),
            raised=np.max(shifts, 0, initial=0),
            lowered=-np.min(shifts, 0, initial=0),
            first=first,
        )

    @property
    def has_spread(self) -> np.ndarray:
        scale = np.maximum(np.abs(self.first.score), np.abs(self.mean))
        return np.sqrt(self.seed_variance + self.item_variance) > ROUNDING * scale

    def interval(self, error_rate: float) -> tuple[np.ndarray, np.ndarray]:
        level, variance = 1 - error_rate / 2, self.seed_variance + self.item_variance
        if self.first.parts:
            # Single items decide such a score, so most of the seeds' variance is disagreement, which the items measure
            # far better than five seeds do. Only the rest needs Student's quantile for so few.
            of_seeds = np.maximum(0, self.seed_variance - self.disagreement)
            margin = np.hypot(
                stdtrit(np.fmax(self.first.freedom, 1), level) * np.sqrt(self.item_variance + self.disagreement),
                stdtrit(self.seed_freedom, level) * np.sqrt(of_seeds),
            )
        else:
            freedom = self._freedom(self.seed_variance, self.item_variance, self.seed_freedom, self.item_freedom)
            margin = stdtrit(np.where(variance > 0, freedom, self.seeds - 1), level) * np.sqrt(variance)
        least = stdtrit(np.maximum(self.first.freedom, 1), level) * np.sqrt(self.floor)
        below, above = (np.maximum(margin + shift, least) for shift in (self.raised, self.lowered))
        bound = 1 if self.first.counts_hits else np.inf
        return np.maximum(self.mean - below, -bound), np.minimum(self.mean + above, bound)

    def reach(self, seeds: np.ndarray, more_items: np.ndarray, error_rate: float, power: float) -> np.ndarray:
        """The least distance from a threshold that a round with `more_items` times the items shows with that power."""
        disagreement = np.minimum(self.disagreement, self.seed_variance)
        by_seeds = (self.seed_variance - disagreement * (1 - 1 / more_items)) * self.seeds / seeds
        by_items = self.item_variance / more_items
        seed_freedom = self.seed_freedom * (seeds - 1) / (self.seeds - 1)
        freedom = self._freedom(by_seeds, by_items, seed_freedom, self.item_freedom * more_items)
        freedom = np.where(by_seeds + by_items > 0, freedom, np.fmax(self.first.freedom, 1))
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
    if not is_rate or spread.parts:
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
