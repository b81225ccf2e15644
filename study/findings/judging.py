"""From each arm's predictions to its findings. A study's rounds and runs made elsewhere both come this way."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from study.findings.differences import (
    ERROR_RATE,
    Question,
    Runs,
    difference_in,
    intervals_by_name,
    mean_of,
    uncertainty_of,
)
from study.findings.scoring import ScoredItems
from study.findings.spread import Spread
from study.findings.verdict import compare_arms, corrected_runs
from study.record.summary import ArmFindings, Findings, Gap, GroupScore
from study.spec.study_file import BASELINE
from trainables.metrics.estimate import FEWEST_UNITS


def judge(
    runs: Mapping[str, Runs],
    items: ScoredItems,
    pairs: Sequence[Sequence[str]],
    seeds: Sequence[int | str],
    number: int,
) -> Findings:
    """The baseline's runs come first. There is no winner, since only validation may choose one."""
    question, baseline = items.question, runs[BASELINE]
    assert question is not None
    comparisons = compare_arms(runs, question, pairs, items.label_of)
    scored = (metric for own in runs.values() for run in own if run for metric in run.scores)
    metrics = dict.fromkeys([*question.metrics, question.metric, *scored])
    arms = {
        name: ArmFindings(
            params={},
            test={metric: [run.scores.get(metric) if run else None for run in own] for metric in metrics},
        )
        for name, own in runs.items()
    }
    for comparison in comparisons[: len(arms) - 1]:
        arm, own = arms[comparison.arm], runs[comparison.arm]
        arm.difference, arm.verdict, arm.reason = comparison.difference, comparison.verdict, comparison.reason
        arm.descriptive_differences = {
            metric: difference
            for metric in metrics
            if metric != question.metric and (difference := difference_in(metric, own, baseline, question.paired))
        }
    by_group = [key for key, breakdown in question.breakdowns.items() if breakdown.by_group]
    by_class = [key for key, breakdown in question.breakdowns.items() if key not in by_group and breakdown.shows_harm]
    small = {*items.facts.get("small_cells", ()), *_small_groups(question, baseline)}
    corrected = corrected_runs(baseline, question.metric)
    for name, arm in arms.items():
        reference = None if name == BASELINE else baseline
        if classes := _scores_by_name(by_class, question, runs[name], reference):
            arm.classes, arm.worst_class = classes, _worst(classes, question, small)
        if groups := _scores_by_name(by_group, question, runs[name], reference):
            arm.groups, arm.worst_group, arm.gaps = groups, _worst(groups, question, small), _gaps(runs[name])
    return Findings(
        round=number,
        seeds=list(seeds),
        paired=question.paired,
        metric=question.metric,
        better_is=question.metrics[question.metric].direction.value,
        margin=question.margin,
        main_metric=question.main,
        beside=[name for name in question.metrics[question.metric].beside if mean_of(name, baseline) is not None],
        corrected_baseline=mean_of(question.metric, corrected) if corrected else None,
        small_groups=_small_groups(question, baseline),
        winner=None,
        arms=arms,
        comparisons=comparisons,
        **items.facts,
    )


def small_groups(spread: Spread) -> dict[str, int]:
    groups = zip(spread.names or (), spread.items.tolist(), spread.units, strict=True)
    return {name: int(size) for name, size, units in groups if units < FEWEST_UNITS}


def _scores_by_name(
    keys: list[str], question: Question, arm: Runs, baseline: Runs | None
) -> dict[str, dict[str, GroupScore]]:
    scores = {}
    for key in keys:
        if found := uncertainty_of(key, arm):
            change = uncertainty_of(key, arm, baseline, paired=question.paired) if baseline else None
            changes = intervals_by_name(change, ERROR_RATE) if change else {}
            sizes = dict(zip(found.first.names or (), found.first.items.tolist(), strict=True))
            low, high = question.breakdowns[key].range
            scores[key] = {
                name: GroupScore(size=sizes[name], score=score.clipped(low, high), change=changes.get(name))
                for name, score in intervals_by_name(found, ERROR_RATE).items()
            }
    return scores


def _worst(scores: Mapping[str, Mapping[str, GroupScore]], question: Question, small: set[str]) -> str | None:
    """Intersections are listed last, and take a tie with the groups that they are part of."""
    for key, found in scores.items():
        if (breakdown := question.breakdowns[key]).shows_harm:
            names = (name for name in reversed([*found]) if name not in small)
            return min(names, key=lambda name: breakdown.direction.sign * found[name].score.mean, default=None)
    return None


def _gaps(runs: Runs) -> dict[str, dict[str, Gap]]:
    by_run = [run.gaps for run in runs if run]
    return {
        column: {
            name: Gap(
                score=fmean(run[column][name].score for run in by_run),
                chance=fmean(run[column][name].chance for run in by_run),
            )
            for name in gaps
        }
        for column, gaps in (by_run[0] if by_run else {}).items()
    }


def _small_groups(question: Question, baseline: Runs) -> dict[str, int]:
    small: dict[str, int] = {}
    for key, breakdown in question.breakdowns.items():
        if breakdown.by_group and breakdown.shows_harm and (found := uncertainty_of(key, baseline)):
            small |= small_groups(found.first)
    return small
