"""Differences between two arms' runs, with their intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from study.findings.interval import Uncertainty
from study.findings.spread import Spread
from study.record.summary import Difference, Gap, HarmKind
from trainables.metrics import Breakdown, Metric
from trainables.metrics.estimate import FEWEST_UNITS
from trainables.storage.run_folder import Metrics

ERROR_RATE = 0.05


@dataclass(frozen=True)
class ScoredRun:
    """One complete confirm run, on the test split."""

    scores: Metrics
    # By metric or breakdown. One that the task cannot compute from its predictions has none.
    spreads: Mapping[str, Spread]
    # By metric: why its score cannot support a verdict.
    doubts: Mapping[str, str] = field(default_factory=dict)
    # By kind and name, and then by metric, for the metrics that a group's loss is measured in.
    groups: Mapping[tuple[HarmKind, str], Mapping[str, Spread]] = field(default_factory=dict)
    # By column or intersection, then by metric.
    gaps: Mapping[str, Mapping[str, Gap]] = field(default_factory=dict)
    # The numbers of test images and of their units.
    test_size: tuple[int, int] | None = None
    # A hash of its predictions.
    decisions: str | None = None
    # The same run after a correction for the class prior.
    corrected: "ScoredRun | None" = None


# One for each seed. None stands for a run that failed.
Runs = Sequence[ScoredRun | None]


@dataclass(frozen=True)
class Question:
    """What a round's verdicts go by."""

    metric: str
    metrics: Mapping[str, Metric]
    # A difference smaller than this does not matter.
    margin: float | None = None
    # The task's main metric, where the verdict goes by another.
    main: str | None = None
    breakdowns: Mapping[str, Breakdown] = field(default_factory=dict)
    # Whether runs at the same place in two arms share a seed, as a study's do.
    paired: bool = True

    @property
    def measured_in_groups(self) -> list[str]:
        """The verdict's own metric, where a group has such a score. Beside one that a useless model wins, the main."""
        metric = self.metrics[self.metric]
        own = metric.of_each_group if metric.over_groups else self.metric
        return list(dict.fromkeys(filter(None, [own, self.main if metric.needs_guard else None])))


def mean_score(scores: Sequence[float | None]) -> float | None:
    """None unless every seed has a score, since a mean without the failed seeds would flatter the arm."""
    present = [score for score in scores if score is not None]
    return fmean(present) if present and len(present) == len(scores) else None


def mean_of(metric: str, runs: Runs) -> float | None:
    return mean_score([run.scores.get(metric) if run else None for run in runs])


def difference_in(
    metric: str, arm: Runs, reference: Runs, paired: bool, error_rate: float = ERROR_RATE
) -> Difference | None:
    """None unless every seed has both scores. An interval that cannot be estimated is left blank."""
    ours, theirs = mean_of(metric, arm), mean_of(metric, reference)
    if ours is None or theirs is None:
        return None
    found = uncertainty_of(metric, arm, reference, paired=paired)
    if found is None or why_no_interval(found):
        return Difference(mean=ours - theirs, low=None, high=None)
    low, high = found.interval(error_rate)
    return Difference(mean=ours - theirs, low=float(low), high=float(high))


def why_no_interval(found: Uncertainty) -> str | None:
    if found.first.units < FEWEST_UNITS:
        return f"a verdict needs test items from {FEWEST_UNITS} units, and this score rests on {found.first.units:.0f}"
    if found.has_spread or (found.floor > 0 and found.seeds > 1):
        return None
    return "the differences have no spread, so their uncertainty cannot be estimated"


def uncertainty_of(name: str, *arms: Runs, paired: bool = True) -> Uncertainty | None:
    """Of one arm's mean, or of its difference from a second's."""
    spreads = [[run.spreads[name] for run in runs if run and name in run.spreads] for runs in arms]
    complete = all(runs and len(found) == len(runs) for found, runs in zip(spreads, arms, strict=True))
    return Uncertainty.of(spreads[0], next(iter(spreads[1:]), None), paired) if complete else None


def rescored(runs: Runs, metric: str, pick: Callable[[ScoredRun], Spread | None]) -> Runs:
    """The runs, with another score of each as their `metric`."""

    def one(run: ScoredRun | None) -> ScoredRun | None:
        if run is None or (spread := pick(run)) is None or np.isnan(spread.score):
            return None
        return replace(run, scores={metric: float(spread.score)}, spreads={metric: spread})

    return [*map(one, runs)]


def without_handful(runs: Runs, metric: str) -> Runs:
    return rescored(runs, metric, lambda run: run.spreads[metric].without_handful)


def handful_in(runs: Runs, metric: str) -> dict[str, int]:
    spreads = (run.spreads[metric] for run in runs if run and metric in run.spreads)
    return {name: size for spread in spreads for name, size in spread.handful.items()}


def intervals_by_name(found: Uncertainty, error_rate: float) -> dict[str, Difference]:
    return by_name(found.first, found.mean, found.interval(error_rate))


def by_name(spread: Spread, means: np.ndarray, ends: tuple[np.ndarray, np.ndarray]) -> dict[str, Difference]:
    """For each class or group that has a score. One with too few units has no interval."""
    lows, highs = (np.where(spread.units < FEWEST_UNITS, np.nan, end) for end in ends)
    return {
        name: Difference(mean=mean, low=low if low < high else None, high=high if low < high else None)
        for name, mean, low, high in zip(spread.names or (), means, lows, highs, strict=True)
        if not np.isnan(mean)
    }
