"""Logit adjustment after training. Menon et al., ICLR 2021."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.logit_adjust import log_shares
from trainables.validation import Section


class PosthocAdjust(Correction):
    """After training, subtracts tau times the log of each class's training share from its logit."""

    title = "Post-hoc adjustment"

    class Settings(Section):
        tau: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"tau": {"low": 0.25, "high": 2.0}}

    def needs(self) -> set[str]:
        return {"class_counts", "head_bias"}

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        assert context.class_counts is not None
        # A class that was never trained would otherwise be lifted above all others.
        offsets = log_shares(context.class_counts) * (context.class_counts > 0)
        return Head(head.weight, head.bias - self.settings.tau * offsets)
