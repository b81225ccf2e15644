"""Qiu et al., "Simple and Fast Group Robustness by Automatic Feature Reweighting", ICML 2023."""

import math
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.training.randomness import stream
from trainables.validation import Section


def error_weights(logits: Tensor, labels: Tensor, gamma: float) -> Tensor:
    """They sum to 1, and are large for the images that the model gets wrong and for small classes."""
    true = logits.softmax(1).gather(1, labels[:, None])[:, 0]
    return (-gamma * true - labels.bincount()[labels].log()).softmax(0)


class Afr(Correction):
    """Trains without a part of the training images, then tunes the head on those, weighted by how wrong it is."""

    title = "AFR"

    class Settings(Section):
        share: Annotated[float, Field(gt=0, lt=1)] = 0.2
        gamma: NonNegativeFloat = 10.0
        # The weight of the squared distance from the trained head.
        anchor: NonNegativeFloat = 0.0
        lr: PositiveFloat = 0.01
        steps: NonNegativeInt = 500

    settings: Settings
    search_space: ClassVar = {
        "gamma": {"low": 1, "high": 20, "log": True},
        "steps": {"low": 10, "high": 1000, "log": True},
    }

    def needs(self) -> set[str]:
        return {"linear_head", "row_labels"}

    def in_training(self) -> Section:
        return self.Settings(share=self.settings.share, steps=0)

    def check(self, context: Context) -> None:
        assert context.class_counts is not None
        if context.class_counts.min() < 2:
            raise InputError("it sets a part of each class aside, so each needs 2 training images.")

    def prepare(self, context: Context) -> Tensor:
        assert context.labels is not None
        order = torch.randperm(len(context.labels), generator=stream(context.seed, "set aside"))
        self.aside = torch.zeros(len(order), dtype=torch.bool)
        for rows in order[context.labels[order].argsort(stable=True)].split(context.labels.bincount().tolist()):
            self.aside[rows[: min(len(rows) - 1, math.ceil(self.settings.share * len(rows)))]] = True
        return ~self.aside

    @torch.enable_grad()
    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        if not self.settings.steps:
            return head
        train = trained.features("train")
        values, labels = train.values[self.aside], train.labels[self.aside]
        weights = error_weights(F.linear(values, *head), labels, self.settings.gamma)
        tuned = [nn.Parameter(each.clone()) for each in head]
        optimizer = torch.optim.SGD(tuned, self.settings.lr)
        for _ in range(self.settings.steps):
            distance = sum((new - old).square().sum() for new, old in zip(tuned, head, strict=True))
            loss = weights @ F.cross_entropy(F.linear(values, *tuned), labels, reduction="none")
            optimizer.zero_grad()
            (loss + self.settings.anchor * distance).backward()
            nn.utils.clip_grad_norm_(tuned, 1.0)
            optimizer.step()
        return Head(*(each.detach() for each in tuned))
