"""Scores of probabilities: the ROC curve's, calibration error and the Brier score."""

import math
from dataclasses import replace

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


def single_label_estimates(
    probabilities: np.ndarray, labels: np.ndarray, classes: list[str], blocks: Blocks
) -> dict[str, Estimate]:
    """AUROC is the mean over classes, each against the rest. Calibration is that of the predicted class."""
    sizes, counts = blocks.sizes(), blocks.totals(labels, len(classes))
    # An AUROC is no surer than the images outside the commonest class make it.
    others = sizes - counts[:, counts[0].argmax()]
    # Two classes have the same AUROC, which rests on the rarer one's images.
    scored = [int(counts[0].argmin())] if len(classes) == 2 else np.flatnonzero(counts[0]).tolist()
    by_class = np.full(counts.shape, np.nan)
    for label in scored:
        by_class[:, label] = auroc(ranking_scores(probabilities, label), labels == label, blocks)
    squares = np.einsum("ij,ij->i", probabilities, probabilities).astype(float)
    errors = squares - 2 * probabilities[np.arange(len(labels)), labels] + 1
    gaps = _calibration_gaps(probabilities.max(1), probabilities.argmax(1) == labels, blocks)
    return {
        "auroc": replace(Estimate(by_class, counts, ranks=True, names=classes).mean(), sizes=others),
        "calibration_error": Estimate(gaps[:, None], reduce=calibration_error),
        # Two classes have the same error twice, and by convention it counts once.
        "brier": Estimate(ratio(blocks.sums(errors), sizes * (2 if len(classes) == 2 else 1)), sizes),
    }


def multi_label_estimates(
    probabilities: np.ndarray, positive: np.ndarray, counted: np.ndarray, classes: list[str], blocks: Blocks
) -> dict[str, Estimate]:
    """Each is a mean over classes."""
    columns = [
        (probabilities[kept, label], positive[kept, label], blocks.take(kept)) for label, kept in enumerate(counted.T)
    ]
    errors = ratio(blocks.sums(np.square(probabilities - positive) * counted), blocks.sums(counted))
    gaps = np.stack([_calibration_gaps(*column) for column in columns], 1)
    by_class = np.stack([auroc(*column) for column in columns], 1)
    return {
        "auroc": Estimate(by_class, blocks.sums(positive & counted), ranks=True, names=classes).mean(),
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


def ranking_scores(probabilities: np.ndarray, label: int) -> np.ndarray:
    """In the order of that class's probabilities. Those near 1 round to ties, which the other classes' break."""
    scores = probabilities[:, label].copy()
    if (sure := scores > NEARLY_CERTAIN).any():
        with np.errstate(divide="ignore"):
            scores[sure] = -np.log(np.delete(probabilities[sure], label, 1).sum(1))
    return scores


def sensitivity_at(specificity: float, scores: np.ndarray, positive: np.ndarray, blocks: Blocks) -> Estimate:
    """The highest sensitivity on the ROC curve whose specificity is at least this."""
    negatives = np.sort(scores[~positive])
    if not len(negatives) or not positive.any():
        return Estimate(np.full(1 + blocks.count, np.nan))

    def above_threshold(wanted: float) -> np.ndarray:
        below = math.ceil(round(wanted * len(negatives), 9))
        return scores > negatives[below - 1] if below else np.ones(len(scores), bool)

    sizes = blocks.totals(positive.astype(np.int64), 2)
    false, true = ratio(blocks.totals(positive.astype(np.int64), 2, above_threshold(specificity)), sizes).T
    # The threshold moves with the negatives, which the jackknife cannot follow. The curve's slope says how far the
    # sensitivity then moves. It is measured over two standard errors of the specificity on each side.
    reach = 2 * math.sqrt(specificity * (1 - specificity) / len(negatives))
    low, high = max(0, specificity - reach), min(1, specificity + reach)
    slope = (above_threshold(low)[positive].mean() - above_threshold(high)[positive].mean()) / (high - low)
    return Estimate(true - slope * (false - false[0]), sizes[:, 1], counts_hits=True)


def auroc(scores: np.ndarray, positive: np.ndarray, blocks: Blocks) -> np.ndarray:
    """The share of pairs in which the positive scores higher. A tie counts half."""
    positives, negatives = scores[positive], scores[~positive]
    if not len(positives) or not len(negatives):
        return np.full(1 + blocks.count, np.nan)
    wins = _count_below(negatives, positives)
    share = wins.sum() / (len(positives) * len(negatives))
    if not blocks.count:
        return np.array([share])
    by_block, counts = [], []
    for rows, pairs_won in ((positive, wins), (~positive, len(positives) - _count_below(positives, negatives))):
        by_block.append(np.bincount(blocks.of_item[rows], pairs_won, blocks.count))
        counts.append(np.bincount(blocks.of_item[rows], minlength=blocks.count))
    # Pairs inside a block are in both sums. They are few, and are taken to be won at the overall rate.
    left = wins.sum() - by_block[0] - by_block[1] + share * counts[0] * counts[1]
    return np.append(share, ratio(left, (len(positives) - counts[0]) * (len(negatives) - counts[1])))


def _count_below(others: np.ndarray, scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2
