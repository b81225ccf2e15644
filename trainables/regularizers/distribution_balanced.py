"""Wu et al., "Distribution-Balanced Loss for Multi-Label Classification in Long-Tailed Datasets", ECCV 2020."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from trainables.config import Share
from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.validation import Section


class DistributionBalanced(Regularizer):
    """Draws classes equally often, weighs away what that does to classes that occur together, and spares negatives."""

    title = "Distribution-balanced loss"

    class Settings(Section):
        negative_scale: PositiveFloat = 5.0
        # Where a class's weight rises, and how far the logits shift towards the classes' shares.
        mu: Share = 0.3
        kappa: NonNegativeFloat = 0.05

    settings: Settings
    search_space: ClassVar = {"negative_scale": {"low": 1.0, "high": 5.0}, "mu": {"low": 0.1, "high": 0.4}}
    rarities: Tensor
    chances: Tensor
    offsets: Tensor

    def needs(self) -> set[str]:
        return {"tags", "likelihood_loss"}

    def prepare(self, context: Context) -> Tensor:
        assert context.tags is not None
        counts, bare = context.tags.sum(0).clamp(min=1), ~context.tags.any(1)
        self.register_buffer("rarities", 1 / counts, persistent=False)
        # The images without a label are drawn as one more class.
        chances = context.tags.float() @ self.rarities + bare / bare.sum().clamp(min=1)
        self.register_buffer("chances", chances, persistent=False)
        odds = torch.logit(counts / len(context.tags), eps=1e-6)
        self.register_buffer("offsets", self.settings.kappa / self.settings.negative_scale * odds, persistent=False)
        return chances

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        scale, shifted, positive = self.settings.negative_scale, logits + self.offsets, batch.targets == 1
        weights = 0.1 + torch.sigmoid(10 * (self.rarities / self.chances[batch.rows, None] - self.settings.mu))
        losses = F.softplus(torch.where(positive, -shifted, scale * shifted))
        weights = torch.where(positive, weights, weights / scale) * (batch.targets >= 0)
        return 2 * (-losses).expm1().square() * weights * losses
