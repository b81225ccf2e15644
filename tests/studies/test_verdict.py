"""Intervals and words, on made-up classifiers whose true differences are known."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from benchmarks.coverage.simulation import coverage
from study.findings.differences import Question, ScoredRun
from study.findings.interval import Uncertainty
from study.findings.scoring import ScoredItems
from study.findings.spread import Spread
from study.findings.tables import VerdictRow
from study.findings.verdict import compare_arms
from study.record.summary import Findings
from tests.helpers import classified
from trainables.metrics.estimate import Blocks
from trainables.metrics.generation import corrected_discrepancy, frechet_estimate
from trainables.metrics.predictions import Predictions
from trainables.tasks.classification import Classification


def runs_of(right, labels=None, units=None, **groups):
    """For a table of seeds by images, which says where a classifier of two classes was right."""
    labels = np.arange(right.shape[1]) % 2 if labels is None else labels
    return [classified(labels, np.eye(2)[labels ^ ~row], units=units, **groups) for row in right]


def question_of(metric="balanced_accuracy", margin=0.01):
    main = None if metric == "balanced_accuracy" else "balanced_accuracy"
    return Question(metric, Classification.metrics, margin, main, Classification.breakdowns)


def scored_runs(runs, question):
    items = ScoredItems(Classification, question)
    return [items.run(run, {}, False) if isinstance(run, Predictions) else run for run in runs]


def only(arm, baseline, metric="balanced_accuracy", margin=0.01):
    question = question_of(metric, margin)
    runs = {"baseline": scored_runs(baseline, question), "arm": scored_runs(arm, question)}
    [comparison] = compare_arms(runs, question)
    return comparison


def tables(seed, images, *accuracies, seeds=5, by_seed=0.1):
    """Each arm is right on images of its own. A run draws a share `by_seed` of them afresh."""
    random = np.random.default_rng(seed)
    return [
        np.where(random.random((seeds, images)) < by_seed, random.random((seeds, images)), random.random(images)) < each
        for each in accuracies
    ]


@given(st.integers(0, 999), st.integers(5, 8))
def test_the_interval_is_that_of_a_two_way_analysis_of_variance(seed, seeds):
    arm, baseline = tables(seed, 80, 0.8, 0.7, seeds=seeds, by_seed=0.5)
    table = 1.0 * arm - baseline
    residual = np.square(table - table.mean(0) - table.mean(1)[:, None] + table.mean()).sum() / (seeds - 1) / 79
    by_seeds, by_images = (
        table.mean(1).var(ddof=1) / seeds,
        max(0, table.mean(0).var(ddof=1) / 80 - residual / seeds / 80),
    )
    # A variance from n values of kurtosis k has 2n / (k - 1) degrees of freedom.
    of_images = min(79, 2 * 80 / (stats.kurtosis(table.mean(0), fisher=False) - 1))
    freedom = (by_seeds + by_images) ** 2 / (by_seeds**2 / (seeds - 1) + by_images**2 / of_images)
    margin = max(stats.t.isf(0.025, freedom) * np.sqrt(by_seeds + by_images), stats.t.isf(0.025, 79) * 2**0.5 / 82)
    found = only(runs_of(arm), runs_of(baseline), "accuracy").difference
    assert (found.low, found.high) == pytest.approx((table.mean() - margin, table.mean() + margin))


@given(st.integers(0, 999), st.integers(5, 12))
def test_without_items_intervals_agree_with_scipy_at_the_corrected_level(seed, seeds):
    scores = dict(zip(["baseline", "a", "b"], np.random.default_rng(seed).random((3, seeds)).tolist(), strict=True))
    metric = "blank_top_probability"
    runs = {
        arm: [ScoredRun({metric: each}, {metric: Spread.without_items(each)}) for each in row]
        for arm, row in scores.items()
    }
    comparisons = compare_arms(runs, Question(metric, Classification.metrics), [("a", "b")])
    assert [(each.arm, each.reference) for each in comparisons] == [("a", "baseline"), ("b", "baseline"), ("a", "b")]
    for each in comparisons:
        expected = stats.ttest_rel(scores[each.arm], scores[each.reference]).confidence_interval(1 - 0.05 / 3)
        assert (each.difference.low, each.difference.high) == pytest.approx(tuple(expected))


def test_the_word_follows_the_direction_and_the_difference_does_not():
    good, poor = map(runs_of, tables(0, 400, 0.9, 0.7))
    assert [only(good, poor).verdict, only(poor, good).verdict] == ["better", "worse"]
    brier = only(good, poor, "brier", None)
    assert (brier.verdict, brier.difference.mean) == ("better", pytest.approx(-0.2, abs=0.06))


def test_equivalent_needs_enough_images_to_rule_out_the_margin():
    def verdict(images, margin):
        [baseline] = tables(0, images, 0.8)
        # Each run differs from the baseline's on one image in a hundred, as often for the better as for the worse.
        random, arm = np.random.default_rng(1), baseline.copy()
        for row in arm:
            changed = [random.choice(np.flatnonzero(row == was), images // 200, replace=False) for was in (0, 1)]
            row[np.concatenate(changed)] ^= True
        arm[0, np.flatnonzero(arm[0])[0]] = False
        return only(runs_of(arm), runs_of(baseline), margin=margin).verdict

    assert [verdict(1000, 0.01), verdict(200, 0.01), verdict(200, 0.05)] == ["equivalent", "inconclusive", "equivalent"]


def test_a_rare_class_whose_few_images_agree_does_not_make_a_mean_over_classes_certain():
    """The arm gains on the common class. On the rare one it may lose far more, which three images would not show."""
    labels, (arm, baseline) = (np.arange(1000) < 3).astype(int), tables(0, 1000, 0.9, 0.8)
    arm[:, :3] = baseline[:, :3] = True
    pair = runs_of(arm, labels), runs_of(baseline, labels)
    assert [only(*pair, metric).verdict for metric in ("accuracy", "balanced_accuracy")] == ["better", "inconclusive"]


@pytest.mark.parametrize(("people", "verdict"), [(60, "inconclusive"), (900, "equivalent")])
def test_copies_of_the_same_images_add_no_certainty(people, verdict):
    [baseline] = tables(0, people, 0.8, seeds=30)
    arm = baseline.copy()
    arm[0, 0] ^= True
    labels, units = np.arange(people) % 2, np.arange(people).repeat(10)
    once = only(runs_of(arm), runs_of(baseline))
    copied = only(*(runs_of(table[:, units], labels[units], units) for table in (arm, baseline)))
    assert (once.verdict, copied.verdict) == (verdict, verdict)
    assert copied.difference.model_dump() == pytest.approx(once.difference.model_dump(), rel=0.01)


@pytest.mark.parametrize(("smallest", "verdict"), [(9, "equivalent"), (10, "inconclusive"), (1000, "equivalent")])
def test_a_small_group_that_counts_leaves_the_worst_group_unknown(smallest, verdict):
    """It is always right, but 10 images cannot rule out that it is the worst."""
    [baseline] = tables(0, 3000, 0.8)
    groups = (np.arange(3000) < smallest).astype(int)
    baseline[:, groups == 1] = True
    arm = baseline.copy()
    arm[0, -1] ^= True
    assert only(*(runs_of(table, group=groups) for table in (arm, baseline)), "worst_group_accuracy").verdict == verdict


def test_a_gap_that_is_only_chance_is_seldom_shown_to_close():
    labels, shown = np.arange(300) % 2, []
    constant = np.tile(labels == 0, (5, 1))
    for seed in range(60):
        [baseline], groups = tables(seed, 300, 0.7, by_seed=1), np.random.default_rng(seed).integers(2, size=300)
        found = only(*(runs_of(table, group=groups) for table in (constant, baseline)), "equalised_odds_gap")
        shown.append(found.difference.high < 0)
    assert np.mean(shown) <= 0.05


def test_inconclusive_with_the_reason_and_never_nan():
    arm, baseline = tables(0, 60, 0.9, 0.5)
    good, poor = (scored_runs(runs_of(table), question_of()) for table in (arm, baseline))
    few_units = [runs_of(table, units=np.arange(60) // 7) for table in (arm, baseline)]
    doubted = ScoredRun(good[0].scores, good[0].spreads, {"balanced_accuracy": "its helper is blind"})
    for pair, reason, has_interval in [
        ((poor, poor), "no prediction changed, but so few test images", True),
        ((good[:4], poor[:4]), "needs 5 seeds", True),
        ((good[:1], poor[:1]), "needs 5 seeds", False),
        (([*good, None], [*poor, poor[0]]), "1 of the 6 confirm runs of arm did not complete", False),
        (([*good, good[0]], [*poor, None]), "1 of the 6 confirm runs of baseline did not complete", False),
        (([], poor), "no search trial of arm completed", False),
        (few_units, "from 10 units, and this score rests on 9", False),
        (([doubted, *good[1:]], poor), "in 1 of the 5 confirm runs of arm, its helper is blind", True),
        (([ScoredRun(run.scores, {}) for run in good], poor), "no predictions that give balanced_accuracy", False),
    ]:
        comparison = only(*pair)
        assert (comparison.verdict, reason in comparison.reason) == ("inconclusive", True)
        assert (comparison.difference is not None and comparison.difference.low is not None) == has_interval
        assert "NaN" not in json.dumps(comparison.model_dump())


def test_one_more_right_image_of_ten_is_no_gain():
    baseline = np.ones((5, 10), bool)
    baseline[:, :2] = False
    arm = baseline.copy()
    arm[:, 0] = True
    assert only(runs_of(arm), runs_of(baseline)).verdict == "inconclusive"


def test_a_very_narrow_interval_is_not_shown_as_a_point():
    assert "-0.0001 to +0.0001" in VerdictRow("arm", 0.5, "baseline", 0, -2e-6, 3e-6).cells(Findings.model_construct())


def test_advice_names_what_is_lacking_and_is_about_right():
    def settles(seeds, images):
        pairs = (tables(seed, images, 0.8, 0.75, seeds=seeds) for seed in range(1, 31))
        return np.mean([only(*map(runs_of, pair)).verdict == "better" for pair in pairs])

    pair = next(
        pair
        for seed in range(99)
        if abs(np.subtract(*np.mean(pair := tables(seed, 200, 0.8, 0.75), (1, 2))) - 0.05) < 0.003
    )
    images, _, rest = only(*map(runs_of, pair)).advice.removeprefix("about ").partition(" ")
    assert rest == "test images would settle it, and more seeds alone would not"
    assert 0.65 <= settles(5, int(images.replace(",", ""))) <= 0.95

    difficulty, luck = np.random.default_rng(0).random(50_000), np.array([[0.08], [-0.04], [0.05], [-0.03], [0.04]])
    advice = only(runs_of(difficulty < 0.7 + luck), runs_of(difficulty < 0.7 + 0 * luck)).advice
    assert advice.endswith("seeds would settle it, and more test images alone would not")
    assert int(advice.split()[1]) == pytest.approx((2.8 * luck.std(ddof=1) / luck.mean()) ** 2, rel=0.15)


def test_a_gap_that_closes_at_a_cost_is_a_trade_off():
    labels, groups = np.arange(1200) % 2, np.arange(1200) // 600

    def verdict(*accuracies):
        arm, baseline = (np.hstack(tables(seed, 600, *each)) for seed, each in enumerate((accuracies, (0.95, 0.6))))
        return only(*(runs_of(table, group=groups) for table in (arm, baseline)), "equalised_odds_gap")

    assert verdict(0.95, 0.95).verdict == "better"
    assert verdict(0.6, 0.6).reason.startswith("balanced_accuracy is worse by 0.1")
    levelled = verdict(0.8, 0.8)
    assert (levelled.verdict, levelled.reason[:27]) == ("trade-off", "the group 0 is worse off by")
    biased = np.hstack(tables(0, 600, 0.95, 0.6))
    constant = only(
        *(runs_of(table, group=groups) for table in (np.tile(labels == 0, (5, 1)), biased)), "equalised_odds_gap"
    )
    assert constant.verdict == "trade-off"
    assert [(harm.kind, harm.name) for harm in constant.harmed] == [("class", "1"), ("group", "0"), ("group", "1")]


@pytest.fixture(scope="module")
def population():
    """Two equally good arms that differ image by image, on 3,000 units of four near-identical images."""
    random = np.random.default_rng(0)
    labels, groups = (random.integers(count, size=3000).repeat(4) for count in (3, 3))

    def by_unit(scale):
        return random.normal(0, scale, (3000, 3)).repeat(4, 0)

    shared, units = np.eye(3)[labels] * (1.6 - 0.2 * groups[:, None]) + by_unit(1), np.arange(12_000) // 4
    return {
        arm: [
            classified(
                labels,
                softmax(logits + by_unit(0.3) + random.normal(0, 0.05, logits.shape), 1),
                units=units,
                group=groups,
            )
            for _ in range(10)
        ]
        for arm, logits in {"a": shared + by_unit(0.6), "b": shared + by_unit(0.6)}.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("per_unit", [1, 4])
def test_the_interval_misses_the_truth_about_once_in_twenty(population, per_unit):
    smooth = ["balanced_accuracy", "auroc", "brier"]
    with_corners = ["worst_group_accuracy", "equalised_odds_gap", "calibration_error"]
    found = coverage(
        Classification, population, [("a", "b", name) for name in smooth + with_corners], 200, per_unit, 500
    )
    # Two standard errors of 500 draws at 5% are 2 points, and the interval errs on the wide side.
    assert all(0.02 <= found["a", "b", metric].misses <= 0.07 for metric in smooth)
    assert all(found["a", "b", metric].width <= 1.25 for metric in smooth)
    assert all(found["a", "b", metric].misses <= 0.07 for metric in with_corners)
    assert found["a", "b", "balanced_accuracy"].misses_by_seeds_alone > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("shortfalls", [(0, 0, 0, 0), (0.1, 0.3, 0.5, 0.7)])
def test_intervals_for_gaps_are_narrow_and_hold_for_an_arm_whose_groups_are_tied(shortfalls):
    """The baseline serves four groups unequally, and the arm may serve them alike."""
    random, labels, groups = np.random.default_rng(0), np.arange(40_000) % 2, np.arange(40_000) // 10_000
    shared = random.normal(size=40_000)

    def runs(shortfalls):
        logits = (2 * labels - 1) * (1 - np.array(shortfalls)[groups]) + shared + random.normal(0, 0.3, 40_000)
        draws = logits + random.normal(0, 0.3, (8, 40_000))
        return [classified(labels, softmax(np.stack([0 * each, each], 1), 1), group=groups) for each in draws]

    population = {"arm": runs(shortfalls), "baseline": runs((0, 0.2, 0.5, 0.9))}
    metrics = ["worst_group_accuracy", "equalised_odds_gap", "auroc_gap", "sensitivity_at_specificity"]
    found = coverage(Classification, population, [("arm", "baseline", metric) for metric in metrics], 1000, 1, 150)
    assert max(each.misses for each in found.values()) <= 0.08
    assert max(each.width for each in found.values()) <= 1.75


@pytest.mark.parametrize(("copies", "accuracy"), [(1, 0.75), (4, 0.75), (1, 0.97)])
def test_the_gap_by_chance_is_that_of_groups_which_make_no_difference(copies, accuracy):
    random, found = np.random.default_rng(0), []
    for _ in range(60):
        labels, groups, units = random.integers(2, size=400), random.choice(3, 400, p=[0.1, 0.3, 0.6]), np.arange(400)
        predicted = labels ^ (random.random(400) > accuracy)
        labels, predicted, groups, units = (each.repeat(copies) for each in (labels, predicted, groups, units))
        items = ScoredItems(Classification)
        [gaps] = items.gaps(
            items.spreads(classified(labels, np.eye(2)[predicted], None, units, group=groups)), True
        ).values()
        found.append([(gap.score, gap.chance, gap.p_value <= 0.05) for gap in gaps.values()])
    scores, chance, alarms = np.mean(found, 0).T
    assert alarms.mean() <= 0.07
    assert chance == pytest.approx(scores, rel=0.2) if accuracy < 0.9 else (chance > 0.8 * scores).all()


def test_a_generators_intervals_cover_its_samples_and_the_real_images():
    """Two Gaussians whose true Fréchet distances to the real one differ by 0.11, and whose true shares are known."""
    random, misses = np.random.default_rng(0), []
    samples, blocks = np.arange(300) < 200, Blocks.of_units(np.arange(300))
    for _ in range(60):
        real, labels = random.normal(size=(100, 4)), np.append(np.full(200, -1), np.arange(100) % 2)
        errors, arms = random.random(300) < 0.15, {"arm": [], "baseline": []}
        for _ in range(5):
            noise, chance = random.normal(size=(200, 4)), random.random(200)
            for arm, shift, share in (("arm", 0.3, 0.5), ("baseline", 0.25, 0.6)):
                errors[:200] = random.random(200) < 0.15
                predicted = np.eye(2)[np.append(chance < share, labels[200:]) ^ errors]
                found = {
                    "frechet": frechet_estimate(np.vstack([noise + shift, real]), samples, ~samples, blocks),
                    "corrected": corrected_discrepancy(predicted, samples, None, labels, blocks),
                }
                arms[arm].append({name: Spread.of(estimate, blocks) for name, estimate in found.items()})
        truths = {"frechet": 4 * (0.3**2 - 0.25**2), "corrected": -0.1 * 2**0.5}
        ends = {
            name: Uncertainty.of(*([run[name] for run in runs] for runs in arms.values())).interval(0.05)
            for name in truths
        }
        misses.append([not ends[name][0] <= truth <= ends[name][1] for name, truth in truths.items()])
    assert np.mean(misses, 0).max() <= 0.1
