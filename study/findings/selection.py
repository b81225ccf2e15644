"""Every choice among trials and arms. All go by validation scores, and only complete trials count."""

from collections.abc import Iterable, Mapping, Sequence

from study.findings.differences import mean_score
from study.findings.surface import Surface
from study.record.trial import Trial
from study.spec.goal import Goal
from study.spec.study_file import BASELINE

# As a share of the best score. A few trials cannot tell luck from a real difference, so a larger one is taken as real.
NEAR = 0.03


def search_goal(goal: Goal, baseline: Sequence[Trial]) -> Goal:
    """`goal`, with the scores that its relative constraints go by: those of the baseline's best search trial.

    In a search by a gap, that is the best on the main metric, since the baseline's own search may find a useless model.
    """
    if not goal.is_relative:
        return goal
    reference = best_trial(baseline, goal.plain(goal.main) if goal.main else goal)
    return goal.against(reference.scores) if reference else goal


def best_trial(trials: Iterable[Trial], goal: Goal) -> Trial | None:
    """The earliest of those with the best scores. If none meets the constraints, the nearest."""
    return max((trial for trial in trials if trial.complete), key=lambda trial: goal.rank(trial.scores), default=None)


def contenders(trials: Sequence[Trial], goal: Goal) -> list[Trial]:
    """Of one arm's search trials, the one with its best setting, and then any runners-up.

    Where the search smooths its scores, the surface decides among those near the best score.
    """
    if (best := best_trial(trials, goal)) is None:
        return []
    if not all(trial.position for trial in trials):
        return [best]
    near = [trial for trial in trials if trial.complete and abs(trial.score - best.score) <= NEAR * abs(best.score)]
    surface = Surface([trial for trial in trials if not trial.running], goal)
    smoothed, _ = surface.predict([trial.position for trial in near])
    # Rounded, so that a tie goes to the earliest on any machine.
    return [near[place] for place in (-smoothed.round(9)).argsort(kind="stable")]


def chosen_trial(trials: Sequence[Trial], goal: Goal) -> Trial | None:
    """The search trial with an arm's best setting."""
    return next(iter(contenders(trials, goal)), None)


def first_complete(trials: list[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.complete), None)


def trials_to_confirm(searched: Mapping[str, Sequence[Trial]], goal: Goal) -> dict[str, Trial | None]:
    """Each arm's best feasible trial. The baseline's nearest stands in, since the others are compared with it.

    A trial that fails only the default guard is confirmed too, so that the user learns what its gain costs.
    """
    best = {arm: chosen_trial(trials, goal) for arm, trials in searched.items()}
    feasible = {
        arm: None if trial is None or goal.shortfall(trial.scores, with_guard=False) else trial
        for arm, trial in best.items()
    }
    return feasible | {BASELINE: best[BASELINE]} if any(feasible.values()) else feasible


def winning_arm(trials: Mapping[str, Sequence[Trial]], goal: Goal, confirmed: bool = False) -> str | None:
    """The best feasible mean among the arms whose trials all completed. A tie goes to the earlier arm.

    For `confirmed` runs, relative constraints go by the baseline's mean on the same seeds.
    """
    means = {
        arm: {name: mean_score([trial.scores.get(name) for trial in runs]) for name in runs[0].scores}
        for arm, runs in trials.items()
        if runs and all(trial.complete for trial in runs)
    }
    if confirmed and BASELINE in means:
        goal = goal.against(means[BASELINE])
    return max(
        (arm for arm in means if not goal.shortfall(means[arm])), key=lambda arm: goal.rank(means[arm]), default=None
    )
