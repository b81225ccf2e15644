"""How much each setting matters to a search's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

FEWEST_TRIALS = 8
RANGE_PARTS = 3


def variance_explained(values: Sequence[Any], scores: Sequence[float]) -> float:
    """The share of the scores' variance that lies between a setting's values, less what chance would put there.

    This is epsilon squared of a one-way analysis of variance. Optuna's evaluators scale their shares to sum to 1, so
    with the few trials of a search they name an important setting even in pure noise.
    """
    labels: Any = [*map(str, values)]
    if all(type(value) in (int, float) for value in values) and len(set(values)) > RANGE_PARTS + 1:
        labels = np.searchsorted(np.quantile(values, np.arange(1, RANGE_PARTS) / RANGE_PARTS), values)
    groups, observed = np.unique(labels, return_inverse=True)[1], np.array(scores)
    spare = len(observed) - groups.max() - 1
    if spare < 1 or np.ptp(observed) == 0:
        return 0.0
    means = np.bincount(groups, observed) / np.bincount(groups)
    return max(0.0, 1 - float(np.square(observed - means[groups]).sum() / spare / observed.var(ddof=1)))
