"""Berman, Triki and Blaschko, "The Lovász-Softmax Loss", CVPR 2018."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Penalty, Regularizer
from trainables.regularizers.dice import by_class
from trainables.validation import Section


class Lovasz(Regularizer):
    """Adds a convex stand-in for one minus the mean IoU of the classes in the batch."""

    title = "Lovász loss"

    class Settings(Section):
        weight: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 0.1, "high": 10, "log": True}}

    def needs(self) -> set[str]:
        return {"pixel_labels"}

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        probabilities, truth = by_class(logits, batch.targets)
        # Void pixels have no error, so they come last and add nothing.
        errors, order = (truth - probabilities).abs().sort(dim=1, descending=True, stable=True)
        hits, sizes = truth.gather(1, order).cumsum(1), truth.sum(1, keepdim=True)
        seen = torch.arange(1, truth.shape[1] + 1, device=truth.device)
        jaccard_losses = 1 - (sizes - hits) / (sizes + seen - hits)
        losses = (errors * jaccard_losses.diff(prepend=torch.zeros_like(sizes))).sum(1)
        present = sizes[:, 0] > 0
        return Penalty("lovasz_loss", (losses * present).sum() / present.sum().clamp(min=1), self.settings.weight)
