"""Average precision and F1, for targets that are positive, negative or left out."""

import numpy as np

from trainables.metrics.averaging import defined_mean, ratio
from trainables.storage.run_folder import Metrics


def average_precisions(scores: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """By class: the mean precision at its positives, without interpolation. NaN for a class with none."""
    by_class = np.full(scores.shape[1], np.nan)
    for column in np.flatnonzero((positive & counted).any(0)):
        ranked = np.sort(scores[counted[:, column], column])
        hits = np.sort(scores[counted[:, column] & positive[:, column], column])
        # Counting all that score at least as high makes the order of tied images irrelevant.
        by_class[column] = np.mean((len(hits) - hits.searchsorted(hits)) / (len(ranked) - ranked.searchsorted(hits)))
    return by_class


def threshold_metrics(logits: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> Metrics:
    """At probability 0.5. Macro means cover the classes that have a positive."""
    predicted, positive = (logits >= 0) & counted, positive & counted
    hits, claimed, present = ((predicted & positive).sum(0), predicted.sum(0), positive.sum(0))
    metrics: Metrics = {}
    for name, above, below in [
        ("precision", hits, claimed),
        ("recall", hits, present),
        ("f1", 2 * hits, claimed + present),
    ]:
        metrics[f"macro_{name}"] = defined_mean(np.nan_to_num(ratio(above, below))[present > 0])
        metrics[f"micro_{name}"] = float(above.sum() / max(1, below.sum()))
    return metrics
