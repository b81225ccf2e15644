"""What a gain is paid with: the groups and classes that lose, and the task's main metric."""

from collections.abc import Callable

from study.findings.differences import (
    ERROR_RATE,
    Question,
    Runs,
    difference_in,
    handful_in,
    intervals_by_name,
    rescored,
    uncertainty_of,
    without_handful,
)
from study.record.summary import Comparison, Difference, Harm, HarmKind
from study.spec.study_file import DEFAULT_MARGIN


def harmed(question: Question, arm: Runs, reference: Runs, label_of: Callable[[str], str]) -> list[Harm]:
    """The groups and classes that are shown to lose more than the margin, at 95% for all of them together."""
    groups = [(group, metric) for run in arm[:1] if run for group, spreads in run.groups.items() for metric in spreads]
    classes = {
        breakdown: found
        for key, breakdown in question.breakdowns.items()
        if breakdown.shows_harm
        and not breakdown.by_group
        and (found := uncertainty_of(key, arm, reference, paired=question.paired))
    }
    error_rate = ERROR_RATE / max(1, len(groups) + sum(found.mean.size for found in classes.values()))
    harms = [
        Harm(kind=group[0], name=group[1], metric=label_of(metric), change=change)
        for group, metric in groups
        if (change := _loss_of_group(group, metric, question, (arm, reference), error_rate))
    ]
    for breakdown, found in classes.items():
        tolerated = _tolerated(question, breakdown.range == (0, 1))
        harms += [
            Harm(kind="class", name=name, metric=breakdown.label, change=change)
            for name, change in intervals_by_name(found, error_rate).items()
            if _shows_loss(change, breakdown.direction.sign, tolerated)
        ]
    return sorted(harms, key=lambda harm: -abs(harm.change.mean))


def cost_of(comparison: Comparison, question: Question, has_gain: bool) -> str | None:
    """What makes an arm a trade-off. Classes may lose, since a mean over classes is meant to trade them."""
    if question.main and (change := comparison.main_difference):
        main = question.metrics[question.main]
        loss = -main.sign * change.mean
        # A gain is not claimed over a rate's loss that few test items leave uncertain. Other metrics have no scale.
        counts = change.excludes_zero or (main.is_rate and has_gain)
        if counts and loss > (_tolerated(question, is_rate=True) if main.is_rate else 0):
            return f"{question.main} is worse by {loss:.4f}"
    for harm in (harm for harm in comparison.harmed if harm.kind == "group"):
        return f"the group {harm.name} is worse off by {abs(harm.change.mean):.4f} in {harm.metric}"
    return None


def _loss_of_group(
    group: tuple[HarmKind, str], metric: str, question: Question, pair: tuple[Runs, Runs], error_rate: float
) -> Difference | None:
    """It must show with and without the group's rarest classes."""
    arm, reference = (rescored(runs, metric, lambda run: run.groups.get(group, {}).get(metric)) for runs in pair)
    facts = question.metrics[metric]
    tolerated = (question.margin or 0) if metric == question.metric else _tolerated(question, facts.is_rate)
    change = difference_in(metric, arm, reference, question.paired, error_rate)
    if not _shows_loss(change, facts.sign, tolerated):
        return None
    if handful_in(arm, metric):
        arm, reference = without_handful(arm, metric), without_handful(reference, metric)
        if not _shows_loss(difference_in(metric, arm, reference, question.paired, error_rate), facts.sign, tolerated):
            return None
    return change


def _shows_loss(change: Difference | None, sign: int, tolerated: float) -> bool:
    return change is not None and change.excludes_zero and -sign * change.mean > tolerated


def _tolerated(question: Question, is_rate: bool) -> float:
    """The loss that does not matter, in another metric than the verdict's."""
    if not is_rate:
        return 0
    return question.margin if question.margin and question.metrics[question.metric].is_rate else DEFAULT_MARGIN
