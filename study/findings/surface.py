"""An arm's score as a smooth function of its setting: a Gaussian process over its search trials.

One run's score is partly luck, and the runs at nearby settings tell how much. Optuna's and scikit-learn's processes
optimise their hyperparameters at each fit, which takes too long beside short trials. This one averages over a few.
"""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from search_spaces.space import Position
from study.record.trial import Trial
from study.spec.goal import Goal

Array = NDArray[np.float64]

# In lengths of a range.
LENGTH_SCALES = (0.25, 0.5, 1.0)
# The variance of a run's luck, over that of the settings' true scores.
NOISE_RATIOS = np.array([0.1, 0.3, 1.0, 3.0])
# Two options of a choice lie this far apart, in lengths of a range.
OPTION_DISTANCE = 0.45
# In standard deviations of the scores: how much worse a setting is expected to be, a range away from the default.
DEFAULT_ADVANTAGE = 2.0
# A fit takes the latest trials and the best of the older ones, so that it costs the same in any size of study.
LATEST_REMEMBERED = 100
BEST_REMEMBERED = 25


class Surface:
    def __init__(self, trials: Sequence[Trial], goal: Goal) -> None:
        """`trials` have ended and at least one is complete. The first is at the default setting."""
        self.default = trials[0].position
        scores = _standardised([goal.values(trial.validation)[0] if trial.complete else None for trial in trials])
        older = max(0, len(trials) - LATEST_REMEMBERED)
        kept = [*heapq.nlargest(BEST_REMEMBERED, range(older), key=scores.__getitem__), *range(older, len(trials))]
        self.positions = [trials[index].position for index in kept]
        self.residuals = scores[kept] - self._expected(self.positions)
        self.residuals -= self.residuals.mean()

    def predict(self, positions: Sequence[Position]) -> tuple[Array, Array]:
        """The mean and standard deviation at each. They are on no metric's scale, and larger is better."""
        within, across = distances(self.positions, self.positions), distances(positions, self.positions)
        count, means, variances, evidence = len(self.positions), [], [], []
        for length in LENGTH_SCALES:
            # One decomposition serves every noise ratio. Each column below is one of those.
            eigenvalues, basis = np.linalg.eigh(correlation(within, length))
            inverse = 1 / (eigenvalues[:, None] + NOISE_RATIOS)
            seen, asked = self.residuals @ basis, correlation(across, length) @ basis
            # The true scores' variance is integrated out, under a prior worth two trials.
            spread = (seen**2 @ inverse + 2 / (1 + NOISE_RATIOS)) / (count + 2)
            evidence.append((np.log(inverse).sum(0) - (count + 2) * np.log(spread)) / 2 - np.log1p(NOISE_RATIOS))
            means.append((asked * seen) @ inverse)
            variances.append((1 - asked**2 @ inverse) * spread)
        weights = np.exp(np.concatenate(evidence) - np.max(evidence))
        mean, variance = (np.hstack(each) @ weights / weights.sum() for each in (means, variances))
        return mean + self._expected(positions), np.sqrt(variance.clip(min=0))

    def _expected(self, positions: Sequence[Position]) -> Array:
        return -DEFAULT_ADVANTAGE * distances(positions, [self.default])[:, 0]


def distances(rows: Sequence[Position], columns: Sequence[Position]) -> Array:
    names = sorted({name for position in (*rows, *columns) for name in position})
    scales = [OPTION_DISTANCE / 2**0.5 if "=" in name else 1.0 for name in names]
    first, second = (np.array([[each.get(name, 0.0) for name in names] for each in side]) for side in (rows, columns))
    return np.linalg.norm((first[:, None] - second) * scales, axis=2)


def correlation(apart: Array, length: float) -> Array:
    """Matérn's, of order 5/2."""
    scaled = 5**0.5 * apart / length
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)


def _standardised(scores: list[float | None]) -> Array:
    """By the logarithm of the gap to the best, so that a few collapsed runs do not hide the differences at the top.

    A failed run, which has no score, ranks last.
    """
    known = np.array(scores, dtype=float)
    gaps = np.nanmax(known) - known
    typical = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1.0
    warped = -np.log1p(np.nan_to_num(gaps / typical, nan=np.nanmax(gaps) / typical + 1))
    return (warped - warped.mean()) / (warped.std() or 1.0)
