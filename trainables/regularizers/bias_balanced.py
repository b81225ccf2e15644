"""Hong and Yang, "Unbiased Classification through Bias-Contrastive and Bias-Balanced Learning", NeurIPS 2021."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.validation import Section


class BiasBalanced(Regularizer):
    """Logit adjustment within each group. Predictions need no group."""

    title = "Bias-balanced loss"

    class Settings(Section):
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"tau": {"low": 0.5, "high": 2.0}}
    offsets: Tensor

    def needs(self) -> set[str]:
        return {"row_labels", "train_groups"}

    def prepare(self, context: Context) -> None:
        assert context.labels is not None and context.attributes is not None and context.class_counts is not None
        # The last row is for the unknown group, which is numbered -1.
        counts = torch.zeros(int(context.attributes.max()) + 2, len(context.class_counts))
        counts.index_put_((context.attributes, context.labels), torch.tensor(1.0), accumulate=True)
        self.register_buffer("offsets", self.settings.tau * (F.normalize(counts, p=1) + 1e-9).log())

    def adjust(self, logits: Tensor, batch: Batch) -> Tensor:
        return logits + self.offsets[batch.attributes]
