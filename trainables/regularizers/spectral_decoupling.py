"""Pezeshki et al., "Gradient Starvation: A Learning Proclivity in Neural Networks", NeurIPS 2021."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Batch, Penalty, Regularizer
from trainables.validation import Section


class SpectralDecoupling(Regularizer):
    """Penalises the squared logits of real images. It is a control for zero input, which also shrinks logits."""

    title = "Spectral decoupling"

    class Settings(Section):
        weight: NonNegativeFloat = 0.1

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 1e-5, "high": 0.1, "log": True}}

    def needs(self) -> set[str]:
        return {"logits"}

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        return Penalty("squared_logits", logits.square().mean(), self.settings.weight)
