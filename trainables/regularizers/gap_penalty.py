"""A relaxed fairness gap as a loss, as in Chuang and Mroueh, "Fair Mixup", ICLR 2021."""

from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Penalty, Regularizer
from trainables.validation import Section


class GapPenalty(Regularizer):
    """Penalises the gap between the groups' mean probabilities in each batch."""

    title = "Gap penalty"

    class Settings(Section):
        weight: NonNegativeFloat = 1.0
        gap: Literal["equalised_odds", "demographic_parity"] = "equalised_odds"

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 0.01, "high": 5, "log": True}}
    needs_plain_rows = True

    def needs(self) -> set[str]:
        return {"row_labels", "train_groups"}

    def prepare(self, context: Context) -> None:
        assert context.attributes is not None
        self.groups = int(context.attributes.max()) + 1

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        assert batch.attributes is not None
        members = (batch.attributes == torch.arange(self.groups, device=logits.device)[:, None]).float()
        odds = self.settings.gap == "equalised_odds"
        # For odds, each class's probability is averaged over the images of that class alone.
        true = batch.targets[:, None] == torch.arange(logits.shape[1], device=logits.device)
        counted = true.float() if odds else torch.ones_like(logits)
        sizes = members @ counted
        means = members @ (logits.softmax(1) * counted) / sizes.clamp(min=1)
        gaps = means.masked_fill(sizes == 0, 0).amax(0) - means.masked_fill(sizes == 0, 1).amin(0)
        gaps = gaps * ((sizes > 0).sum(0) > 1)
        return Penalty("gap", gaps.sum() if odds else gaps.amax(), self.settings.weight)
