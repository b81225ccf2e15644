"""Scores from pixel counts that are summed over a whole split."""

import numpy as np
import torch
from torch import Tensor

from trainables.inputs import VOID
from trainables.metrics.averaging import defined_mean, ratio
from trainables.results import Metrics


def confusion(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Pixel counts with a row for each true class and a column for each predicted one."""
    valid = labels != VOID
    return torch.bincount(labels[valid].long() * classes + predicted[valid], minlength=classes**2).view(
        classes, classes
    )


def class_scores(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """IoU and accuracy. A class that is absent but predicted has IoU 0 and no accuracy."""
    hits, present, claimed = counts.diagonal(), counts.sum(1), counts.sum(0)
    return ratio(hits, present + claimed - hits), ratio(hits, present)


def segmentation_metrics(counts: np.ndarray) -> Metrics:
    iou, accuracy = class_scores(counts)
    return {"miou": defined_mean(iou), "macc": defined_mean(accuracy), "aacc": float(counts.trace() / counts.sum())}
