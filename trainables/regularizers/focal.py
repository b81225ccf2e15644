"""Lin et al., "Focal Loss for Dense Object Detection", ICCV 2017."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Regularizer
from trainables.validation import Section


class Focal(Regularizer):
    """Scales each loss by (1 - p) to the power gamma, where p is the probability of the true label."""

    title = "Focal loss"

    class Settings(Section):
        gamma: NonNegativeFloat = 2.0

    settings: Settings
    search_space: ClassVar = {"gamma": {"low": 0.5, "high": 5, "log": True}}

    def needs(self) -> set[str]:
        return {"likelihood_loss"}

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        # The floor keeps the gradient finite at p = 1 for a gamma below 1.
        return (-(-losses).expm1()).clamp(min=1e-12) ** self.settings.gamma
