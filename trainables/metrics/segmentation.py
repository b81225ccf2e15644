"""Scores from pixel counts that are summed over a whole split."""

import numpy as np
import torch
from torch import Tensor

from trainables.conventions import VOID
from trainables.metrics.averaging import defined_mean, ratio
from trainables.storage.run_folder import Metrics


def pixel_counts(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Three rows with a count for each class: its pixels that were hit, that are present, and that were claimed."""
    predicted, labels = predicted[labels != VOID], labels[labels != VOID].long()
    return torch.stack(
        [pixels.bincount(minlength=classes) for pixels in (labels[predicted == labels], labels, predicted)]
    )


def class_scores(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """IoU and accuracy. A class that is absent but predicted has IoU 0 and no accuracy."""
    hits, present, claimed = counts
    return ratio(hits, present + claimed - hits), ratio(hits, present)


def segmentation_metrics(counts: np.ndarray) -> Metrics:
    (iou, accuracy), (hits, present, _) = class_scores(counts), counts.sum(1)
    return {
        "miou": defined_mean(iou),
        "macc": defined_mean(accuracy),
        "aacc": float(hits / present) if present else None,
    }
