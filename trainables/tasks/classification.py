"""One class for each image."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.data.classification.dataset import READERS, ClassificationData, load_classification
from trainables.data.classification.source import ClassificationDataSettings
from trainables.data.names import class_named
from trainables.metrics import BLANK_METRIC, GROUP_BREAKDOWNS, Breakdown
from trainables.metrics.classification import CLASSIFICATION_METRICS, classification_estimates, prior_corrected
from trainables.metrics.estimate import FEWEST_UNITS, Blocks, Estimate
from trainables.metrics.labels import Labels, positive_class
from trainables.metrics.predictions import Predictions
from trainables.metrics.probabilities import PROBABILITY_METRICS
from trainables.models.adaptation import training_mode
from trainables.pictures import Picture, spread
from trainables.regularizers import Context, Sources
from trainables.regularizers.correction import Features
from trainables.tasks.base import Environment, Scores, finite
from trainables.tasks.labelling import LabellingCard, LabellingTask
from trainables.tasks.labelling_settings import LabellingConfig
from trainables.tasks.predictor import Decoded, ImageLike, Predictor
from trainables.training.randomness import stream

IMAGES_FOR_MISTAKES = 256
# Up to this many classes, probabilities are kept in 64 bits. In 32, confident answers tie at 1.
MOST_CLASSES_IN_64_BITS = 1000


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

    def predicted(self, images: list[Decoded]) -> dict[str, Any]:
        logits = finite(self.outputs_of(images, self.model))
        by_class = zip(self.classes, _probabilities(logits).T, strict=True)
        return {"predicted": [self.classes[best] for best in logits.argmax(1).tolist()]} | {
            f"p.{name}": column for name, column in by_class
        }


def _probabilities(logits: Tensor) -> np.ndarray:
    return logits.softmax(1, torch.float64 if logits.shape[1] <= MOST_CLASSES_IN_64_BITS else None).numpy()


class Classification(LabellingTask):
    Config = ClassificationConfig
    formats = READERS
    offers: ClassVar = {
        *("logits", "class_counts", "row_labels", "likelihood_loss", "train_groups", "fit_part", "reference"),
        *(
            "head_bias",
            "linear_head",
            "cosine_head",
            "fit_attributes",
            "mixing",
            "features",
            "teacher",
            "model_copy",
            "trained_features",
        ),
    }
    metrics: ClassVar = CLASSIFICATION_METRICS | BLANK_METRIC
    breakdowns: ClassVar = {
        "class_accuracy": Breakdown("accuracy", shows_harm=True),
        "group_accuracy": Breakdown("accuracy", by_group=True, shows_harm=True),
        **GROUP_BREAKDOWNS,
    }
    table_metrics: ClassVar = (
        *("accuracy", "sensitivity", "specificity"),
        *("many_shot_accuracy", "medium_shot_accuracy", "few_shot_accuracy"),
        *("worst_group_accuracy", "equalised_odds_gap", "auroc"),
    )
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
        named = config.data.positive or (environment.saved and environment.saved.card.get("positive"))
        self.positive = positive_class(
            class_named(named, data.classes, "data.positive") if named else None,
            data.classes,
            self.train_counts or self.class_counts,
        )

    def card(self) -> LabellingCard:
        card = super().card()
        if self.positive:
            card["positive"] = self.positive
        return card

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
            fit_labels=torch.from_numpy(fit.labels) if fit else None,
            sources=sources,
        )

    def offers_here(self) -> set[str]:
        present = {
            "reference": self.data.reference,
            "fit_attributes": self.attributes("validation"),
            "fit_part": self.data.splits.get("fit"),
        }
        return super().offers_here() - {name for name, found in present.items() if found is None}

    def features(self, part: str) -> Features:
        labels = torch.from_numpy(self.data.splits[part].labels)
        return Features(self.head_inputs(part), labels, self.groups(part), self.attributes(part))

    def update_statistics(self, row_batches: Sequence[Tensor]) -> None:
        training_mode(self.model)
        if any(layer.training and isinstance(layer, nn.BatchNorm2d) for layer in self.model.modules()):
            for inputs in self.feed.augmented(row_batches, stream(self.config.seed, "statistics")):
                self.model(inputs)
        self.model.eval()

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=self.config.train.label_smoothing)

    def evaluate(self, split: str) -> Scores:
        logits, blank = self.logits(split), self.blank_logits().softmax(0).max().item()
        predictions = self._answers(split, logits.argmax(1).numpy(), _probabilities(logits))
        return self.scores_from(predictions, blank_top_probability=blank)

    def _answers(self, split: str, predicted: np.ndarray, probabilities: np.ndarray) -> Predictions:
        names = np.array(self.data.classes)
        columns = {"label": names[self.data.splits[split].labels], "predicted": names[predicted]}
        predictions = self.predictions(split, columns, p=probabilities)
        about = {"positive": self.positive, "specificity": self.config.data.specificity}
        # Validation is half as large as test, so this keeps about the same cells.
        about |= {} if split == "test" else {"fewest_units": FEWEST_UNITS // 2}
        return replace(predictions, about=predictions.about | about)

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        return classification_estimates(predictions, blocks, names)

    @staticmethod
    def facts_of(predictions: Predictions) -> dict[str, Any]:
        labels = Labels.of(predictions)
        if labels.positive is None:
            return {}
        return {"positive_class": labels.classes[labels.positive], "specificity": labels.specificity}

    with_prior_corrected = staticmethod(prior_corrected)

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
        labels, metrics = self.data.splits[split].labels, Classification.metrics
        any_answers = self._answers(split, labels, np.broadcast_to(0.0, (len(labels), len(self.data.classes))))
        # With many classes these are slow, and only AUROC can be undefined.
        asked = metrics.keys() - PROBABILITY_METRICS.keys() - BLANK_METRIC.keys()
        found = classification_estimates(any_answers, Blocks.none(len(labels)), asked)
        undefined = {name for name, each in found.items() if name in metrics and each.value is None}
        return undefined | (asked - found.keys()) | ({"auroc"} if (labels == labels[0]).all() else set())
