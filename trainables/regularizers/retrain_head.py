"""Classifier retraining (cRT). Kang et al., ICLR 2020."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainables.data.sampling import shuffled_batches
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.resample import inverse_frequencies
from trainables.validation import Section

BATCH_SIZE = 128


class RetrainHead(Correction):
    """After training, fits a new head to the frozen features, on class-balanced batches."""

    title = "Classifier retraining"

    class Settings(Section):
        epochs: PositiveInt = 10
        lr: PositiveFloat = 0.05

    settings: Settings
    search_space: ClassVar = {"lr": {"low": 1e-3, "high": 0.3, "log": True}}
    refits = True

    def needs(self) -> set[str]:
        return {"linear_head"}

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        train = trained.features("train")
        layer = nn.Linear(head.weight.shape[1], head.weight.shape[0])
        optimizer = torch.optim.SGD(layer.parameters(), self.settings.lr, momentum=0.9, weight_decay=5e-4)
        batches = balanced_batches(train.labels, self.settings.epochs, context.seed)
        descend(optimizer, batches, lambda rows: F.cross_entropy(layer(train.values[rows]), train.labels[rows]))
        return Head(layer.weight.detach(), layer.bias.detach())


def balanced_batches(labels: Tensor, epochs: int, seed: int) -> list[Tensor]:
    steps = epochs * max(1, len(labels) // BATCH_SIZE)
    return shuffled_batches(len(labels), BATCH_SIZE, steps, seed, 0, inverse_frequencies(labels))


@torch.enable_grad()
def descend(optimizer: torch.optim.Optimizer, batches: list[Tensor], loss: Callable[[Tensor], Tensor]) -> None:
    """A step for each batch of rows, with rates that fall on a cosine."""
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        loss(rows).backward()
        optimizer.step()
        schedule.step()
