"""Scores of probabilities: AUROC, calibration error and the Brier score."""

from collections.abc import Iterable

import numpy as np

from trainables.metrics import Direction, Metric
from trainables.metrics.estimate import Blocks, Estimate, defined_mean, ratio

CALIBRATION_BINS = 15
NEARLY_CERTAIN = 0.9999
PROBABILITY_METRICS = {
    "auroc": Metric.rate("AUROC"),
    # A model that ignores its input and answers the classes' shares is perfectly calibrated.
    "calibration_error": Metric.rate(direction=Direction.LOWER, needs_guard=True),
    "brier": Metric(Direction.LOWER, "Brier score", (0, 2)),
}


def single_label_estimates(probabilities: np.ndarray, labels: np.ndarray, blocks: Blocks) -> dict[str, Estimate]:
    """AUROC is the mean over classes, each against the rest. Calibration is that of the predicted class."""
    classes, sizes = probabilities.shape[1], blocks.sizes()
    columns = ((_ranking_scores(probabilities, label), labels == label, blocks) for label in np.unique(labels))
    squares = np.einsum("ij,ij->i", probabilities, probabilities).astype(float)
    errors = squares - 2 * probabilities[np.arange(len(labels)), labels] + 1
    gaps = _calibration_gaps(probabilities.max(1), probabilities.argmax(1) == labels, blocks)
    return {
        "auroc": Estimate(_mean_auroc(columns, blocks), sizes),
        "calibration_error": Estimate(gaps[:, None], reduce=calibration_error),
        # Two classes have the same error twice, and by convention it counts once.
        "brier": Estimate(ratio(blocks.sums(errors), sizes * (2 if classes == 2 else 1)), sizes),
    }


def multi_label_estimates(
    probabilities: np.ndarray, positive: np.ndarray, counted: np.ndarray, blocks: Blocks
) -> dict[str, Estimate]:
    """Each is a mean over classes."""
    columns = [
        (probabilities[kept, label], positive[kept, label], blocks.take(kept)) for label, kept in enumerate(counted.T)
    ]
    errors = ratio(blocks.sums(np.square(probabilities - positive) * counted), blocks.sums(counted))
    gaps = np.stack([_calibration_gaps(*column) for column in columns], 1)
    return {
        "auroc": Estimate(_mean_auroc(columns, blocks), blocks.sizes()),
        "calibration_error": Estimate(gaps, reduce=calibration_error),
        "brier": Estimate(defined_mean(errors), blocks.sizes()),
    }


def calibration_error(gaps: np.ndarray) -> np.ndarray:
    """From gaps by class and bin."""
    return defined_mean(np.abs(gaps).sum(-1))


def _calibration_gaps(confidence: np.ndarray, right: np.ndarray, blocks: Blocks) -> np.ndarray:
    """For each bin of equal width, its accuracy less its confidence, times its share of the items."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    return ratio(blocks.totals(bins, CALIBRATION_BINS, right - confidence.astype(float)), blocks.sizes()[:, None])


def _ranking_scores(probabilities: np.ndarray, label: int) -> np.ndarray:
    """In the order of that class's probabilities. Those near 1 round to ties, which the other classes' break."""
    scores = probabilities[:, label].copy()
    if (sure := scores > NEARLY_CERTAIN).any():
        with np.errstate(divide="ignore"):
            scores[sure] = -np.log(np.delete(probabilities[sure], label, 1).sum(1))
    return scores


def _mean_auroc(columns: Iterable[tuple[np.ndarray, np.ndarray, Blocks]], blocks: Blocks) -> np.ndarray:
    """Over the classes that have both positives and negatives."""
    by_class = [_auroc(*column) for column in columns]
    return defined_mean(np.array(by_class).reshape(-1, 1 + blocks.count).T)


def _auroc(scores: np.ndarray, positive: np.ndarray, blocks: Blocks) -> np.ndarray:
    """The share of pairs in which the positive scores higher. A tie counts half."""
    positives, negatives = scores[positive], scores[~positive]
    if not len(positives) or not len(negatives):
        return np.full(1 + blocks.count, np.nan)
    wins = _count_below(negatives, positives)
    auroc = wins.sum() / (len(positives) * len(negatives))
    if not blocks.count:
        return np.array([auroc])
    by_block, counts = [], []
    for rows, pairs_won in ((positive, wins), (~positive, len(positives) - _count_below(positives, negatives))):
        by_block.append(np.bincount(blocks.of_item[rows], pairs_won, blocks.count))
        counts.append(np.bincount(blocks.of_item[rows], minlength=blocks.count))
    # Pairs inside a block are in both sums. They are few, and are taken to be won at the overall rate.
    left = wins.sum() - by_block[0] - by_block[1] + auroc * counts[0] * counts[1]
    return np.append(auroc, ratio(left, (len(positives) - counts[0]) * (len(negatives) - counts[1])))


def _count_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2
