"""Weighting each class's loss by its rarity. Effective numbers: Cui et al., CVPR 2019. Deferring: Cao et al., 2019."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from trainables.config import Share
from trainables.conventions import VOID
from trainables.errors import InputError
from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.validation import Section


class ClassWeights(Regularizer):
    """Weighs each class by the inverse of its count, or of its effective number."""

    title = "Class weights"

    class Settings(Section):
        kind: Literal["inverse", "effective"] = "inverse"
        power: NonNegativeFloat = 1.0
        beta: Annotated[float, Field(ge=0, lt=1)] = 0.9999
        # The share of training that passes before the weights apply.
        start: Share = 0.0

        def unused_settings(self) -> set[str]:
            return {"beta"} if self.kind == "inverse" else set()

    settings: Settings
    search_space: ClassVar = {"power": {"low": 0.25, "high": 1.0}, "start": {"choice": [0.0, 0.5, 0.8]}}
    weights: Tensor

    def needs(self) -> set[str]:
        return {"class_counts"}

    def check(self, context: Context) -> None:
        assert context.class_counts is not None
        smallest = int(context.class_counts[context.class_counts > 0].min())
        # Effective numbers level off, so with counts of pixels all classes would get the same weight.
        if self.settings.kind == "effective" and self.settings.beta**smallest < 0.1:
            raise InputError(
                f"at this beta even the rarest class counts as full. Use a beta near {1 - 0.1 / smallest:.12g}."
            )

    def prepare(self, context: Context) -> None:
        assert context.class_counts is not None
        counts, beta = context.class_counts.double().clamp(min=1), self.settings.beta
        sizes = counts if self.settings.kind == "inverse" else (1 - beta**counts) / (1 - beta)
        weights = sizes**-self.settings.power
        self.register_buffer("weights", (weights / weights.mean()).float())
        self.first_epoch = self.settings.start * context.epochs

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor | None:
        if batch.epoch < self.first_epoch:
            return None
        # Only a mask has void labels. For whole images, the same number is a class like any other.
        labelled = (batch.targets != VOID) | (batch.targets.ndim == 1)
        weights = self.weights[batch.targets * labelled] * labelled
        # As in PyTorch's weighted loss, the batch's weights average 1, so they leave the step size alone.
        return weights * (labelled.sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny))
