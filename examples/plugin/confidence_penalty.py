"""A fairness method of your own: reward the entropy of the predictions (Pereyra et al., 2017)."""

from typing import ClassVar

from torch import Tensor

from trainables.regularizers import Batch, Penalty, Regularizer
from trainables.validation import Section


class ConfidencePenalty(Regularizer):
    class Settings(Section):
        weight: float = 0.1

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 0.01, "high": 1, "log": True}}

    def needs(self) -> set[str]:
        return {"logits"}

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        negative_entropy = (logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
        return Penalty("negative_entropy", negative_entropy, self.settings.weight)
