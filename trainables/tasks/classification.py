"""One class for each image."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.config import RunConfig
from trainables.data.classification.dataset import load_classification
from trainables.data.classification.source import ClassificationDataSettings, Labelled
from trainables.data.dataset import SplitData
from trainables.environment import Environment
from trainables.metrics import Direction
from trainables.metrics.averaging import by_name
from trainables.metrics.classification import accuracy_metrics, class_accuracies, shot_groups
from trainables.regularizers import Context, Sources
from trainables.tasks.base import Scores
from trainables.tasks.labelling import LabellingTask
from trainables.tasks.predictor import ImageLike, Predictor
from trainables.tasks.shuffled import AugmentedTrainSettings


class ClassificationConfig(RunConfig):
    data: ClassificationDataSettings
    train: AugmentedTrainSettings = AugmentedTrainSettings()


class Classifier(Predictor):
    def probabilities(self, images: Iterable[ImageLike]) -> Tensor:
        """A row for each image, in the order of `classes`."""
        return self.outputs(images, self.model).softmax(1)

    def predict(self, images: Iterable[ImageLike]) -> list[str]:
        return [self.classes[best] for best in self.outputs(images, self.model).argmax(1).tolist()]


class Classification(LabellingTask):
    Config = ClassificationConfig
    offers: ClassVar = {"logits", "class_counts", "reference"}
    metrics: ClassVar = {
        "accuracy": Direction.HIGHER,
        "balanced_accuracy": Direction.HIGHER,
        "worst_class_accuracy": Direction.HIGHER,
        "many_shot_accuracy": Direction.HIGHER,
        "medium_shot_accuracy": Direction.HIGHER,
        "few_shot_accuracy": Direction.HIGHER,
        "blank_top_probability": Direction.LOWER,
    }
    load_data = staticmethod(load_classification)

    def __init__(self, config: ClassificationConfig, data: SplitData[Labelled], environment: Environment) -> None:
        super().__init__(config, data, environment)
        self.targets = torch.from_numpy(data.splits["train"].labels)
        self.class_counts = data.counts("train")

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "balanced_accuracy"

    @staticmethod
    def predictor(card: dict[str, Any], device: str) -> Classifier:
        return Classifier(LabellingTask.network_from(card), card, device)

    def context(self) -> Context:
        reference, train = self.data.reference, self.data.splits["train"].images
        sources = Sources(train, reference, self.preprocessing, trains_on_reference=False) if reference else None
        return self.context_with(class_counts=torch.from_numpy(self.class_counts), sources=sources)

    def offers_here(self) -> set[str]:
        return self.offers - (set() if self.data.reference else {"reference"})

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none")

    def evaluate(self, split: str) -> Scores:
        predicted, labels = self.logits(split).argmax(1).numpy(), self.data.splits[split].labels
        metrics = accuracy_metrics(predicted, labels, self.class_counts)
        metrics["blank_top_probability"] = self.blank_logits().softmax(0).max().item()
        by_class = class_accuracies(predicted, labels, len(self.data.classes))
        return Scores(metrics, {"class_accuracy": by_name(self.data.classes, by_class)})

    def undefined_metrics(self, split: str) -> set[str]:
        present = self.data.counts(split) > 0
        return {name for name, members in shot_groups(self.class_counts).items() if not (members & present).any()}
