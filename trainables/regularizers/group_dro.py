"""Sagawa et al., "Distributionally Robust Neural Networks for Group Shifts", ICLR 2020."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.regularizers.resample import Resample, inverse_frequencies
from trainables.validation import Section


class GroupDro(Regularizer):
    """Minimises a mixture of the groups' losses that keeps shifting towards the worst."""

    title = "Group DRO"

    class Settings(Section):
        step_size: NonNegativeFloat = 0.01
        # Draw the groups equally often, as the authors do.
        balance: bool = True

    settings: Settings
    search_space: ClassVar = {"step_size": {"low": 1e-3, "high": 1, "log": True}}
    needs_plain_rows = True
    groups: Tensor
    log_mixture: Tensor

    def needs(self) -> set[str]:
        return {"train_groups", "row_labels"}

    def conflict(self, before: Sequence[Regularizer], after: Sequence[Regularizer]) -> str | None:
        if self.settings.balance and any(isinstance(other, Resample) for other in (*before, *after)):
            return "it balances the groups, and resampling on top would invert the imbalance. Set its balance to false"
        return None

    def prepare(self, context: Context) -> Tensor | None:
        assert context.groups is not None
        # Numbered afresh, so that a group with no training image takes no share.
        present, groups = context.groups.unique(return_inverse=True)
        self.register_buffer("groups", groups, persistent=False)
        self.register_buffer("log_mixture", torch.zeros(len(present)))
        return inverse_frequencies(groups) if self.settings.balance else None

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        groups = self.groups[batch.rows]
        members = groups == torch.arange(len(self.log_mixture), device=groups.device)[:, None]
        sizes = members.sum(1).clamp(min=1)
        group_losses = (members * losses.detach()).sum(1) / sizes
        self.log_mixture = (self.log_mixture + self.settings.step_size * group_losses).log_softmax(0)
        return (self.log_mixture.exp() / sizes)[groups] * len(groups)
