"""Every choice among trials and arms. All go by validation scores, and only complete trials count."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from study.trial import Trial
from trainables.metrics import Direction


def best_trial(trials: Iterable[Trial], direction: Direction) -> Trial | None:
    """The earliest of the best."""
    complete = [trial for trial in trials if trial.complete]
    return max(complete, key=lambda trial: direction.sign * trial.score, default=None)


def winning_arm(trials: Mapping[str, Sequence[Trial]], direction: Direction) -> str | None:
    """The best mean among the arms whose trials all completed. A tie goes to the earlier arm, so to the baseline."""
    means = {
        # Rounded, so that means that differ only in floating-point error tie.
        arm: round(direction.sign * fmean(trial.score for trial in own), 12)
        for arm, own in trials.items()
        if own and all(trial.complete for trial in own)
    }
    return max(means, key=means.__getitem__, default=None)
