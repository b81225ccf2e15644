"""Accuracy overall, by class and by how often a class was seen in training."""

import numpy as np
from numpy.typing import ArrayLike

from trainables.metrics.estimate import Blocks, Estimate


def shot_groups(train_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Which classes have over 100 training images, 20 to 100, and under 20."""
    many, few = train_counts > 100, train_counts < 20
    return {"many_shot_accuracy": many, "medium_shot_accuracy": ~many & ~few, "few_shot_accuracy": few}


def accuracy_estimates(
    predicted: np.ndarray, labels: np.ndarray, classes: list[str], train_counts: ArrayLike | None, blocks: Blocks
) -> dict[str, Estimate]:
    shots = {} if train_counts is None else shot_groups(np.asarray(train_counts))
    hits, sizes = (blocks.totals(labels, len(classes), weights) for weights in (predicted == labels, None))
    by_class = Estimate.of_hits(hits, sizes, classes)
    return {
        "accuracy": Estimate.of_hits(hits.sum(1), sizes.sum(1)),
        "balanced_accuracy": by_class.mean(),
        "worst_class_accuracy": by_class.lowest(),
        **{name: by_class.mean(members) for name, members in shots.items()},
        "class_accuracy": by_class,
    }
