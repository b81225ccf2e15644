"""Training on the reference set alone: fair, but with little data."""

import torch
from torch import Tensor

from trainables.regularizers.base import Context, Regularizer


class ReferenceOnly(Regularizer):
    """Draws only reference images, for as many steps as the other arms take."""

    title = "Reference only"

    def needs(self) -> set[str]:
        return {"reference", "source_labels"}

    def prepare(self, context: Context) -> Tensor:
        assert context.sources is not None
        return context.sources.over_training_rows(torch.zeros(len(context.sources.biased)), 1.0)
