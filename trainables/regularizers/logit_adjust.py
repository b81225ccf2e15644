"""The logit-adjusted loss. At tau 1 it is also known as Balanced Softmax.

Menon et al., "Long-tail learning via logit adjustment", ICLR 2021.
"""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.validation import Section


def log_shares(class_counts: Tensor) -> Tensor:
    # A class that labels no training pixel would otherwise get minus infinity.
    counts = class_counts.double().clamp(min=1)
    return (counts / counts.sum()).log().float()


class LogitAdjust(Regularizer):
    """Adds tau times the log of each class's share to the training logits. Predictions use the raw ones."""

    title = "Logit adjustment"

    class Settings(Section):
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"tau": {"low": 0.25, "high": 2.0}}
    offset: Tensor

    def needs(self) -> set[str]:
        return {"logits", "class_counts"}

    def prepare(self, context: Context) -> None:
        assert context.class_counts is not None
        self.register_buffer("offset", self.settings.tau * log_shares(context.class_counts))

    def adjust(self, logits: Tensor, batch: Batch) -> Tensor:
        return logits + self.offset.view(-1, *[1] * (logits.ndim - 2))
