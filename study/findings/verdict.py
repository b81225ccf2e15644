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
SAME_SCORE = "the changed predictions do not affect this score"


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
    pair: Mapping[str, Runs], question: Question, error_rate: float, label_of: Callable[[str], str]
) -> Comparison:
    (arm_name, arm), (reference_name, reference) = pair.items()
    comparison = Comparison(arm=arm_name, reference=reference_name, difference=None, verdict="inconclusive")
    _add_context(comparison, arm, reference, question, error_rate)
    comparison.harmed = harmed(question, arm, reference, label_of)
    if same := _why_same(arm, reference, question):
        arm, question = _with_floor(reference, question), replace(question, paired=True)
    comparison.difference = difference_in(question.metric, arm, reference, question.paired, error_rate)
    found = uncertainty_of(question.metric, arm, reference, paired=question.paired)
    if reason := _why_no_verdict(pair, question.metric, found, bool(same)):
        comparison.reason = reason
        return comparison
    assert found is not None and arm[0] is not None
    if same and not found.floor:
        comparison.difference = Difference(mean=0, low=0, high=0)
    comparison.without_handful = _without_handful(arm, reference, question, error_rate)
    comparison.verdict, comparison.reason = _verdict(comparison, question, same)
    if _word(comparison.difference, question) == "inconclusive" and not _rests_on_handful(comparison, question):
        comparison.advice = advice(found, arm[0].test_size, question.margin, error_rate)
    return comparison


def _verdict(comparison: Comparison, question: Question, same: str | None) -> tuple[Verdict, str | None]:
    """The word and its reason. `same` says why the two arms score alike, if they do."""
    word, but = _word(comparison.difference, question), f"{same}, but " if same else ""
    if rest := _rests_on_handful(comparison, question):
        without = f"without {'them' if len(rest.left_out) > 1 else 'it'}, {describe_result(rest)}"
        return "inconclusive", f"{but}the verdict would rest on {describe_handful(rest)}; {without}"
    if word == "inconclusive":
        return word, f"{but}so few test images may hide a change" if same else INCLUDES_ZERO
    if word != "worse" and (cost := cost_of(comparison, question, has_gain=word == "better")):
        return "trade-off", cost
    is_negligible = word == "equivalent" and comparison.difference and comparison.difference.excludes_zero
    return word, NEGLIGIBLE if is_negligible else same


def _without_handful(arm: Runs, reference: Runs, question: Question, error_rate: float) -> WithoutHandful | None:
    if not (handful := handful_in([*arm, *reference], question.metric)):
        return None
    arm, reference = (without_handful(runs, question.metric) for runs in (arm, reference))
    others = difference_in(question.metric, arm, reference, question.paired, error_rate)
    return WithoutHandful(left_out=handful, difference=others, verdict=_word(others, question))


def _rests_on_handful(comparison: Comparison, question: Question) -> WithoutHandful | None:
    """The result without the handful, if its word is another."""
    rest = comparison.without_handful
    return rest if rest and rest.verdict != _word(comparison.difference, question) else None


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


def _why_same(arm: Runs, reference: Runs, question: Question) -> str | None:
    """Where each run scores as the reference's does, item by item. Runs that are not paired may come in any order."""
    metric = question.metric
    ours, theirs = (
        [run for run in runs if run and run.decisions and metric in run.spreads] for runs in (arm, reference)
    )
    if not 0 < len(arm) == len(reference) == len(ours) == len(theirs):
        return None
    if not question.paired:
        ours, theirs = (sorted(runs, key=lambda run: (run.scores[metric], run.decisions)) for runs in (ours, theirs))
    for one, other in zip(ours, theirs, strict=True):
        first, second = one.spreads[metric], other.spreads[metric]
        if first.score != second.score or not np.array_equal(first.deviations, second.deviations):
            return None
    if [run.decisions for run in ours] == [run.decisions for run in theirs]:
        return UNCHANGED
    return SAME_SCORE if question.metrics[metric].uses_items else None


def _with_floor(runs: Runs, question: Question) -> Runs:
    """Identical runs show no spread. For any rate, what the test units may hide then sets the interval."""

    def floored(spread: Spread, units: int) -> Spread:
        rest = spread.without_handful and floored(spread.without_handful, units)
        return replace(spread, floor=np.maximum(spread.floor, variance_floor(np.array(units))), without_handful=rest)

    metric = question.metric
    if not (question.metrics[metric].is_rate and question.metrics[metric].uses_items):
        return runs
    return [
        replace(run, spreads={metric: floored(run.spreads[metric], run.test_size[1])}) if run and run.test_size else run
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
