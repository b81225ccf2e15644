"""The median rule: stop a trial whose best score so far is behind that of the median complete trial."""

import math
from collections.abc import Sequence
from statistics import median

from study.record.trial import Trial
from trainables.metrics import Direction

FEWEST_PEERS = 4
SPARED_SHARE_OF_EPOCHS = 0.25


def pruning_thresholds(known: Sequence[Trial], validated: list[int], direction: Direction) -> dict[str, float]:
    """By epoch, the score that a new trial must have reached. Only trials scored at the same epochs are compared."""
    peers = (trial for trial in known if trial.complete and trial.config.train["epochs"] == validated[-1])
    curves = [trial.curve for trial in peers if len(trial.curve) == len(validated)]
    if len(curves) < FEWEST_PEERS:
        return {}
    best = max if direction is Direction.HIGHER else min
    first = math.ceil(SPARED_SHARE_OF_EPOCHS * validated[-1])
    scored = enumerate(validated[:-1], start=1)
    return {str(epoch): median(best(curve[:count]) for curve in curves) for count, epoch in scored if epoch >= first}
