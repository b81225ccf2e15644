"""The median rule: stop a trial whose best score so far is behind that of the median complete trial."""

import math
from collections.abc import Sequence
from statistics import median

from study.record.trial import Trial
from trainables.metrics import Direction

FEWEST_PEERS = 4
SPARED_SHARE_OF_EPOCHS = 0.25


def pruning_thresholds(known: Sequence[Trial], epochs: int, direction: Direction) -> dict[str, float]:
    """By epoch, the score that a new trial must have reached. Only trials with as many epochs are compared."""
    curves = [trial.curve for trial in known if trial.complete and len(trial.curve) == epochs]
    if len(curves) < FEWEST_PEERS:
        return {}
    best = max if direction is Direction.HIGHER else min
    first = math.ceil(SPARED_SHARE_OF_EPOCHS * epochs)
    return {str(epoch): median(best(curve[:epoch]) for curve in curves) for epoch in range(first, epochs)}
