"""Metrics of whole images against scikit-learn and fairlearn, and their jackknife against scoring again."""

from functools import partial

import numpy as np
import pytest
from fairlearn import metrics as fair
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from tests.helpers import classified, scored
from trainables.metrics.estimate import Blocks
from trainables.metrics.labels import positive_class
from trainables.metrics.predictions import Predictions
from trainables.metrics.probabilities import single_label_estimates
from trainables.tasks.classification import Classification
from trainables.tasks.multilabel import Multilabel


def answers(seed, classes, groups, images=60):
    """Every class has 10 images or more in every group, so all count in gaps. Some probabilities tie."""
    random = np.random.default_rng(seed)
    cells = np.concatenate([np.arange(classes * groups).repeat(10), random.integers(0, classes * groups, images)])
    members, labels = divmod(cells, classes)
    weights = random.integers(1, 8, (len(cells), classes)) + 3.1 * np.eye(classes)[labels] + np.arange(classes) / 7
    return labels, weights / weights.sum(1, keepdims=True), members


def tagged(seed, images=40):
    random = np.random.default_rng(seed)
    positive = random.random((images, 3)) < 0.4
    positive[:4], positive[4:8] = True, False
    counted = (random.random((images, 3)) < 0.8) | (np.arange(images) < 8)[:, None]
    by_class = {"label": positive, "counted": counted, "p": (random.integers(1, 14, (images, 3)) + 5 * positive) / 19.3}
    about = {"group_columns": ["side"], "group_values": [["0"], ["1"]]}
    return Predictions(
        {"item": np.arange(images), "side": (np.arange(images) % 2).astype(str)}, list("abc"), by_class, about
    )


def calibration_error(right, confidence):
    accuracy, mean_confidence = calibration_curve(right, confidence, n_bins=15, pos_label=True)
    sizes = np.histogram(confidence, 15, (0, 1))[0]
    return np.average(np.abs(accuracy - mean_confidence), weights=sizes[sizes > 0])


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=60))
def test_accuracies_agree_with_scikit_learn(pairs):
    predicted, labels = np.array(pairs).T
    recalls = metrics.recall_score(labels, predicted, labels=np.unique(labels), average=None)
    found = scored(Classification, classified(labels, np.eye(5)[predicted]))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert found["balanced_accuracy"] == pytest.approx(recalls.mean())
    large = recalls[np.unique(labels, return_counts=True)[1] >= 10]
    assert found["worst_class_accuracy"] == (pytest.approx(large.min()) if len(large) else None)
    assert (found["many_shot_accuracy"], found["few_shot_accuracy"]) == (None, None)


def test_shot_groups_include_both_boundaries_in_medium():
    found = scored(Classification, classified([0, 1, 1, 2, 3], np.eye(4)[[0, 1, 1, 0, 0]], [101, 100, 20, 19]))
    assert [found[f"{group}_shot_accuracy"] for group in ("many", "medium", "few")] == [1, 0.5, 0]


@given(st.integers(0, 9999), st.integers(2, 4))
def test_scores_of_probabilities_agree_with_scikit_learn_overall_and_by_group(seed, classes):
    labels, probabilities, groups = answers(seed, classes, 2)
    found = scored(Classification, classified(labels, probabilities, group=groups))
    for name, rows in {None: groups >= 0, "0": groups == 0, "1": groups == 1}.items():
        given_labels, given = labels[rows], probabilities[rows]
        expected = {
            "auroc": metrics.roc_auc_score(given_labels, given[:, 1] if classes == 2 else given, multi_class="ovr"),
            "brier": metrics.brier_score_loss(given_labels, given),
            "calibration_error": calibration_error(given.argmax(1) == given_labels, given.max(1)),
        }
        assert {key: found[f"group_{key}"][name] if name else found[key] for key in expected} == pytest.approx(expected)


@given(st.integers(0, 9999))
def test_multi_label_scores_agree_with_scikit_learn_overall_and_by_group(seed):
    predictions = tagged(seed)
    found = scored(Multilabel, predictions)
    scorers = {
        "map": metrics.average_precision_score,
        "auroc": metrics.roc_auc_score,
        "brier": metrics.brier_score_loss,
        "calibration_error": calibration_error,
    }
    for name, rows in {None: slice(None), "0": slice(0, None, 2), "1": slice(1, None, 2)}.items():
        positive, counted, given = (predictions.by_class[key][rows].T for key in ("label", "counted", "p"))
        for key, scorer in scorers.items():
            expected = np.mean([scorer(positive[n, kept], given[n, kept]) for n, kept in enumerate(counted)])
            assert (found[f"group_{key}"][name] if name else found[key]) == pytest.approx(expected)
    positive, counted, given = (predictions.by_class[key] for key in ("label", "counted", "p"))
    for mean in ("macro", "micro"):
        expected = metrics.precision_recall_fscore_support(
            positive & counted, (given >= 0.5) & counted, average=mean, zero_division=0
        )
        assert [found[f"{mean}_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])


@given(st.integers(0, 9999), st.integers(2, 3))
def test_groups_of_two_columns_agree_with_fairlearn(seed, classes):
    labels, probabilities, members = answers(seed, classes, 6)
    columns, predicted = {"a": members // 2, "b": members % 2}, probabilities.argmax(1)
    found, both = scored(Classification, classified(labels, probabilities, **columns)), np.array([*columns.values()]).T
    frame = partial(fair.MetricFrame, y_true=labels, y_pred=predicted)
    accuracies = [frame(metrics=metrics.accuracy_score, sensitive_features=by).by_group for by in (*both.T, both)]
    assert list(found["group_accuracy"].values()) == pytest.approx(np.concatenate(accuracies))
    assert list(found["group_accuracy"])[2:6] == ["a=2", "b=0", "b=1", "a=0 & b=0"]
    assert found["worst_group_accuracy"] == pytest.approx(accuracies[-1].min())
    assert found["mean_group_accuracy"] == pytest.approx(accuracies[-1].mean())
    gaps = {
        "demographic_parity_gap": fair.demographic_parity_difference,
        "equalised_odds_gap": fair.equalized_odds_difference,
    }
    for name, gap in gaps.items():
        expected = max(gap(labels == label, predicted == label, sensitive_features=both) for label in range(classes))
        assert found[name] == pytest.approx(expected)
    for rate in (fair.true_positive_rate, fair.false_positive_rate):
        by_class = [
            fair.MetricFrame(
                metrics=rate, y_true=labels == label, y_pred=predicted == label, sensitive_features=both[:, 0]
            ).by_group
            for label in ([1] if classes == 2 else range(classes))
        ]
        assert list(found[f"group_{rate.__name__}"].values())[:3] == pytest.approx(np.mean(by_class, 0))


def test_a_rate_with_no_rows_makes_no_gap_and_an_unknown_group_counts_in_none():
    labels, predicted = np.repeat([0, 1, 0, 1], 10), np.eye(2)[np.repeat([0, 1, 0, 0], 10)]
    sex, age = np.repeat([["f", "f", "m", ""], ["old", "", "old", "young"]], 10, 1)
    found = scored(Classification, classified(labels, predicted, sex=sex, age=age))
    assert (found["accuracy"], found["equalised_odds_gap"], found["worst_group_accuracy"]) == (0.75, 0, 1)
    assert found["group_accuracy"] == {
        **{"sex=f": 1, "sex=m": 1, "age=old": 1, "age=young": 0},
        **{"sex=f & age=old": 1, "sex=m & age=old": 1},
    }


@given(st.integers(0, 9999), st.integers(2, 3), st.integers(0, 1), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_the_rates_of_the_positive_class_agree_with_scikit_learn_and_fairlearn(seed, classes, positive, specificity):
    labels, probabilities, members = answers(seed, classes, 6)
    columns, true = {"a": members // 2, "b": members % 2}, labels == positive
    predictions, claimed = classified(labels, probabilities, **columns), probabilities.argmax(1) == positive
    predictions.about.update(positive=str(positive), specificity=specificity)
    found = scored(Classification, predictions)
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(true, claimed))
    assert found["specificity"] == pytest.approx(metrics.recall_score(true, claimed, pos_label=False))
    false_rates, true_rates, _ = metrics.roc_curve(true, probabilities[:, positive], drop_intermediate=False)
    expected = true_rates[false_rates <= 1 - specificity + 1e-12].max()
    assert found["sensitivity_at_specificity"] == pytest.approx(expected)

    def auroc(rows, _):
        scores = probabilities[rows, 1] if classes == 2 else probabilities[rows]
        return metrics.roc_auc_score(labels[rows], scores, multi_class="ovr")

    for ending, by in {"": members, ".a": columns["a"], ".b": columns["b"]}.items():
        gap = fair.true_positive_rate_difference(true, claimed, sensitive_features=by)
        rows = np.arange(len(labels))
        frame = fair.MetricFrame(metrics=auroc, y_true=rows, y_pred=rows, sensitive_features=by)
        expected = {"sensitivity_gap": gap, "worst_group_auroc": frame.group_min(), "auroc_gap": frame.difference()}
        if classes == 2:
            expected["equalised_odds_gap"] = fair.equalized_odds_difference(true, claimed, sensitive_features=by)
        assert {name: found[name + ending] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "counts", "positive"),
    [
        (["melanoma", "other"], [10, 90], "melanoma"),
        (["benign", "malignant"], [90, 10], "malignant"),
        (["0", "1"], [10, 90], "1"),
        (["Yes", "No"], [90, 10], "Yes"),
        (["False", "True"], [10, 90], "True"),
        (["1", "2"], [90, 10], "2"),
        (["cat", "dog"], [50, 50], "dog"),
        (["0", "1", "2"], [5, 5, 5], None),
    ],
)
def test_the_positive_class_is_a_yes_or_else_the_rarer(classes, counts, positive):
    assert positive_class(None, classes, counts) == positive


def test_a_cell_counts_by_its_units_and_not_by_its_images():
    """The second group has 40 positives, all missed, but they are of 4 patients."""
    labels, groups, units = np.arange(160) % 2, np.arange(160) // 80, np.arange(160)
    few = (labels == 1) & (groups == 1)
    units[few] = 200 + np.arange(40) // 10
    predictions = classified(labels, np.eye(2)[labels ^ few], units=units, group=groups)
    scores = Classification.scores_from(predictions)
    assert (scores.metrics["equalised_odds_gap"], scores.metrics["sensitivity_gap"]) == (0, None)
    assert scores.details == {"small_cells": {"1 | 1": 40}}
    predictions.about["fewest_units"] = 5
    assert Classification.scores_from(predictions).metrics["sensitivity_gap"] == 1
    del predictions.columns["unit"], predictions.about["fewest_units"]
    assert Classification.scores_from(predictions).metrics["equalised_odds_gap"] == 1


@pytest.mark.parametrize("task", [Classification, Multilabel])
@pytest.mark.parametrize("per_unit", [1, 3])
def test_leaving_a_block_out_equals_scoring_the_rest(task, per_unit):
    labels, probabilities, members = answers(0, 3, 4, images=200)
    predictions = (
        tagged(0, 90) if task is Multilabel else classified(labels, probabilities, a=members // 2, b=members % 2)
    )
    blocks, names = (
        Blocks.of_units(np.arange(len(predictions)) // per_unit),
        task.metrics.keys() | task.breakdowns.keys(),
    )
    found = task.estimates(predictions, blocks, names)
    for block in range(0, blocks.count, 7):
        rest = predictions.take(blocks.of_item != block)
        for name, estimate in task.estimates(rest, Blocks.none(len(rest)), names).items():
            # AUROC takes the few pairs inside a block to be like the others.
            tolerance = 5e-3 if "auroc" in name and per_unit > 1 else 1e-9
            np.testing.assert_allclose(found[name].values[1 + block], estimate.values[0], atol=tolerance, err_msg=name)


@given(st.integers(0, 9999))
def test_predictions_survive_parquet(seed):
    labels, probabilities, groups = answers(seed, 3, 2)
    before = classified(labels, probabilities, units=groups.astype(str), label=groups)
    before.columns["code"] = probabilities.astype(np.float32)
    after = Predictions.from_parquet(before.to_parquet())
    assert list(after.columns) == ["item", "label", "predicted", "unit", "group.label", "code"]
    np.testing.assert_equal(vars(after), vars(before))


@pytest.mark.parametrize("classes", [2, 5])
def test_auroc_survives_probabilities_that_round_to_one(classes):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=200)
    margins, logits = random.normal(labels), np.full((200, classes), -300.0)
    logits[:, 0], logits[:, 1] = 50, margins
    found = single_label_estimates(softmax(logits, 1), labels, list("abcde")[:classes], Blocks.none(200))
    assert found["auroc"].value == pytest.approx(metrics.roc_auc_score(labels, margins))
