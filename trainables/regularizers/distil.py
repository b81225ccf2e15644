"""Distillation (Hinton, Vinyals and Dean, 2015) on probes alone: the teacher sees no training image."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from trainables.config import ModelName
from trainables.errors import InputError
from trainables.regularizers.base import Batch, Context, Penalty, Regularizer
from trainables.regularizers.zero_input import BlankInput, ZeroInput
from trainables.validation import Section


class Distil(Regularizer):
    """Adds blank or noise rows to each batch, on which the model must answer as a teacher does."""

    title = "Distillation on blank inputs"

    class Settings(Section):
        # An export's folder, or a pretrained model's name.
        teacher: ModelName = "resnet18.a1_in1k"
        weight: NonNegativeFloat = 0.1
        input: BlankInput = "random"
        # How many rows of noise. Any other input is one row.
        probes: PositiveInt = 4
        temperature: PositiveFloat = 2.0

    settings: Settings
    search_space: ClassVar = {"weight": {"low": 1e-3, "high": 10, "log": True}, "input": {"choice": ["zero", "random"]}}

    def needs(self) -> set[str]:
        return {"teacher", "features"}

    def check(self, context: Context) -> None:
        assert context.teacher is not None
        try:
            teacher = context.teacher(self.settings.teacher, False)
        except InputError as error:
            cause = str(error).partition(": ")[2]
            raise InputError(
                f"its teacher {self.settings.teacher} is no usable export or pretrained model: {cause}"
            ) from None
        if not teacher.gives_logits and not context.features_train:
            raise InputError(
                "this teacher has other classes, so it teaches features, and the backbone is frozen whole."
            )

    def prepare(self, context: Context) -> None:
        assert context.teacher is not None and context.feature_width is not None
        self.teacher, self.multilabel = context.teacher(self.settings.teacher, True), context.tags is not None
        self.blank = ZeroInput(input=self.settings.input, channel_mean=context.channel_mean, seed=context.seed + 1)
        if not self.teacher.gives_logits:
            self.projection = nn.Linear(context.feature_width, self.teacher.width, bias=False)

    def probe(self, batch: Batch) -> Tensor:
        count = self.settings.probes if self.settings.input == "random" else 1
        probes = torch.cat([self.blank.blank_like(batch.inputs) for _ in range(count)])
        self.answers = self.teacher.answer(probes)
        return probes

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        if self.teacher.gives_logits:
            loss = divergence(probe_logits, self.answers, self.settings.temperature, self.multilabel)
        else:
            loss = 1 - F.cosine_similarity(self.projection(batch.probe_features), self.answers).mean()
        return Penalty("distillation_loss", loss, self.settings.weight)


def divergence(student: Tensor, teacher: Tensor, temperature: float, multilabel: bool) -> Tensor:
    """The KL divergence from the teacher's softened answer, times the temperature squared."""
    # In multi-label each class is a choice between yes and no.
    both = (torch.stack([each, torch.zeros_like(each)], 1) if multilabel else each for each in (student, teacher))
    softened, aim = ((each / temperature).log_softmax(1) for each in both)
    return temperature**2 * F.kl_div(softened, aim, reduction="batchmean", log_target=True)
