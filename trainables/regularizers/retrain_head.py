"""Classifier retraining (cRT). Kang et al., ICLR 2020."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from trainables.data.sampling import shuffled_batches
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.resample import inverse_frequencies
from trainables.validation import Section

BATCH_SIZE = 128


class RetrainHead(Correction):
    """After training, fits a new head to the frozen features, on class-balanced batches."""

    class Settings(Section):
        epochs: PositiveInt = 10
        lr: PositiveFloat = 0.05

    settings: Settings
    search_space: ClassVar = {"lr": {"low": 1e-3, "high": 0.3, "log": True}}
    refits = True

    def needs(self) -> set[str]:
        return {"linear_head"}

    @torch.enable_grad()
    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        train = trained.features("train")
        count = len(train.labels)
        steps = self.settings.epochs * max(1, count // BATCH_SIZE)
        layer = nn.Linear(head.weight.shape[1], head.weight.shape[0])
        optimizer = torch.optim.SGD(layer.parameters(), self.settings.lr, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for rows in shuffled_batches(count, BATCH_SIZE, steps, context.seed, 0, inverse_frequencies(train.labels)):
            optimizer.zero_grad()
            F.cross_entropy(layer(train.values[rows]), train.labels[rows]).backward()
            optimizer.step()
            schedule.step()
        return Head(layer.weight.detach(), layer.bias.detach())
