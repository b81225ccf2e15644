"""From each arm's predictions to its findings. A study's rounds and runs made elsewhere both come this way."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from study.findings.interval import Spread
from study.findings.verdict import (
    ERROR_RATE,
    FEWEST_UNITS,
    Question,
    Runs,
    compare_arms,
    difference_in,
    intervals_by_name,
    uncertainty_of,
)
from study.record.summary import ArmFindings, Findings, Gap, GroupScore
from study.spec.study_file import BASELINE
from trainables.metrics.estimate import Blocks
from trainables.metrics.predictions import Predictions
from trainables.tasks import Task


class ScoredItems:
    """The items that all of a round's runs have. Sharing its blocks pairs the runs item by item."""

    def __init__(self, task: type[Task], wanted: Collection[str] = ()) -> None:
        """Costly metrics get spreads only if they are `wanted`."""
        self.task = task
        self.names = {name for name, metric in task.metrics.items() if name in wanted or not metric.costly}
        self.names |= task.breakdowns.keys()
        self.blocks: Blocks | None = None
        # What `Findings` says of them.
        self.facts: dict[str, Any] = {}

    def spreads(self, predictions: Predictions) -> dict[str, Spread]:
        if self.blocks is None or len(self.blocks.of_item) != len(predictions):
            self.blocks, test = predictions.blocks(), self.task.test_rows(predictions)
            self.facts = {"test_images": len(test), "test_units": len(np.unique(predictions.units[test]))}
            if len(predictions.classes) == 2 and "predicted" in predictions.columns:
                self.facts["positive_class"] = predictions.classes[1]
        estimates = self.task.estimates(predictions, self.blocks, self.names)
        return {name: Spread.of(estimates[name], self.blocks) for name in self.names & estimates.keys()}


def judge(
    runs: Mapping[str, Runs],
    question: Question,
    pairs: Sequence[Sequence[str]],
    seeds: Sequence[int | str],
    number: int,
) -> Findings:
    """The baseline's runs come first. There is no winner, since only validation may choose one."""
    baseline, comparisons = runs[BASELINE], compare_arms(runs, question, pairs)
    arms = {
        name: ArmFindings(
            params={},
            test={metric: [run.scores.get(metric) if run else None for run in own] for metric in question.metrics},
        )
        for name, own in runs.items()
    }
    for comparison in comparisons[: len(arms) - 1]:
        arm, own = arms[comparison.arm], runs[comparison.arm]
        arm.difference, arm.verdict, arm.reason = comparison.difference, comparison.verdict, comparison.reason
        arm.descriptive_differences = {
            metric: difference
            for metric in question.metrics
            if metric != question.metric and (difference := difference_in(metric, own, baseline, question.paired))
        }
    by_group = [key for key, breakdown in question.breakdowns.items() if breakdown.by_group]
    by_class = [key for key, breakdown in question.breakdowns.items() if key not in by_group and breakdown.shows_harm]
    for name, arm in arms.items():
        reference = None if name == BASELINE else baseline
        if classes := _scores_by_name(by_class, question, runs[name], reference):
            arm.classes, arm.worst_class = classes, _worst(classes, question)
        if groups := _scores_by_name(by_group, question, runs[name], reference):
            arm.groups, arm.worst_group, arm.gaps = groups, _worst(groups, question), _gaps(runs[name])
    return Findings(
        round=number,
        seeds=list(seeds),
        paired=question.paired,
        metric=question.metric,
        better_is=question.metrics[question.metric].direction.value,
        margin=question.margin,
        main_metric=question.main,
        small_groups=_small_groups(question, baseline),
        winner=None,
        arms=arms,
        comparisons=comparisons,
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


def _worst(scores: Mapping[str, Mapping[str, GroupScore]], question: Question) -> str | None:
    """Intersections are listed last, and take a tie with the groups that they are part of."""
    for key, found in scores.items():
        if (breakdown := question.breakdowns[key]).shows_harm and found:
            return min(reversed([*found]), key=lambda name: breakdown.direction.sign * found[name].score.mean)
    return None


def _gaps(runs: Runs) -> dict[str, dict[str, Gap]]:
    by_run = [run.details.get("gaps", {}) for run in runs if run]
    return {
        column: {
            name: Gap(**{key: fmean(run[column][name][key] for run in by_run) for key in gap})
            for name, gap in gaps.items()
        }
        for column, gaps in (by_run[0] if by_run else {}).items()
    }


def _small_groups(question: Question, baseline: Runs) -> dict[str, int]:
    small: dict[str, int] = {}
    for key, breakdown in question.breakdowns.items():
        if breakdown.by_group and breakdown.shows_harm and (found := uncertainty_of(key, baseline)):
            small |= small_groups(found.first)
    return small
