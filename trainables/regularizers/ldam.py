"""Cao et al., "Learning Imbalanced Datasets with Label-Distribution-Aware Margin Loss", NeurIPS 2019."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.validation import Section


class Ldam(Regularizer):
    """Gives the model a cosine classifier, and asks rarer classes to win by a wider margin."""

    title = "LDAM"

    class Settings(Section):
        # That of the rarest class, in cosines.
        margin: NonNegativeFloat = 0.5

    settings: Settings
    search_space: ClassVar = {"margin": {"low": 0.1, "high": 1.0}}
    margins: Tensor

    def needs(self) -> set[str]:
        return {"class_counts", "cosine_head"}

    def prepare(self, context: Context) -> None:
        assert context.class_counts is not None
        self.scale = context.cosine_scale
        self.register_buffer(
            "margins", self.settings.margin * (context.class_counts.min() / context.class_counts) ** 0.25
        )

    def adjust(self, logits: Tensor, batch: Batch) -> Tensor:
        true = torch.arange(logits.shape[1], device=logits.device) == batch.targets[:, None]
        return logits - self.scale * self.margins * true
