"""Every choice among trials and arms. All go by validation scores, and only complete trials count."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from study.record.trial import Trial
from study.spec.goal import Goal
from study.spec.study_file import BASELINE


def best_trial(trials: Iterable[Trial], goal: Goal) -> Trial | None:
    """The earliest of the best. If none meets the constraints, the nearest."""
    return max(
        (trial for trial in trials if trial.complete), key=lambda trial: goal.rank(trial.validation), default=None
    )


def first_complete(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.complete), None)


def trials_to_confirm(searched: Mapping[str, Sequence[Trial]], goal: Goal) -> dict[str, Trial | None]:
    """Each arm's best feasible trial. The baseline's nearest stands in, since the others are compared with it."""
    best = {arm: best_trial(trials, goal) for arm, trials in searched.items()}
    feasible = {
        arm: None if trial is None or goal.shortfall(trial.validation) else trial for arm, trial in best.items()
    }
    return feasible | {BASELINE: best[BASELINE]} if any(feasible.values()) else feasible


def winning_arm(trials: Mapping[str, Sequence[Trial]], goal: Goal) -> str | None:
    """The best feasible mean among the arms whose trials all completed. A tie goes to the earlier arm."""
    means = {
        arm: {metric: fmean(trial.validation[metric] or 0.0 for trial in runs) for metric in goal.metrics}
        for arm, runs in trials.items()
        if runs and all(trial.complete for trial in runs)
    }
    return max(
        (arm for arm in means if not goal.shortfall(means[arm])), key=lambda arm: goal.rank(means[arm]), default=None
    )
