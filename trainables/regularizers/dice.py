"""The soft Dice loss. Milletari et al., "V-Net", 3DV 2016, added to cross-entropy as in nnU-Net."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.conventions import VOID
from trainables.regularizers.base import Batch, Penalty, Regularizer
from trainables.validation import Section

SMOOTHING = 1e-5


def by_class(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities and the truth, as (classes, pixels of the batch). Both are 0 where a pixel is void."""
    masks = masks.flatten()
    truth = masks == torch.arange(logits.shape[1], device=masks.device)[:, None]
    return logits.softmax(1).transpose(0, 1).flatten(1) * (masks != VOID), truth.float()


class Dice(Regularizer):
    """Adds one minus the classes' mean soft Dice score over the batch."""

    title = "Dice loss"

    class Settings(Section):
        weight: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 0.1, "high": 10, "log": True}}

    def needs(self) -> set[str]:
        return {"pixel_labels"}

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        probabilities, truth = by_class(logits, batch.targets)
        scores = (2 * (probabilities * truth).sum(1) + SMOOTHING) / (probabilities.sum(1) + truth.sum(1) + SMOOTHING)
        return Penalty("dice_loss", 1 - scores.mean(), self.settings.weight)
