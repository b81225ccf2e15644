"""From runs to a word."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.findings.advice import advice
from study.findings.costs import cost_of, harmed
from study.findings.differences import (
    ERROR_RATE,
    Question,
    Runs,
    difference_in,
    handful_in,
    mean_of,
    uncertainty_of,
    why_no_interval,
    without_handful,
)
from study.findings.interval import Uncertainty
from study.findings.spread import Spread, variance_floor
from study.record.summary import Comparison, Difference, Verdict, WithoutHandful
from study.spec.study_file import BASELINE
from trainables.errors import first_few
from trainables.metrics.estimate import FEWEST_UNITS

FEWEST_SEEDS = 5
INCLUDES_ZERO = "the interval includes zero"
NEGLIGIBLE = "the difference is real, but negligible"
UNCHANGED = "no prediction changed"


def compare_arms(
    runs: Mapping[str, Runs],
    question: Question,
    pairs: Sequence[Sequence[str]] = (),
    label_of: Callable[[str], str] = str,
) -> list[Comparison]:
    """Compare each arm with the baseline, then the extra `pairs`, at 95% for all comparisons together (Bonferroni)."""
    everything = [*((arm, BASELINE) for arm in runs if arm != BASELINE), *pairs]
    return [
        _compare({name: runs[name] for name in pair}, question, ERROR_RATE / len(everything), label_of)
        for pair in everything
    ]


def corrected_runs(baseline: Runs, metric: str) -> Runs | None:
    """The baseline's after a correction for the class prior. None unless that changes its score."""
    corrected = [run and run.corrected for run in baseline]
    before, after = mean_of(metric, baseline), mean_of(metric, corrected)
    return None if before is None or after is None or np.isclose(before, after, rtol=0, atol=1e-12) else corrected


def describe_handful(found: WithoutHandful) -> str:
    return first_few(f"{name} ({size} test image{'s' * (size != 1)})" for name, size in found.left_out.items())


def describe_result(found: WithoutHandful) -> str:
    if found.difference is None:
        return "nothing is left to compare"
    return f"the difference is {found.difference}, which is {found.verdict}"


def _compare(
    named: Mapping[str, Runs], asked: Question, error_rate: float, label_of: Callable[[str], str]
) -> Comparison:
    (arm_name, arm), (reference_name, reference) = named.items()
    question, metric, unchanged = asked, asked.metric, _same_runs(arm, reference, asked)
    if unchanged:
        arm, question = _with_floor(reference, question), replace(question, paired=True)
    comparison = Comparison(
        arm=arm_name,
        reference=reference_name,
        difference=difference_in(metric, arm, reference, question.paired, error_rate),
        verdict="inconclusive",
    )
    _add_context(comparison, named[arm_name], reference, asked, error_rate)
    comparison.harmed = harmed(asked, named[arm_name], reference, label_of)
    found = uncertainty_of(metric, arm, reference, paired=question.paired)
    if reason := _why_no_verdict(named, metric, found, unchanged):
        comparison.reason = reason
        return comparison
    assert found is not None and comparison.difference is not None
    if unchanged and not found.floor:
        comparison.difference = Difference(mean=0, low=0, high=0)
    word = _word(comparison.difference, question)
    if handful := handful_in([*arm, *reference], metric):
        others = difference_in(
            metric, without_handful(arm, metric), without_handful(reference, metric), question.paired, error_rate
        )
        rest = comparison.without_handful = WithoutHandful(
            left_out=handful, difference=others, verdict=_word(others, question)
        )
        if rest.verdict != word and not (unchanged and word == "equivalent"):
            them = "them" if len(handful) > 1 else "it"
            comparison.reason = (
                f"{UNCHANGED}, but " * unchanged
                + f"the verdict would rest on {describe_handful(rest)}; without {them}, {describe_result(rest)}"
            )
            return comparison
    comparison.verdict = word
    if word == "inconclusive":
        comparison.reason = f"{UNCHANGED}, but so few test images may hide a change" if unchanged else INCLUDES_ZERO
        comparison.advice = advice(found, question.margin, error_rate)
    elif word != "worse" and (cost := cost_of(comparison, question, has_gain=word == "better")):
        comparison.verdict, comparison.reason = "trade-off", cost
    elif word == "equivalent":
        comparison.reason = UNCHANGED if unchanged else NEGLIGIBLE if comparison.difference.excludes_zero else None
    else:
        comparison.reason = None
    return comparison


def _word(found: Difference | None, question: Question) -> Verdict:
    if found and found.lies_within(question.margin):
        return "equivalent"
    if not (found and found.excludes_zero):
        return "inconclusive"
    return "better" if question.metrics[question.metric].sign * found.mean > 0 else "worse"


def _add_context(comparison: Comparison, arm: Runs, reference: Runs, question: Question, error_rate: float) -> None:
    if question.main:
        comparison.main_difference = difference_in(question.main, arm, reference, question.paired)
    comparison.beside = {
        name: change
        for name in question.metrics[question.metric].beside
        if (change := difference_in(name, arm, reference, question.paired))
    }
    if comparison.reference == BASELINE and (corrected := corrected_runs(reference, question.metric)):
        comparison.from_corrected_baseline = difference_in(question.metric, arm, corrected, question.paired, error_rate)


def _same_runs(arm: Runs, reference: Runs, question: Question) -> bool:
    """Whether the two arms gave the same predictions and scores. Runs that are not paired may come in any order."""

    def outcomes(runs: Runs) -> list[tuple[str, float]]:
        known = (run for run in runs if run and run.decisions)
        found = [(str(run.decisions), score) for run in known if (score := run.scores.get(question.metric)) is not None]
        return found if question.paired else sorted(found)

    return 0 < len(arm) == len(reference) == len(ours := outcomes(arm)) and ours == outcomes(reference)


def _with_floor(runs: Runs, question: Question) -> Runs:
    """Identical runs show no spread. For any rate, what their units may hide then sets the interval."""

    def floored(spread: Spread) -> Spread:
        rest = spread.without_handful and floored(spread.without_handful)
        return replace(spread, floor=np.maximum(spread.floor, variance_floor(spread.units)), without_handful=rest)

    metric = question.metric
    if not question.metrics[metric].is_rate:
        return runs
    return [
        replace(run, spreads={metric: floored(run.spreads[metric])}) if run and metric in run.spreads else run
        for run in runs
    ]


def _why_no_verdict(pair: Mapping[str, Runs], metric: str, found: Uncertainty | None, unchanged: bool) -> str | None:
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
    return None if unchanged and found.first.units >= FEWEST_UNITS else why_no_interval(found)
