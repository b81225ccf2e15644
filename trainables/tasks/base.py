"""What a task is: data, a model, metrics, and the training step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from trainables.config import RunConfig
from trainables.data.dataset import TaskData
from trainables.errors import NonFiniteError
from trainables.hardware import Hardware
from trainables.metrics import Direction
from trainables.optimization import Updater
from trainables.regularizers import Batch, Context, Stack
from trainables.results import Metrics
from trainables.tasks.predictor import Predictor

# What a task can offer and a regularizer can need, with the words for it in messages.
OFFERS = {
    "logits": "class logits",
    "class_counts": "one class for each image or pixel",
    "decode_head": "a decode head",
}

ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True)
class Scores:
    metrics: Metrics
    details: dict[str, Any] = field(default_factory=dict)


class Task(nn.Module, ABC):
    """One run's model and step. Its whole state dict is checkpointed; `model` alone is exported."""

    Config: ClassVar[type[RunConfig]]
    offers: ClassVar[set[str]]
    metrics: ClassVar[dict[str, Direction]]

    model: nn.Module

    def __init__(self, config: Any, data: Any, hardware: Hardware) -> None:
        super().__init__()
        self.config, self.data, self.hardware = config, data, hardware

    @staticmethod
    @abstractmethod
    def load_data(settings: Any) -> TaskData: ...

    @staticmethod
    @abstractmethod
    def default_metric(data_format: Any) -> str: ...

    @staticmethod
    @abstractmethod
    def predictor(card: dict[str, Any], device: str) -> Predictor:
        """The model that `card` describes, with its weights still to be loaded."""

    @abstractmethod
    def card(self) -> dict[str, Any]:
        """All that `predictor` needs: the architecture, class names and preprocessing."""

    @abstractmethod
    def context(self) -> Context: ...

    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        """The same seed and epoch must give the same batches."""

    @abstractmethod
    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        """Update the model, and return the losses to log."""

    @abstractmethod
    def evaluate(self, split: str) -> Scores:
        """Score in float32, as the exported model predicts."""

    @abstractmethod
    def check(self) -> None:
        """Raise `InputError` now for what would otherwise fail in every trial, such as a corrupt image."""

    def undefined_metrics(self, split: str) -> set[str]:
        """The metrics that have no value on this data, whatever the model does."""
        return set()

    def make_updaters(self, regularizer_parameters: list[nn.Parameter]) -> dict[str, Updater]:
        return {"model": Updater([*self.model.parameters(), *regularizer_parameters], self.config.train, self.hardware)}

    def batch(self, inputs: Tensor, targets: Tensor, rows: Tensor, epoch: float) -> Batch:
        device = self.hardware.device
        return Batch(inputs, targets.to(device, non_blocking=True), rows.to(device, non_blocking=True), epoch)

    def place(self, module: ModuleT) -> ModuleT:
        """Move `module` to the run's device, in the memory layout that convolutions are fastest in."""
        return module.to(self.hardware.device).to(memory_format=torch.channels_last)


def finite(outputs: Tensor) -> Tensor:
    """NaN outputs still have an argmax and a ranking, which would pass for a real score."""
    if not outputs.isfinite().all():
        raise NonFiniteError("The model's outputs are not finite. Lower the learning rate or the method's weight.")
    return outputs
