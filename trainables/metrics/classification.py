"""Accuracy overall, by class and by how often a class was seen in training."""

import numpy as np

from trainables.metrics.averaging import defined_mean, rates
from trainables.storage.run_folder import Metrics


def shot_groups(train_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Which classes have over 100 training images, 20 to 100, and under 20."""
    many, few = train_counts > 100, train_counts < 20
    return {"many_shot_accuracy": many, "medium_shot_accuracy": ~many & ~few, "few_shot_accuracy": few}


def accuracy_metrics(predicted: np.ndarray, labels: np.ndarray, train_counts: np.ndarray) -> Metrics:
    by_class = rates(predicted == labels, labels, len(train_counts))
    return {
        "accuracy": float((predicted == labels).mean()),
        "balanced_accuracy": defined_mean(by_class),
        "worst_class_accuracy": float(np.nanmin(by_class)),
        **{name: defined_mean(by_class[members]) for name, members in shot_groups(train_counts).items()},
    }
