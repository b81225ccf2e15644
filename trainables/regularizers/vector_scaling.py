"""Kini et al., "Label-Imbalanced and Group-Sensitive Classification under Overparameterization", NeurIPS 2021."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.regularizers.logit_adjust import log_shares
from trainables.validation import Section


class VectorScaling(Regularizer):
    """Logit adjustment that also shrinks the training logits of rarer classes."""

    title = "Vector scaling"

    class Settings(Section):
        gamma: NonNegativeFloat = 0.3
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"gamma": {"low": 0.0, "high": 0.4}, "tau": {"low": 0.5, "high": 1.5}}
    scales: Tensor
    offsets: Tensor

    def needs(self) -> set[str]:
        return {"class_counts"}

    def prepare(self, context: Context) -> None:
        assert context.class_counts is not None
        shares = log_shares(context.class_counts)
        self.register_buffer("scales", (self.settings.gamma * (shares - shares.max())).exp())
        self.register_buffer("offsets", self.settings.tau * shares)

    def adjust(self, logits: Tensor, batch: Batch) -> Tensor:
        shape = (-1, *[1] * (logits.ndim - 2))
        return logits * self.scales.view(shape) + self.offsets.view(shape)
