"""Methods that change a trained model's last layer. A study trains once for all their settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from torch import Tensor

from trainables.regularizers.base import Context, Regularizer
from trainables.validation import Section


class Head(NamedTuple):
    """The last layer's parameters, on the CPU. The first axis of each runs over the classes."""

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Features:
    """What the last layer receives for a split's images, with their labels and groups, on the CPU."""

    values: Tensor
    labels: Tensor
    groups: Tensor | None
    # As in `Context`.
    attributes: Tensor | None = None


class Trained(Protocol):
    """The trained model in evaluation mode, with the corrections before this one applied."""

    def blank_logits(self) -> Tensor: ...

    def features(self, part: str) -> Features:
        """Of `train`, or of `fit`: held-out images that score no trial."""

    def update_statistics(self, row_batches: Sequence[Tensor]) -> None:
        """Pass these training rows through the model, so that BatchNorm's statistics follow them."""


class Correction(Regularizer):
    """Only `correct` is called, unless `in_training` says otherwise."""

    # Whether it fits a new head, whatever the old one was.
    refits: ClassVar[bool] = False

    def needs(self) -> set[str]:
        return {"head_bias"}

    def in_training(self) -> Section | None:
        """For one that needs the model trained in its own way: settings that do so, and then correct nothing."""
        return None

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        raise NotImplementedError

    def conflict(self, before: Sequence[Regularizer], after: Sequence[Regularizer]) -> str | None:
        if "linear_head" in self.needs() and any("cosine_head" in other.needs() for other in (*before, *after)):
            return "it changes a linear head, and another method here replaces that with a cosine head"
        if self.refits and any(isinstance(other, Correction) for other in before):
            return "it fits a new head, which would undo the correction listed before it. List it first"
        return None
