"""From one run's predictions to all that a verdict or an audit needs of it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from study.findings.differences import ERROR_RATE, Question, ScoredRun
from study.findings.spread import Spread
from study.record.summary import Gap, HarmKind
from trainables.metrics import distinct_metrics
from trainables.metrics.estimate import FEWEST_UNITS, Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.storage.run_folder import Metrics
from trainables.tasks import Task

# A mean needs few draws. A p-value needs many, since several gaps share the error rate.
DRAWS_FOR_A_MEAN, DRAWS_FOR_A_TEST = 200, 4000


class ScoredItems:
    """The items that all of a round's runs have. Sharing its blocks pairs the runs item by item."""

    def __init__(self, task: type[Task], question: Question | None = None) -> None:
        """A costly metric gets a spread only if the `question` goes by it."""
        self.task, self.question = task, question
        self.names = {name for name, metric in task.metrics.items() if not metric.costly} | task.breakdowns.keys()
        self.names |= {question.metric} if question else set()
        self.blocks: Blocks | None = None
        # What `Findings` says of them.
        self.facts: dict[str, Any] = {}

    def label_of(self, metric: str) -> str:
        return self.task.label_of(metric, self.facts.get("positive_class"), self.facts.get("specificity"))

    def spreads(self, predictions: Predictions) -> dict[str, Spread]:
        if self.blocks is None or len(self.blocks.of_item) != len(predictions):
            self.blocks, test = predictions.blocks(), self.task.test_rows(predictions)
            self.facts = {"test_images": len(test), "test_units": len(np.unique(predictions.units[test]))}
            self.facts |= self.task.facts_of(predictions)
            if columns := predictions.about.get("group_columns"):
                self.facts["group_columns"] = [column.removeprefix("group.") for column in columns]
        estimates = self.task.estimates(predictions, self.blocks, self.names)
        # Those of the verdict's metric come first.
        first = [estimates[self.question.metric]] if self.question and self.question.metric in estimates else []
        self.facts["small_cells"] = {
            name: size for each in (*first, *estimates.values()) for name, size in each.too_small.items()
        }
        self.facts["auroc_classes"] = {
            self._column_of(name): estimates[name].only_classes
            for name in distinct_metrics(estimates)
            if estimates[name].only_classes
        }
        wanted = {
            name: estimate
            for name, estimate in estimates.items()
            if name in self.names or (name in self.task.metrics and name.partition(".")[0] in self.names)
        }
        # With one group column, `NAME.COLUMN` is the same estimate as `NAME`.
        spreads = {name: Spread.of(wanted[name], self.blocks) for name in distinct_metrics(wanted)}
        return {name: spreads.get(name) or spreads[name.partition(".")[0]] for name in wanted}

    def run(self, predictions: Predictions, scores: Metrics, is_baseline: bool) -> ScoredRun:
        """`scores` are those that the run has recorded. Its predictions overrule them, since a metric may be newer."""
        assert self.question is not None
        spreads, scores = self.spreads(predictions), dict(scores)
        for name in (name for name in spreads if name in self.task.metrics):
            score, recorded = float(spreads[name].score), scores.get(name)
            if recorded is None or not math.isclose(score, recorded, abs_tol=1e-12):
                scores[name] = None if math.isnan(score) else score
        return ScoredRun(
            scores,
            spreads,
            groups=self._within_groups(predictions, self.question.measured_in_groups),
            gaps=self.gaps(spreads),
            test_size=(self.facts["test_images"], self.facts["test_units"]),
            decisions=predictions.fingerprint(only_decisions=True),
            corrected=self._corrected(predictions, self.question.metric) if is_baseline else None,
        )

    def gaps(self, spreads: Mapping[str, Spread], tested: bool = False) -> dict[str, dict[str, Gap]]:
        """By column or intersection, each gap beside what chance alone gives. All `tested` ones share the 5%."""
        metrics, found = self.task.metrics, dict[str, dict[str, Gap]]()
        names = [
            name
            for name in distinct_metrics(spreads)
            if name in metrics and metrics[name].is_gap and spreads[name].parts and not np.isnan(spreads[name].score)
        ]
        for name in sorted(names, key=lambda name: "." not in name):
            spread = spreads[name]
            assert spread.parts is not None
            by_chance = spread.parts.scores_by_chance(DRAWS_FOR_A_TEST if tested else DRAWS_FOR_A_MEAN)
            gap = Gap(score=float(spread.score), chance=float(by_chance.mean()))
            if tested:
                gap.p_value = float((1 + (by_chance >= gap.score).sum()) / (1 + len(by_chance)))
                gap.beyond_chance = gap.p_value <= ERROR_RATE / len(names)
            found.setdefault(self._column_of(name), {})[name.partition(".")[0]] = gap
        return found

    def _column_of(self, metric: str) -> str:
        return metric.partition(".")[2] or " & ".join(self.facts["group_columns"])

    def _within_groups(
        self, predictions: Predictions, metrics: list[str]
    ) -> dict[tuple[HarmKind, str], dict[str, Spread]]:
        assert self.blocks is not None
        about = {key: value for key, value in predictions.about.items() if key != "group_columns"}
        ungrouped, found = replace(predictions, about=about), dict[tuple[HarmKind, str], dict[str, Spread]]()
        by_class = predictions.groupings_by_class()
        for column, grouping in (predictions.groupings() | by_class).items():
            for number, group in enumerate(grouping.names):
                if len(rows := np.flatnonzero(grouping.members == number)) < FEWEST_UNITS:
                    continue
                estimates = self.task.estimates(ungrouped.take(rows), blocks := self.blocks.take(rows), {*metrics})
                for name in (name for name in metrics if name in estimates and estimates[name].value is not None):
                    key: tuple[HarmKind, str] = ("group", group)
                    estimate = estimates[name]
                    if column not in by_class and (only := _only_class(estimate)) and "accuracy" in estimates:
                        # Its mean over classes is that class's accuracy, and would hide what the others gain.
                        key, name, estimate = ("class", f"{only} | {group}"), "accuracy", estimates["accuracy"]
                    found.setdefault(key, {})[name] = Spread.of(estimate, blocks)
        return found

    def _corrected(self, predictions: Predictions, metric: str) -> ScoredRun | None:
        assert self.blocks is not None
        corrected = self.task.with_prior_corrected(predictions)
        estimate = corrected and self.task.estimates(corrected, self.blocks, {metric}).get(metric)
        return ScoredRun({metric: estimate.value}, {metric: Spread.of(estimate, self.blocks)}) if estimate else None


def _only_class(estimate: Estimate) -> str | None:
    """Of a mean of hit rates in which just one class has any items."""
    if not (estimate.terms and estimate.counts_hits):
        return None
    present = [name for name, score in estimate.terms.by_name().items() if score is not None]
    return present[0] if len(present) == 1 else None
