"""Ridnik et al., "Asymmetric Loss for Multi-Label Classification", ICCV 2021."""

from typing import Annotated, ClassVar

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Regularizer
from trainables.validation import Section


class Asymmetric(Regularizer):
    """Discounts easy negatives more than easy positives, and ignores the easiest negatives."""

    title = "Asymmetric loss"

    class Settings(Section):
        gamma_positive: NonNegativeFloat = 0.0
        gamma_negative: NonNegativeFloat = 4.0
        margin: Annotated[float, Field(ge=0, lt=1)] = 0.05

    settings: Settings
    search_space: ClassVar = {"gamma_negative": {"low": 1.0, "high": 6.0}, "margin": {"low": 0.0, "high": 0.2}}

    def needs(self) -> set[str]:
        return {"tags", "likelihood_loss"}

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        settings, probability = self.settings, logits.sigmoid()
        shifted = (probability - settings.margin).clamp(min=0)
        # No gradient passes through the powers, as in the authors' code.
        positive = -((1 - probability.detach()) ** settings.gamma_positive) * F.logsigmoid(logits)
        negative = -(shifted.detach() ** settings.gamma_negative) * (1 - shifted).clamp(min=1e-8).log()
        return positive * (batch.targets == 1) + negative * (batch.targets == 0)
