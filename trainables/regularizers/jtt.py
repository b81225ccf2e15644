"""Liu et al., "Just Train Twice", ICML 2021."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from trainables.errors import InputError
from trainables.regularizers.base import Context, Regularizer
from trainables.validation import Section


class Jtt(Regularizer):
    """Trains briefly, then afresh with the images that the first model got wrong drawn more often."""

    title = "JTT"

    class Settings(Section):
        first_epochs: PositiveInt = 1
        upweight: Annotated[float, Field(ge=1)] = 20.0

    settings: Settings
    search_space: ClassVar = {"upweight": {"low": 2, "high": 100, "log": True}}

    def needs(self) -> set[str]:
        return {"row_labels"}

    def check(self, context: Context) -> None:
        if self.settings.first_epochs > context.epochs:
            raise InputError(f"first_epochs cannot exceed train.epochs. Use {context.epochs} or less.")

    def prepare(self, context: Context) -> Tensor | None:
        assert context.early_logits is not None and context.labels is not None
        self.wrong = context.early_logits(self.settings.first_epochs).argmax(1) != context.labels
        return torch.where(self.wrong, self.settings.upweight, 1.0) if self.settings.upweight > 1 else None

    def diagnostics(self) -> dict[str, Any]:
        return {"first_model_error": self.wrong.double().mean().item()}
