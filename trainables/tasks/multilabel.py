"""Any number of classes for each image."""

from collections.abc import Iterable, Set
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.dataset import SplitData
from trainables.data.multilabel.dataset import READERS, Tagged, load_multilabel
from trainables.data.multilabel.source import MultilabelDataSettings
from trainables.metrics import BLANK_METRIC, GROUP_BREAKDOWNS, Breakdown, Metric
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.groups import each_group
from trainables.metrics.multilabel import average_precisions, threshold_estimates
from trainables.metrics.predictions import Predictions
from trainables.metrics.probabilities import PROBABILITY_METRICS, multi_label_estimates
from trainables.pictures import Picture, spread
from trainables.regularizers import Context
from trainables.tasks.base import Environment, Scores, finite
from trainables.tasks.labelling import LabellingCard, LabellingTask
from trainables.tasks.labelling_settings import LabellingConfig
from trainables.tasks.predictor import Decoded, ImageLike, Predictor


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

    def predicted(self, images: list[Decoded]) -> dict[str, Any]:
        probabilities = finite(self.outputs_of(images, self.model)).double().sigmoid().numpy()
        return {"predicted": [list(compress(self.classes, row)) for row in probabilities >= 0.5]} | {
            f"p.{name}": column for name, column in zip(self.classes, probabilities.T, strict=True)
        }


class Multilabel(LabellingTask):
    Config = MultilabelConfig
    offers: ClassVar = {
        "logits",
        "likelihood_loss",
        "summed_loss",
        "head_bias",
        "tags",
        "mixing",
        "features",
        "teacher",
        "model_copy",
        "trained_features",
        "train_groups",
    }
    formats = READERS
    metrics: ClassVar = {
        "map": Metric.rate("mAP"),
        **{
            f"{mean}_{score.lower()}": Metric.rate(f"{mean} {score}")
            for score in ("precision", "recall", "F1")
            for mean in ("macro", "micro")
        },
        **PROBABILITY_METRICS,
        **BLANK_METRIC,
    }
    breakdowns: ClassVar = {
        "class_ap": Breakdown("AP", shows_harm=True),
        "group_map": Breakdown("mAP", by_group=True, shows_harm=True),
        **GROUP_BREAKDOWNS,
    }
    table_metrics: ClassVar = ("macro_f1", "micro_f1", "auroc")
    landmarks: ClassVar = {"VOC*/Annotations/": "voc", "Annotations/*.xml": "voc"}
    load_data = staticmethod(load_multilabel)

    config: MultilabelConfig
    data: SplitData[Tagged]

    def __init__(self, config: MultilabelConfig, data: SplitData[Tagged], environment: Environment) -> None:
        super().__init__(config, data, environment)
        train = data.splits["train"]
        # -1 is unknown.
        self.targets = torch.from_numpy(train.positive.astype(np.float32) - train.unknown)

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "map"

    @staticmethod
    def predictor(card: LabellingCard, device: str) -> Tagger:
        return Tagger(LabellingTask.network_from(card), card, device)

    def context(self) -> Context:
        return self.context_with(tags=self.targets == 1)

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothing = self.config.train.label_smoothing
        smoothed = targets.clamp(min=0) * (1 - smoothing) + smoothing / 2
        return F.binary_cross_entropy_with_logits(logits, smoothed, reduction="none") * (targets >= 0)

    def reduce(self, losses: Tensor) -> Tensor:
        """Summed over classes, as in the code base behind the published values of alpha."""
        return losses.sum(1).mean()

    def evaluate(self, split: str) -> Scores:
        # In 32 bits, confident answers would tie at 1.
        probabilities, truth = self.logits(split).double().sigmoid().numpy(), self.data.splits[split]
        predictions = self.predictions(split, {}, label=truth.positive, counted=truth.counted, p=probabilities)
        return self.scores_from(predictions, blank_top_probability=self.blank_logits().sigmoid().max().item())

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        # A table from elsewhere may have decisions of its own, and may lack probabilities.
        given, positive, counted = predictions.by_class, predictions.by_class["label"], predictions.by_class["counted"]
        predicted = given["predicted"] if "predicted" in given else given["p"] >= 0.5
        found = threshold_estimates(predicted, positive, counted, predictions.classes, blocks)
        if "p" in given:
            by_class = average_precisions(given["p"], positive, counted, blocks)
            sizes = blocks.sums(positive & counted)
            found["class_ap"] = Estimate(by_class, sizes, ranks=True, names=predictions.classes)
            found["map"] = replace(found["class_ap"], biased=True).mean()
            if names & PROBABILITY_METRICS.keys():
                found |= multi_label_estimates(given["p"], positive, counted, predictions.classes, blocks)

        def within(rows: np.ndarray) -> dict[str, Estimate]:
            inside = cls.estimates(
                replace(predictions.take(rows), about={}), blocks.take(rows), PROBABILITY_METRICS.keys()
            )
            rates = {
                "true_positive_rate": inside["macro_recall"],
                "false_positive_rate": inside["macro_false_positive_rate"],
            }
            return {name: inside[name] for name in ("map", *PROBABILITY_METRICS) if name in inside} | rates

        if names & {"group_map", *GROUP_BREAKDOWNS} and (divisions := list(predictions.groupings().values())):
            found |= each_group(within, divisions, blocks)
        return found

    def undefined_metrics(self, split: str) -> set[str]:
        truth = self.data.splits[split]
        has_both = (truth.positive & truth.counted).any(0) & (~truth.positive & truth.counted).any(0)
        return set() if has_both.any() else {"auroc"}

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
