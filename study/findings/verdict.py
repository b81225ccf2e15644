"""From paired test scores to a word."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean, stdev

from scipy.special import stdtrit

from study.record.summary import Comparison, Difference
from study.spec.study_file import BASELINE
from trainables.metrics import Direction

ERROR_RATE = 0.05
FEWEST_SEEDS = 5
INCLUDES_ZERO = "the interval includes zero"
# Scores such as 17/30 - 16/30 and 18/30 - 17/30 differ by rounding alone, which is no spread.
ROUNDING = 1e-9

# A score for each seed. None stands for a run that failed.
Scores = Sequence[float | None]


def mean_score(scores: Scores) -> float | None:
    """None unless every seed has a score, since a mean without the failed seeds would flatter the arm."""
    present = [score for score in scores if score is not None]
    return fmean(present) if present and len(present) == len(scores) else None


def paired_difference(arm: Scores, reference: Scores, comparisons: int = 1) -> Difference | None:
    """A paired t interval, widened by Bonferroni's rule. None unless every seed has both scores."""
    differences = paired_differences(arm, reference)
    if not differences:
        return None
    mean, seeds = fmean(differences), len(differences)
    if seeds < 2:
        return Difference(mean=mean, low=None, high=None)
    quantile = float(stdtrit(seeds - 1, 1 - ERROR_RATE / comparisons / 2))
    margin = quantile * stdev(differences) / math.sqrt(seeds)
    return Difference(mean=mean, low=mean - margin, high=mean + margin)


def compare_arms(
    scores: Mapping[str, Scores], direction: Direction, pairs: Sequence[Sequence[str]] = ()
) -> list[Comparison]:
    """Compare each arm with the baseline, then the extra `pairs`, at 95% for all comparisons together."""
    everything = [*((arm, BASELINE) for arm in scores if arm != BASELINE), *pairs]
    return [_compare(arm, reference, scores, direction, len(everything)) for arm, reference in everything]


def _compare(arm: str, reference: str, scores: Mapping[str, Scores], direction: Direction, family: int) -> Comparison:
    difference = paired_difference(scores[arm], scores[reference], family)
    comparison = partial(Comparison, arm=arm, reference=reference, difference=difference)
    if reason := _why_no_verdict({name: scores[name] for name in (arm, reference)}):
        return comparison(verdict="inconclusive", reason=reason)
    assert difference is not None and difference.low is not None and difference.high is not None
    if difference.low <= 0 <= difference.high:
        return comparison(verdict="inconclusive", reason=INCLUDES_ZERO)
    return comparison(verdict="better" if direction.sign * difference.mean > 0 else "worse")


def _why_no_verdict(pair: Mapping[str, Scores]) -> str | None:
    for name, scores in pair.items():
        if not scores:
            return f"no search trial of {name} completed and was feasible"
        if failed := sum(score is None for score in scores):
            return f"{failed} of the {len(scores)} confirm runs of {name} did not complete"
    differences = paired_differences(*pair.values())
    if len(differences) < FEWEST_SEEDS:
        return f"a verdict needs {FEWEST_SEEDS} seeds, and there are {len(differences)}"
    scale = max(abs(score) for scores in pair.values() for score in scores if score is not None)
    if max(differences) - min(differences) <= ROUNDING * scale:
        return "the differences have no spread, so their uncertainty cannot be estimated"
    return None


def paired_differences(arm: Scores, reference: Scores) -> list[float]:
    complete = [a - b for a, b in zip(arm, reference, strict=False) if a is not None and b is not None]
    return complete if len(complete) == len(arm) == len(reference) else []
