"""Any number of classes for each image."""

from collections.abc import Iterable
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.dataset import SplitData
from trainables.data.multilabel.dataset import READERS, Tagged, load_multilabel
from trainables.data.multilabel.source import MultilabelDataSettings
from trainables.metrics import BLANK_METRIC, Breakdown, Metric
from trainables.metrics.averaging import by_name, defined_mean
from trainables.metrics.bootstrap import Items
from trainables.metrics.multilabel import average_precisions, threshold_metrics
from trainables.pictures import Picture, spread
from trainables.regularizers import Context
from trainables.storage.run_folder import Metrics
from trainables.tasks.base import Environment, Scores
from trainables.tasks.labelling import LabellingCard, LabellingConfig, LabellingTask
from trainables.tasks.predictor import ImageLike, Predictor


class MultilabelConfig(LabellingConfig):
    data: MultilabelDataSettings


class Tagger(Predictor):
    def probabilities(self, images: Iterable[ImageLike]) -> Tensor:
        """A row for each image, in the order of `classes`."""
        return self.outputs(images, self.model).sigmoid()

    def predict(self, images: Iterable[ImageLike]) -> list[list[str]]:
        """For each image, the classes with a probability of 0.5 or more."""
        return [list(compress(self.classes, row)) for row in (self.outputs(images, self.model) >= 0).tolist()]

    def class_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        """A column of probabilities for each class."""
        return dict(zip(self.classes, self.probabilities(inputs).T.tolist(), strict=True))


class Multilabel(LabellingTask):
    Config = MultilabelConfig
    offers: ClassVar = {"logits", "likelihood_loss", "summed_loss", "head_bias"}
    formats = READERS
    metrics: ClassVar = {
        "map": Metric.rate("mAP"),
        **{
            f"{mean}_{score.lower()}": Metric.rate(f"{mean} {score}")
            for score in ("precision", "recall", "F1")
            for mean in ("macro", "micro")
        },
        **BLANK_METRIC,
    }
    breakdowns: ClassVar = {"class_ap": Breakdown("AP")}
    landmarks: ClassVar = {"VOC*/Annotations/": "voc", "JPEGImages/": "voc"}
    load_data = staticmethod(load_multilabel)

    config: MultilabelConfig
    data: SplitData[Tagged]

    def __init__(self, config: MultilabelConfig, data: SplitData[Tagged], environment: Environment) -> None:
        super().__init__(config, data, environment)
        self.targets = torch.from_numpy(data.splits["train"].positive).float()

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "map"

    @staticmethod
    def predictor(card: LabellingCard, device: str) -> Tagger:
        return Tagger(LabellingTask.network_from(card), card, device)

    def context(self) -> Context:
        return self.context_with()

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def reduce(self, losses: Tensor) -> Tensor:
        """Summed over classes, as in the code base behind the published values of alpha."""
        return losses.sum(1).mean()

    def evaluate(self, split: str) -> Scores:
        logits, truth = self.logits(split).numpy(), self.data.splits[split]

        def score(rows: np.ndarray) -> Metrics:
            drawn = logits[rows], truth.positive[rows], ~truth.difficult[rows]
            return {"map": defined_mean(average_precisions(*drawn)), **threshold_metrics(*drawn)}

        by_class = average_precisions(logits, truth.positive, ~truth.difficult)
        metrics = score(np.arange(len(logits))) | {"blank_top_probability": self.blank_logits().sigmoid().max().item()}
        return Scores(metrics, {"class_ap": by_name(self.data.classes, by_class)}, Items(len(logits), score))

    def pictures(self) -> dict[str, Picture]:
        validation, names = self.data.splits["validation"], self.data.classes
        rows = spread(len(validation.images), 6)
        predicted = self.logits("validation", rows) >= 0
        images = [self.preprocessing.decoder(ref) for ref in validation.images.take(rows).refs]
        labels = [
            "\n→ ".join(", ".join(compress(names, marks)) or "nothing" for marks in pair)
            for pair in zip(validation.positive[rows], predicted, strict=True)
        ]
        return {"labels": Picture([images], "Validation images: the true classes, and the predicted ones.", labels)}
