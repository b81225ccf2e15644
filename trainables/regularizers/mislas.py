"""The second stage of MiSLAS. Zhong et al., "Improving Calibration for Long-Tailed Recognition", CVPR 2021."""

import math
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainables.config import Share
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.retrain_head import balanced_batches, descend
from trainables.validation import Section

HEAD_RATE_SHARE = 0.2
BATCHES_FOR_STATISTICS = 50


def smoothed_loss(logits: Tensor, labels: Tensor, counts: Tensor, head: float, tail: float) -> Tensor:
    """Label smoothing that goes from `tail` for the rarest class to `head` for the commonest, on a sine."""
    place = (counts - counts.min()) / (counts.max() - counts.min()).clamp(min=1)
    smoothing = (tail + (head - tail) * torch.sin(place * math.pi / 2))[labels]
    plain = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - smoothing) * plain - smoothing * logits.log_softmax(1).mean(1)).mean()


class Mislas(Correction):
    """After training, tunes the head and a factor for each logit on balanced batches, with smoothing by class size."""

    title = "MiSLAS"

    class Settings(Section):
        epochs: PositiveInt = 10
        lr: PositiveFloat = 0.1
        head_smoothing: Share = 0.4
        tail_smoothing: Share = 0.1

    settings: Settings
    search_space: ClassVar = {
        "lr": {"low": 0.01, "high": 0.3, "log": True},
        "head_smoothing": {"low": 0.1, "high": 0.5},
    }

    def needs(self) -> set[str]:
        return {"linear_head", "row_labels"}

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        assert context.labels is not None and context.class_counts is not None
        settings, counts = self.settings, context.class_counts
        batches = balanced_batches(context.labels, settings.epochs, context.seed)
        trained.update_statistics(batches[:BATCHES_FOR_STATISTICS])
        train = trained.features("train")
        weight, bias, factors = map(nn.Parameter, (head.weight, head.bias, torch.ones_like(head.bias)))
        groups: list[dict[str, Any]] = [
            {"params": [factors]},
            {"params": [weight, bias], "lr": HEAD_RATE_SHARE * settings.lr},
        ]

        def loss(rows: Tensor) -> Tensor:
            logits = factors * F.linear(train.values[rows], weight, bias)
            return smoothed_loss(logits, train.labels[rows], counts, settings.head_smoothing, settings.tail_smoothing)

        descend(torch.optim.SGD(groups, settings.lr, momentum=0.9, weight_decay=2e-4), batches, loss)
        return Head((factors[:, None] * weight).detach(), (factors * bias).detach())
