"""Scores on resamples of a split's items."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trainables.storage.run_folder import Metrics

RESAMPLES = 1000


@dataclass(frozen=True)
class Items:
    """The images or queries behind a score."""

    count: int
    # The metrics of the items at these positions, which may repeat.
    score: Callable[[np.ndarray], Metrics]

    def resampled(self, seed: int) -> dict[str, np.ndarray]:
        """Runs that share `seed` share their resamples, so their differences are paired. NaN is undefined."""
        random = np.random.default_rng(seed)
        scores = [self.score(random.integers(self.count, size=self.count)) for _ in range(RESAMPLES)]
        return {name: np.array([each[name] for each in scores], dtype=float) for name in scores[0]}
