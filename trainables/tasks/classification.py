"""One class for each image."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.classification.dataset import READERS, ClassificationData, load_classification
from trainables.data.classification.source import ClassificationDataSettings
from trainables.metrics import BLANK_METRIC, Breakdown, Direction, Metric
from trainables.metrics.averaging import by_name, rates
from trainables.metrics.bootstrap import Items
from trainables.metrics.classification import accuracy_metrics, shot_groups
from trainables.metrics.groups import GROUP_METRICS, group_metrics
from trainables.models.heads import head_inputs
from trainables.pictures import Picture, spread
from trainables.regularizers import Context, Sources
from trainables.regularizers.correction import Features
from trainables.storage.run_folder import Metrics
from trainables.tasks.base import Environment, Scores
from trainables.tasks.labelling import LabellingCard, LabellingConfig, LabellingTask
from trainables.tasks.predictor import ImageLike, Predictor

IMAGES_FOR_MISTAKES = 256


class ClassificationConfig(LabellingConfig):
    data: ClassificationDataSettings


class Classifier(Predictor):
    def probabilities(self, images: Iterable[ImageLike]) -> Tensor:
        """A row for each image, in the order of `classes`."""
        return self.outputs(images, self.model).softmax(1)

    def predict(self, images: Iterable[ImageLike]) -> list[str]:
        return [self.classes[best] for best in self.outputs(images, self.model).argmax(1).tolist()]

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        highest, best = self.probabilities(inputs).max(1)
        return {"label": [self.classes[label] for label in best.tolist()], "probability": highest.tolist()}


class Classification(LabellingTask):
    Config = ClassificationConfig
    formats = READERS
    offers: ClassVar = {
        *("logits", "class_counts", "row_labels", "likelihood_loss", "train_groups", "fit_part", "reference"),
        *("head_bias", "linear_head", "cosine_head"),
    }
    metrics: ClassVar = {
        **dict.fromkeys(("accuracy", "balanced_accuracy", "worst_class_accuracy"), Metric.rate()),
        **dict.fromkeys(("many_shot_accuracy", "medium_shot_accuracy", "few_shot_accuracy"), Metric.rate()),
        **dict.fromkeys(("worst_group_accuracy", "mean_group_accuracy"), Metric.rate()),
        **dict.fromkeys(("demographic_parity_gap", "equalised_odds_gap"), Metric.rate(direction=Direction.LOWER)),
        **BLANK_METRIC,
    }
    breakdowns: ClassVar = {"class_accuracy": Breakdown("accuracy"), "group_accuracy": Breakdown("accuracy", True)}
    landmarks: ClassVar = {
        "train-images-idx3-ubyte*": "fashion_mnist",
        "list_attr_celeba.*": "celeba",
        "data_batch_1": "cifar10",
        "cifar-100-python/": "cifar100",
        "meta": "cifar100",
    }
    load_data = staticmethod(load_classification)

    config: ClassificationConfig
    data: ClassificationData

    def __init__(self, config: ClassificationConfig, data: ClassificationData, environment: Environment) -> None:
        super().__init__(config, data, environment)
        self.targets = torch.from_numpy(data.splits["train"].labels)
        self.class_counts = data.counts("train")

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "balanced_accuracy"

    @staticmethod
    def predictor(card: LabellingCard, device: str) -> Classifier:
        return Classifier(LabellingTask.network_from(card), card, device)

    def context(self) -> Context:
        reference, train = self.data.reference, self.data.splits["train"].images
        sources = Sources(train, reference, self.preprocessing, trains_on_reference=False) if reference else None
        fit = self.data.splits.get("fit")
        return self.context_with(
            class_counts=torch.from_numpy(self.class_counts),
            labels=self.targets,
            groups=self._groups("train"),
            fit_labels=torch.from_numpy(fit.labels) if fit else None,
            sources=sources,
        )

    def offers_here(self) -> set[str]:
        present = {
            "reference": self.data.reference,
            "train_groups": self._groups("train"),
            "fit_part": self.data.splits.get("fit"),
        }
        return super().offers_here() - {name for name, found in present.items() if found is None}

    def features(self, part: str) -> Features:
        values = torch.cat([head_inputs(self.model, self.head(), inputs).cpu() for inputs in self.in_order(part)])
        return Features(values, torch.from_numpy(self.data.splits[part].labels), self._groups(part))

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none")

    def evaluate(self, split: str) -> Scores:
        predicted, labels, groups = (
            self.logits(split).argmax(1).numpy(),
            self.data.splits[split].labels,
            self.data.groups,
        )

        def score(rows: np.ndarray) -> Metrics:
            metrics = accuracy_metrics(predicted[rows], labels[rows], self.class_counts) | dict.fromkeys(GROUP_METRICS)
            if groups:
                metrics |= group_metrics(
                    predicted[rows], labels[rows], groups.members[split][rows], groups.attributes[split][rows]
                )
            return metrics

        details = {
            "class_accuracy": by_name(self.data.classes, rates(predicted == labels, labels, len(self.data.classes)))
        }
        if groups:
            by_group = rates(predicted == labels, groups.members[split], len(groups.names))
            details["group_accuracy"] = by_name(groups.names, by_group)
        blank = {"blank_top_probability": self.blank_logits().softmax(0).max().item()}
        return Scores(score(np.arange(len(labels))) | blank, details, Items(len(labels), score))

    def pictures(self) -> dict[str, Picture]:
        validation, names = self.data.splits["validation"], self.data.classes
        shown = spread(len(validation.images), IMAGES_FOR_MISTAKES)
        validation = validation.take(np.array(shown))
        confidence, predicted = self.logits("validation", shown).softmax(1).max(1)
        rows = [
            row for row in confidence.argsort(descending=True).tolist() if predicted[row] != validation.labels[row]
        ][:8]
        images = [self.preprocessing.decoder(ref) for ref in validation.images.take(rows).refs]
        labels = [f"{names[validation.labels[row]]}\n→ {names[predicted[row]]}" for row in rows]
        caption = f"The most confident mistakes on {len(shown)} validation images: the true and the predicted class."
        return {"mistakes": Picture([images], caption, labels)} if rows else {}

    def undefined_metrics(self, split: str) -> set[str]:
        present = self.data.counts(split) > 0
        empty = {name for name, members in shot_groups(self.class_counts).items() if not (members & present).any()}
        return empty.union(() if self.data.groups else GROUP_METRICS)

    def _groups(self, split: str) -> Tensor | None:
        members = self.data.groups.members.get(split) if self.data.groups else None
        return None if members is None else torch.from_numpy(members)
