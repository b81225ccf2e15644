import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from study.findings.verdict import compare_arms
from trainables.metrics import Direction

BASELINE = [0.75, 0.77, 0.76, 0.74, 0.76]
GAINED = [0.82, 0.83, 0.82, 0.82, 0.83]


def only(arm, baseline=BASELINE, direction=Direction.HIGHER):
    [comparison] = compare_arms({"baseline": baseline, "arm": arm}, direction)
    return comparison


def test_the_word_follows_the_direction_and_the_difference_does_not():
    higher, lower = only(GAINED), only(GAINED, direction=Direction.LOWER)
    assert (higher.verdict, lower.verdict) == ("better", "worse")
    assert higher.difference == lower.difference
    assert higher.difference.mean == pytest.approx(0.068)


@given(st.integers(0, 999), st.integers(5, 12))
def test_intervals_agree_with_scipy_at_the_corrected_level(seed, seeds):
    scores = dict(zip(["baseline", "a", "b"], np.random.default_rng(seed).random((3, seeds)).tolist(), strict=True))
    comparisons = compare_arms(scores, Direction.HIGHER, [("a", "b")])
    assert [(each.arm, each.reference) for each in comparisons] == [("a", "baseline"), ("b", "baseline"), ("a", "b")]
    for each in comparisons:
        expected = stats.ttest_rel(scores[each.arm], scores[each.reference]).confidence_interval(1 - 0.05 / 3)
        assert (each.difference.low, each.difference.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("arm", "baseline", "reason"),
    [
        (BASELINE, BASELINE, "no spread"),
        ([0.0] * 5, [0.0] * 5, "no spread"),
        ([(right + 1) / 30 for right in range(14, 19)], [right / 30 for right in range(14, 19)], "no spread"),
        (GAINED[:4], BASELINE[:4], "needs 5 seeds"),
        (GAINED[:1], BASELINE[:1], "needs 5 seeds"),
        ([*GAINED, None], [*BASELINE, 0.7], "1 of the 6 confirm runs of arm did not complete"),
        ([*GAINED, 0.8], [*BASELINE, None], "1 of the 6 confirm runs of baseline did not complete"),
        ([], BASELINE, "no search trial of arm completed"),
    ],
)
def test_inconclusive_with_the_reason_and_never_nan(arm, baseline, reason):
    comparison = only(arm, baseline)
    assert comparison.verdict == "inconclusive"
    assert reason in comparison.reason
    assert "NaN" not in json.dumps(comparison.model_dump())


NO_EFFECT = {
    "smooth": lambda random, shape: random.normal(0.76, 0.01, shape) + random.normal(0, 0.01, shape[1]),
    "30 test images": lambda random, shape: random.binomial(30, 0.76, shape) / 30,
    "30 easy test images": lambda random, shape: random.binomial(30, 0.97, shape) / 30,
}


def false_verdict_rate(kind, arms):
    random, names = np.random.default_rng(0), ["baseline", *"abc"][:arms]
    studies = (dict(zip(names, NO_EFFECT[kind](random, (arms, 5)).tolist(), strict=True)) for _ in range(2000))
    return np.mean(
        [any(each.verdict != "inconclusive" for each in compare_arms(study, Direction.HIGHER)) for study in studies]
    )


@pytest.mark.parametrize("kind", NO_EFFECT)
@pytest.mark.parametrize("arms", [3, 4])
def test_studies_with_no_effect_seldom_show_one(kind, arms):
    # Two standard errors of 2,000 draws at 5% are one point.
    assert false_verdict_rate(kind, arms) <= 0.06
