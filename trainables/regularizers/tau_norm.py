"""Kang et al., "Decoupling Representation and Classifier for Long-Tailed Recognition", ICLR 2020."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.validation import Section


class TauNorm(Correction):
    """After training, divides each class's logit by the length of its weight vector to the power tau."""

    title = "τ-normalisation"

    class Settings(Section):
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"tau": {"low": 0.1, "high": 2.0}}

    def needs(self) -> set[str]:
        return {"linear_head"}

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        scales = head.weight.norm(dim=1).clamp(min=1e-12) ** self.settings.tau
        return Head(head.weight / scales[:, None], head.bias / scales)
