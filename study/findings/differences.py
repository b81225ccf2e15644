"""From runs to a word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from study.findings.interval import Spread, Uncertainty
from study.record.summary import Comparison, Difference, Harm, Verdict
from study.spec.study_file import BASELINE, DEFAULT_MARGIN
from trainables.metrics import Breakdown, Metric
from trainables.storage.run_folder import Metrics

ERROR_RATE = 0.05
POWER = 0.8
FEWEST_SEEDS = 5
FEWEST_UNITS = 10
MOST_SEEDS, MOST_TIMES_THE_ITEMS = 1000, 1000
INCLUDES_ZERO = "the interval includes zero"


@dataclass(frozen=True)
class ScoredRun:
    """One complete confirm run, on the test split."""

    scores: Metrics
    # By metric or breakdown. One that the task cannot compute from its predictions has none.
    spreads: Mapping[str, Spread]
    doubts: Mapping[str, str] = field(default_factory=dict)
    # As in `Scores`.
    details: Mapping[str, Any] = field(default_factory=dict)


# One for each seed. None stands for a run that failed.
Runs = Sequence[ScoredRun | None]


@dataclass(frozen=True)
class Question:
    """What a round's verdicts go by."""

    metric: str
    metrics: Mapping[str, Metric]
    # A difference smaller than this does not matter. With None, no arm is `equivalent`.
    margin: float | None = None
    # The task's main metric, where the verdict goes by another.
    main: str | None = None
    breakdowns: Mapping[str, Breakdown] = field(default_factory=dict)
    # Whether runs at the same place in two arms share a seed, as a study's do.
    paired: bool = True


def mean_score(scores: Sequence[float | None]) -> float | None:
    """None unless every seed has a score, since a mean without the failed seeds would flatter the arm."""
    present = [score for score in scores if score is not None]
    return fmean(present) if present and len(present) == len(scores) else None


def compare_arms(runs: Mapping[str, Runs], question: Question, pairs: Sequence[Sequence[str]] = ()) -> list[Comparison]:
    """Compare each arm with the baseline, then the extra `pairs`, at 95% for all comparisons together (Bonferroni)."""
    everything = [*((arm, BASELINE) for arm in runs if arm != BASELINE), *pairs]
    return [_compare(arm, reference, runs, question, ERROR_RATE / len(everything)) for arm, reference in everything]


def difference_in(
    metric: str, arm: Runs, reference: Runs, paired: bool, error_rate: float = ERROR_RATE
) -> Difference | None:
    """None unless every seed has both scores. An interval that cannot be estimated is left blank."""
    ours, theirs = (mean_score([run.scores.get(metric) if run else None for run in runs]) for runs in (arm, reference))
    if ours is None or theirs is None:
        return None
    found = uncertainty_of(metric, arm, reference, paired=paired)
    if found is None or _why_no_interval(found):
        return Difference(mean=ours - theirs, low=None, high=None)
    low, high = found.interval(error_rate)
    return Difference(mean=ours - theirs, low=float(low), high=float(high))


def uncertainty_of(name: str, *arms: Runs, paired: bool = True) -> Uncertainty | None:
    """Of one arm's mean, or of its difference from a second's."""
    spreads = [[run.spreads[name] for run in runs if run and name in run.spreads] for runs in arms]
    complete = all(runs and len(found) == len(runs) for found, runs in zip(spreads, arms, strict=True))
    return Uncertainty.of(spreads[0], next(iter(spreads[1:]), None), paired) if complete else None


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


def _compare(arm: str, reference: str, runs: Mapping[str, Runs], question: Question, error_rate: float) -> Comparison:
    pair = runs[arm], runs[reference]
    comparison = Comparison(
        arm=arm,
        reference=reference,
        difference=difference_in(question.metric, *pair, question.paired, error_rate),
        verdict="inconclusive",
    )
    if question.main:
        comparison.main_difference = difference_in(question.main, *pair, question.paired)
    comparison.harmed = _harmed(question, *pair)
    found = uncertainty_of(question.metric, *pair, paired=question.paired)
    if reason := _why_no_verdict({name: runs[name] for name in (arm, reference)}, question.metric, found):
        comparison.reason = reason
        return comparison
    comparison.verdict, comparison.reason = _word(comparison, question)
    if comparison.verdict == "inconclusive":
        assert found is not None
        comparison.advice = _advice(found, question.margin, error_rate)
    return comparison


def _word(comparison: Comparison, question: Question) -> tuple[Verdict, str | None]:
    found = comparison.difference
    assert found is not None and found.low is not None and found.high is not None
    if found.low <= 0 <= found.high:
        if question.margin and max(-found.low, found.high) <= question.margin:
            return "equivalent", None
        return "inconclusive", INCLUDES_ZERO
    if question.metrics[question.metric].sign * found.mean < 0:
        return "worse", None
    cost = _cost(comparison, question)
    return ("trade-off", cost) if cost else ("better", None)


def _cost(comparison: Comparison, question: Question) -> str | None:
    """What a gain on another metric than the main one is paid with."""
    if not question.main or not (change := comparison.main_difference):
        return None
    main, judged = question.metrics[question.main], question.metrics[question.metric]
    tolerated = question.margin if judged.is_rate and question.margin else DEFAULT_MARGIN
    shown_worse = change.low is not None and change.high is not None and not change.low <= 0 <= change.high
    # A rate's loss counts by its size even where few test items leave it uncertain. Other metrics have no such scale.
    if (loss := -main.sign * change.mean) > (tolerated if main.is_rate else 0) and (main.is_rate or shown_worse):
        return f"{question.main} is worse by {loss:.4f}"
    # A gap also narrows when a group that was served well is served worse.
    groups = [harm for harm in comparison.harmed if harm.kind == "group" and abs(harm.change.mean) > tolerated]
    return (
        f"the group {groups[0].name} is worse off by {abs(groups[0].change.mean):.4f}"
        if groups and judged.needs_guard
        else None
    )


def _harmed(question: Question, arm: Runs, reference: Runs) -> list[Harm]:
    """The groups and then the classes that are shown to lose, at 95% for all of them together, the worst first."""
    found = {
        key: uncertainty
        for key, breakdown in question.breakdowns.items()
        if breakdown.shows_harm and (uncertainty := uncertainty_of(key, arm, reference, paired=question.paired))
    }
    harmed, count = [], sum(uncertainty.mean.size for uncertainty in found.values())
    for key, uncertainty in found.items():
        breakdown = question.breakdowns[key]
        for name, change in intervals_by_name(uncertainty, ERROR_RATE / count).items():
            ends = [breakdown.direction.sign * end for end in (change.low, change.high) if end is not None]
            if ends and max(ends) < 0:
                harmed.append(Harm(kind="group" if breakdown.by_group else "class", name=name, change=change))
    return sorted(harmed, key=lambda harm: (harm.kind != "group", -abs(harm.change.mean)))


def _why_no_verdict(pair: Mapping[str, Runs], metric: str, found: Uncertainty | None) -> str | None:
    for name, runs in pair.items():
        if not runs:
            return f"no search trial of {name} completed and was feasible"
        if failed := sum(run is None or run.scores.get(metric) is None for run in runs):
            return f"{failed} of the {len(runs)} confirm runs of {name} did not complete"
        if doubts := [run.doubts[metric] for run in runs if run and metric in run.doubts]:
            return f"in {len(doubts)} of the {len(runs)} confirm runs of {name}, {doubts[0]}"
    if found is None:
        return f"the runs have no predictions that give {metric}, so the test items' part in its uncertainty is unknown"
    if found.seeds < FEWEST_SEEDS:
        return f"a verdict needs {FEWEST_SEEDS} seeds, and there are {found.seeds}"
    return _why_no_interval(found)


def _why_no_interval(found: Uncertainty) -> str | None:
    if found.first.units < FEWEST_UNITS:
        return f"a verdict needs test items from {FEWEST_UNITS} units, and there are {found.first.units:.0f}"
    return None if found.has_spread else "the differences have no spread, so their uncertainty cannot be estimated"


def _advice(found: Uncertainty, margin: float | None, error_rate: float) -> str:
    """The round that would likely tell the difference from zero, or from the margin, if it is as observed."""
    distance = max(abs(found.mean), (margin or 0) - abs(found.mean))
    seeds = np.unique(np.geomspace(found.seeds, MOST_SEEDS, 200).round())[:, None]
    factors = np.geomspace(1, MOST_TIMES_THE_ITEMS, 200)
    enough = found.reach(seeds, factors, error_rate, POWER) <= distance
    if not enough.any():
        return f"not even {MOST_SEEDS:,} seeds and {MOST_TIMES_THE_ITEMS:,} times the test images would settle it"

    def more_seeds(row: np.intp) -> str:
        return f"about {seeds[row, 0]:.0f} seeds"

    def more_items(column: np.intp) -> str:
        items, units = (float(f"{factors[column] * count:.2g}") for count in (found.first.items, found.first.units))
        return f"about {items:,.0f} test images" + (f" from {units:,.0f} units" if units < items else "")

    by_seeds, by_items = enough[:, 0], enough[0]
    if by_seeds.any() and by_items.any():
        return f"{more_seeds(by_seeds.argmax())} would settle it, or {more_items(by_items.argmax())}"
    if by_seeds.any():
        return f"{more_seeds(by_seeds.argmax())} would settle it, and more test images alone would not"
    if by_items.any():
        return f"{more_items(by_items.argmax())} would settle it, and more seeds alone would not"
    row, column = np.unravel_index(np.where(enough, seeds * factors, np.inf).argmin(), enough.shape)
    return f"{more_seeds(row)} and {more_items(column)} together would settle it"
