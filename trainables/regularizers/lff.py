"""Nam et al., "Learning from Failure: Training Debiased Classifier from Biased Classifier", NeurIPS 2020."""

from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Penalty, Regularizer
from trainables.validation import Section


class Lff(Regularizer):
    """Trains a second network to lean on what is easy, and weighs each image by how hard that one finds it."""

    title = "LfF"

    class Settings(Section):
        # How strongly the biased network favours the images that it already gets right.
        q: Annotated[float, Field(gt=0, le=1)] = 0.7
        # The share of an image's average loss that is kept each time it is seen.
        memory: Annotated[float, Field(ge=0, lt=1)] = 0.7

    settings: Settings
    search_space: ClassVar = {"q": {"low": 0.05, "high": 0.95}}
    needs_plain_rows = True
    labels: Tensor
    # For the biased network and the main one: each training row's average loss, or -1 before it has one.
    averages: Tensor

    def needs(self) -> set[str]:
        return {"row_labels", "likelihood_loss", "model_copy"}

    def prepare(self, context: Context) -> None:
        assert context.model_copy is not None and context.labels is not None and context.class_counts is not None
        self.biased, self.classes = context.model_copy(), len(context.class_counts)
        self.register_buffer("labels", context.labels, persistent=False)
        self.register_buffer("averages", torch.full((2, len(context.labels)), -1.0))

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        biased = F.cross_entropy(self.biased(batch.inputs).float(), batch.targets, reduction="none")
        self.biased_loss = (self.settings.q * (-self.settings.q * biased.detach()).exp() * biased).mean()
        new, old = torch.stack([biased, losses]).detach(), self.averages[:, batch.rows]
        self.averages[:, batch.rows] = torch.where(old < 0, new, torch.lerp(new, old, self.settings.memory))
        largest = new.new_full((2, self.classes), 1e-8).scatter_reduce(
            1, self.labels.expand(2, -1), self.averages, "amax"
        )
        hardness = self.averages[:, batch.rows] / largest[:, batch.targets]
        return hardness[0] / (hardness.sum(0) + 1e-8)

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        return Penalty("biased_loss", self.biased_loss, 1.0)
