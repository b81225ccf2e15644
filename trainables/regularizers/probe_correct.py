"""The cheapest control for zero-input training: remove the blank input's preferences afterwards."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.validation import Section


class ProbeCorrect(Correction):
    """After training, subtracts tau times the model's logits for the zero input."""

    title = "Probe correction"

    class Settings(Section):
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"tau": {"low": 0.1, "high": 2, "log": True}}

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        return Head(head.weight, head.bias - self.settings.tau * trained.blank_logits().cpu())
