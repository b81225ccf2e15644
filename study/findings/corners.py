"""Minima, gaps and distances: scores with a corner where their parts are tied. docs/verdicts.md gives the method.

Noise pulls tied groups apart, so it lowers a minimum and widens a gap. How much it does so depends on whether the
groups really are tied, which the test images cannot settle. So an interval covers both possibilities.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trainables.metrics.estimate import ratio

# Of noise. Many classes and groups get fewer draws, to bound the memory.
MOST_DRAWS, FEWEST_DRAWS, MOST_ENTRIES = 400, 50, 4_000_000
# Smaller noise follows the slope at the observed parts, where the full noise would average it over a corner.
NOISE_SCALE = 1 / 3
# Parts count as tied up to about this many standard errors apart, and hardly at all beyond twice that.
TIE_DISTANCE = 2.0
# Stands in for a variance of zero.
TINY = 1e-12


@dataclass(frozen=True)
class Parts:
    """One run's smooth parts, such as each group's accuracy. NaN marks one that does not count."""

    values: np.ndarray
    # The jackknife's, along a first axis.
    deviations: np.ndarray
    reduce: Callable[[np.ndarray], np.ndarray]
    # Where parts along the last axis are compared with each other: the units behind each. A distance has none.
    units: np.ndarray | None
    # The least variance of each part.
    floors: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        return np.square(self.deviations).sum(0)

    def score_deviations(self) -> np.ndarray:
        """How the score moves when the test items' noise is added to the parts. Runs on the same items share draws."""
        draws = self._draws(MOST_DRAWS)
        # A small group whose images were all right, or all wrong, shows no spread of its own.
        noise = self._noise(draws) + np.sqrt(np.maximum(0, self.floors - self.variances)) * self._unrelated(draws)
        scores = self.reduce(self.values + NOISE_SCALE * noise) / NOISE_SCALE
        return np.nan_to_num(scores - scores.mean(0)) / np.sqrt(draws)

    def score_floor(self) -> np.ndarray:
        """The score's least variance, which comes from the small groups that could decide it."""
        noise = np.sqrt(self.floors) * self._unrelated(self._draws(MOST_DRAWS))
        return np.nan_to_num(self.reduce(self.values + noise).var(0))

    def scores_by_chance(self, most_draws: int) -> np.ndarray:
        """The gaps that groups of these sizes would show if all had the same rate, and so the same noise per unit."""
        assert self.units is not None
        draws, own = self._draws(most_draws), self.variances
        units = np.where(np.isnan(self.values), 0, self.units)
        per_unit = ratio((own * units**2).sum(-1, keepdims=True), units.sum(-1, keepdims=True))
        standard = np.where(own > 0, ratio(self._noise(draws), np.sqrt(own)), self._unrelated(draws))
        return self.reduce(standard * np.sqrt(np.maximum(ratio(per_unit, units), self.floors)))

    def _draws(self, most: int) -> int:
        return int(np.clip(MOST_ENTRIES // self.values.size, FEWEST_DRAWS, most))

    def _noise(self, draws: int) -> np.ndarray:
        return np.tensordot(_normal(0, draws, len(self.deviations)), self.deviations, 1)

    def _unrelated(self, draws: int) -> np.ndarray:
        return _normal(1, draws, self.values.size).reshape(draws, *self.values.shape)


def scores_if_tied(arm: Sequence[Parts], reference: Sequence[Parts] | None) -> list[np.ndarray]:
    """The arm's mean score, less the reference's, if the parts of one of the two that look tied really are."""
    ours = _Arm.of(arm)
    if not reference:
        return [ours.score(ours.shift_to_ties())]
    theirs = _Arm.of(reference)
    # Both arms saw the same images. So noise that is taken out of one is taken out of the other, by their regression.
    covariance = (ours.deviations * theirs.deviations).sum(0) + np.sqrt(ours.unseen * theirs.unseen)

    def difference(tied: _Arm, other: _Arm) -> np.ndarray:
        shift = tied.shift_to_ties()
        return tied.score(shift) - other.score(np.nan_to_num(ratio(covariance, tied.variances)) * shift)

    return [difference(ours, theirs), -difference(theirs, ours)]


@dataclass(frozen=True)
class _Arm:
    first: Parts
    # By run, without the noise that each run has of its own.
    values: np.ndarray
    # Of the mean over runs.
    deviations: np.ndarray
    # What the floors add to the variance of that mean.
    unseen: np.ndarray

    @staticmethod
    def of(runs: Sequence[Parts]) -> "_Arm":
        first, values = runs[0], np.array([run.values for run in runs])
        deviations = np.mean([run.deviations for run in runs], 0, float)
        own, known = np.nan_to_num(values - values.mean(0)), ~np.isnan(values[0])
        noise = np.mean([np.square(run.deviations - deviations).sum(0) for run in runs], 0).sum(-1, keepdims=True)
        if first.units is not None:
            # A run that is better on all groups alike pulls none of them apart.
            count = np.maximum(1, known.sum(-1, keepdims=True))
            own, noise = (own - own.sum(-1, keepdims=True) / count) * known, noise * (1 - 1 / count)
        share_of_noise = np.fmin(1, ratio(noise, np.square(own).mean(0).sum(-1, keepdims=True)))
        unseen = np.maximum(0, first.floors - np.square(deviations).sum(0))
        return _Arm(first, values - share_of_noise * own, deviations, unseen)

    @property
    def variances(self) -> np.ndarray:
        return np.square(self.deviations).sum(0) + self.unseen

    def score(self, shift: np.ndarray) -> np.ndarray:
        return self.first.reduce(self.values + shift).mean(0)

    def shift_to_ties(self) -> np.ndarray:
        """Takes each part to the weighted mean of the parts that are close to it. A distance's parts go to zero."""
        means, variances = np.nan_to_num(self.values.mean(0)), self.variances + TINY
        if self.first.units is None:
            return -means * _closeness(means, variances)
        precisions, shift = ~np.isnan(self.values[0]) / variances, np.zeros_like(means)
        # A few parts at a time, since there may be thousands of classes.
        for some in np.array_split(range(means.shape[-1]), 1 + means.size * means.shape[-1] // MOST_ENTRIES):
            apart = means[..., None, :] - means[..., some, None]
            weights = _closeness(apart, variances[..., None, :] + variances[..., some, None]) * precisions[..., None, :]
            shift[..., some] = np.nan_to_num(ratio((weights * apart).sum(-1), weights.sum(-1)))
        return shift


def _closeness(apart: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """1 for a tie. It falls smoothly, since a sharp cut would miss most often for groups that lie just beyond it."""
    return np.exp(-np.square(np.square(apart / TIE_DISTANCE) / variances) / 2)


@lru_cache(16)
def _normal(stream: int, draws: int, width: int) -> np.ndarray:
    """The same for every run, which pairs them."""
    return np.random.default_rng(stream).standard_normal((draws, width), np.float32)
