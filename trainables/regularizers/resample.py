"""Balanced resampling."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from trainables.regularizers.base import Context, Regularizer
from trainables.validation import Section


def inverse_frequencies(members: Tensor) -> Tensor:
    """For each row, one over the size of its class or group."""
    return 1 / members.bincount().double()[members]


class Resample(Regularizer):
    """Draws images with replacement, so that each class or group is seen equally often at power 1."""

    title = "Resampling"

    class Settings(Section):
        over: Literal["class", "group"] = "class"
        power: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"power": {"low": 0.25, "high": 1.0}}

    def needs(self) -> set[str]:
        return {"row_labels" if self.settings.over == "class" else "train_groups"}

    def prepare(self, context: Context) -> Tensor | None:
        members = context.labels if self.settings.over == "class" else context.groups
        assert members is not None
        return inverse_frequencies(members) ** self.settings.power if self.settings.power else None
