"""A classifier's metrics: overall, by class, and by how often a class was seen in training."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from trainables.metrics import Metric
from trainables.metrics.estimate import FEWEST_UNITS, Blocks, Estimate
from trainables.metrics.gaps import GROUP_METRICS, group_estimates
from trainables.metrics.labels import Labels
from trainables.metrics.predictions import Predictions
from trainables.metrics.probabilities import (
    PROBABILITY_METRICS,
    ranking_scores,
    sensitivity_at,
    single_label_estimates,
)

CLASSIFICATION_METRICS = {
    "accuracy": Metric.rate(),
    "balanced_accuracy": Metric.rate(beside=("accuracy", "auroc")),
    "worst_class_accuracy": Metric.rate("worst-class accuracy"),
    **{f"{shots}_shot_accuracy": Metric.rate(f"{shots}-shot accuracy") for shots in ("many", "medium", "few")},
    # A model that always answers one class is perfect on one of these two.
    "sensitivity": Metric.rate("sensitivity for {positive}", needs_guard=True, beside=("specificity",)),
    "specificity": Metric.rate("specificity for {positive}", needs_guard=True, beside=("sensitivity",)),
    "sensitivity_at_specificity": Metric.rate("sensitivity for {positive} at {specificity} specificity"),
    **GROUP_METRICS,
    **PROBABILITY_METRICS,
}


def shot_groups(train_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Which classes have over 100 training images, 20 to 100, and under 20."""
    many, few = train_counts > 100, train_counts < 20
    return {"many_shot_accuracy": many, "medium_shot_accuracy": ~many & ~few, "few_shot_accuracy": few}


def classification_estimates(predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
    labels, train_counts = Labels.of(predictions), predictions.about.get("train_counts")
    shots = {} if train_counts is None else shot_groups(np.asarray(train_counts))
    count, right = len(labels.classes), labels.predicted == labels.true
    hits, sizes = (blocks.totals(labels.true, count, weights) for weights in (right, None))
    by_class = Estimate.of_hits(hits, sizes, labels.classes)
    found = {
        "accuracy": Estimate.of_hits(hits.sum(1), sizes.sum(1)),
        "balanced_accuracy": by_class.mean(),
        "worst_class_accuracy": by_class.without(labels.too_small(labels.true, count)).lowest(),
        **{name: by_class.take(members).mean() for name, members in shots.items()},
        "class_accuracy": by_class,
    }
    if labels.positive is not None:
        positive, claimed = labels.true == labels.positive, labels.predicted == labels.positive
        found["sensitivity"] = Estimate.of_hits(blocks.sums(positive & claimed), blocks.sums(positive))
        found["specificity"] = Estimate.of_hits(blocks.sums(~positive & ~claimed), blocks.sums(~positive))
        if labels.probabilities is not None and "sensitivity_at_specificity" in names:
            scores = ranking_scores(labels.probabilities, labels.positive)
            found["sensitivity_at_specificity"] = sensitivity_at(labels.specificity, scores, positive, blocks)
    if labels.probabilities is not None and names & PROBABILITY_METRICS.keys():
        found |= single_label_estimates(labels.probabilities, labels.true, labels.classes, blocks)
    if groupings := predictions.groupings():
        found |= group_estimates(labels, groupings, predictions.about["groups_by_class"], blocks, names)
    lacking = {name for name, each in found.items() if each.too_small and each.value is None}
    if lacking and 1 < labels.fewest_units < FEWEST_UNITS:
        # A search needs some score to go by, so a validation split with only small cells counts them all.
        again = classification_estimates(
            replace(predictions, about=predictions.about | {"fewest_units": 1}), blocks, lacking
        )
        found |= {name: again[name] for name in lacking}
    return found


def prior_corrected(predictions: Predictions) -> Predictions | None:
    """Each item gets the class whose probability is highest relative to its share of the training images.

    With two classes, that moves the threshold from 0.5 to the prevalence. Where the shares are unknown, the model's
    mean probabilities stand in for them, so no test label is used.
    """
    if (probabilities := predictions.by_class.get("p")) is None:
        return None
    shares = np.asarray(predictions.about.get("train_counts") or probabilities.mean(0), float)
    # A class that was never trained would otherwise be lifted above all others.
    best = (probabilities / np.where(shares > 0, shares, np.inf)).argmax(1)
    return replace(predictions, columns=predictions.columns | {"predicted": np.array(predictions.classes)[best]})
