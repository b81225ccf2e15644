"""Teo, Abdollahzadeh and Cheung, "Fair Generative Models via Transfer Learning", AAAI 2023."""

from typing import ClassVar

from torch import Tensor

from trainables.config import Share
from trainables.regularizers.base import Context, Regularizer
from trainables.regularizers.reference_only import ReferenceOnly
from trainables.validation import Section


class FairTl(Regularizer):
    """Trains on both sets as the baseline does, and then goes on with the reference alone."""

    title = "fairTL"

    class Settings(Section):
        # The share of the epochs that come first. At least the last one is on the reference.
        start: Share = 0.75

    settings: Settings
    search_space: ClassVar = {"start": {"low": 0.5, "high": 0.9, "step": 0.1}}

    def needs(self) -> set[str]:
        return {"reference", "source_labels"}

    def prepare(self, context: Context) -> None:
        self.first_epoch = min(round(self.settings.start * context.epochs), context.epochs - 1)
        self.reference = ReferenceOnly().prepare(context)

    def sampling(self, epoch: int) -> Tensor | None:
        return self.reference if epoch >= self.first_epoch else None
