import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, recall_score

from trainables.metrics.classification import accuracy_metrics


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=60))
def test_accuracies_agree_with_scikit_learn(pairs):
    predicted, labels = np.array(pairs).T
    recalls = recall_score(labels, predicted, labels=np.unique(labels), average=None)
    metrics = accuracy_metrics(predicted, labels, np.full(5, 50))
    assert metrics["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert metrics["balanced_accuracy"] == pytest.approx(recalls.mean())
    assert metrics["worst_class_accuracy"] == pytest.approx(recalls.min())
    assert (metrics["many_shot_accuracy"], metrics["few_shot_accuracy"]) == (None, None)


def test_shot_groups_include_both_boundaries_in_medium():
    metrics = accuracy_metrics(np.array([0, 1, 1, 0, 0]), np.array([0, 1, 1, 2, 3]), np.array([101, 100, 20, 19]))
    assert [metrics[f"{group}_shot_accuracy"] for group in ("many", "medium", "few")] == [1, 0.5, 0]
