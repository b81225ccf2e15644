"""Scores from pixel counts that are summed over a whole split."""

import numpy as np
import torch
from torch import Tensor

from trainables.conventions import VOID
from trainables.metrics.estimate import Blocks, Estimate, ratio


def pixel_counts(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Three rows with a count for each class: its pixels that were hit, that are present, and that were claimed."""
    predicted, labels = predicted[labels != VOID], labels[labels != VOID].long()
    return torch.stack(
        [pixels.bincount(minlength=classes) for pixels in (labels[predicted == labels], labels, predicted)]
    )


def segmentation_estimates(counts: np.ndarray, classes: list[str], blocks: Blocks) -> dict[str, Estimate]:
    """From each image's `pixel_counts`. A class that is absent but predicted has IoU 0 and no accuracy."""
    hits, present, claimed = np.moveaxis(blocks.sums(counts), 1, 0)
    images = blocks.sums(counts[:, 1] > 0)
    iou, accuracy = (Estimate(ratio(hits, of), images, names=classes) for of in (present + claimed - hits, present))
    return {
        "miou": iou.mean(),
        "macc": accuracy.mean(),
        "aacc": Estimate(ratio(hits.sum(1), present.sum(1))),
        "class_iou": iou,
        "class_accuracy": accuracy,
    }
