"""Average precision and F1, for targets that are positive, negative or left out."""

import numpy as np

from trainables.metrics.estimate import Blocks, Estimate, defined_mean, ratio


def average_precisions(scores: np.ndarray, positive: np.ndarray, counted: np.ndarray, blocks: Blocks) -> np.ndarray:
    """By class: the mean precision at its positives, without interpolation. NaN for a class with none."""
    by_class = np.full((1 + blocks.count, scores.shape[1]), np.nan)
    for column in np.flatnonzero((positive & counted).any(0)):
        kept = counted[:, column]
        by_class[:, column] = _average_precision(scores[kept, column], positive[kept, column], blocks.take(kept))
    return by_class


def threshold_estimates(
    predicted: np.ndarray, positive: np.ndarray, counted: np.ndarray, classes: list[str], blocks: Blocks
) -> dict[str, Estimate]:
    """Macro means cover the classes that have a positive, or for the false-positive rate a negative."""
    predicted, positive = predicted & counted, positive & counted
    hits, claimed, present, sizes = map(blocks.sums, (predicted & positive, predicted, positive, counted))
    found = {"macro_false_positive_rate": Estimate(defined_mean(ratio(claimed - hits, sizes - present)))}
    for name, above, below in [
        ("precision", hits, claimed),
        ("recall", hits, present),
        ("f1", 2 * hits, claimed + present),
    ]:
        by_class = np.where(present > 0, np.nan_to_num(ratio(above, below)), np.nan)
        found[f"macro_{name}"] = Estimate(by_class, present, biased=True, names=classes).mean()
        found[f"micro_{name}"] = Estimate(above.sum(1) / np.maximum(1, below.sum(1)), biased=True)
    return found


def _average_precision(scores: np.ndarray, positive: np.ndarray, blocks: Blocks) -> np.ndarray:
    thresholds = np.unique(scores[positive])
    # Each item's place is the highest threshold that it reaches, which makes the order of tied items irrelevant.
    places = thresholds.searchsorted(scores, "right") - 1
    positives, everything = (blocks.totals(places, len(thresholds), weights)[:, ::-1] for weights in (positive, None))
    precisions = positives.cumsum(1) / np.maximum(1, everything.cumsum(1))
    return ratio((positives * precisions).sum(1), positives.sum(1))
