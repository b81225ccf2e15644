"""Ganin et al., "Domain-Adversarial Training of Neural Networks", JMLR 2016, with groups for domains."""

from typing import ClassVar

import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from trainables.regularizers.base import Batch, Context, Penalty, Regularizer
from trainables.validation import Section


class Adversary(Regularizer):
    """A small network guesses the group from the features, and the backbone is trained to defeat it."""

    title = "Adversarial debiasing"

    class Settings(Section):
        # What the adversary's gradient is multiplied by as it enters the backbone, reversed.
        weight: NonNegativeFloat = 1.0
        width: PositiveInt = 128

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 0.01, "high": 3, "log": True}}
    needs_plain_rows = True

    def needs(self) -> set[str]:
        return {"features", "trained_features", "train_groups"}

    def prepare(self, context: Context) -> None:
        assert context.feature_width is not None and context.attributes is not None
        width, groups = self.settings.width, int(context.attributes.max()) + 1
        self.guess = nn.Sequential(nn.Linear(context.feature_width, width), nn.ReLU(), nn.Linear(width, groups))

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        assert batch.features is not None and batch.attributes is not None
        # The same values, with the gradient reversed.
        features = batch.features.detach() - self.settings.weight * (batch.features - batch.features.detach())
        total = F.cross_entropy(self.guess(features), batch.attributes, ignore_index=-1, reduction="sum")
        return Penalty("adversary_loss", total / (batch.attributes >= 0).sum().clamp(min=1), 1.0)
