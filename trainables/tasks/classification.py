"""One class for each image."""

from collections.abc import Iterable, Sequence, Set
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.data.classification.dataset import READERS, ClassificationData, load_classification
from trainables.data.classification.source import ClassificationDataSettings
from trainables.metrics import BLANK_METRIC, GROUP_BREAKDOWNS, Breakdown, Direction, Metric
from trainables.metrics.classification import accuracy_estimates, shot_groups
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.groups import (
    GAPS,
    GROUP_METRICS,
    class_rates,
    each_group,
    gap_estimates,
    gaps_by_chance,
    group_accuracy,
    joined,
    rate_by_group,
)
from trainables.metrics.predictions import Predictions
from trainables.metrics.probabilities import PROBABILITY_METRICS, single_label_estimates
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
    metrics: ClassVar = {
        **dict.fromkeys(("accuracy", "balanced_accuracy"), Metric.rate()),
        "worst_class_accuracy": Metric.rate("worst-class accuracy"),
        **{f"{shots}_shot_accuracy": Metric.rate(f"{shots}-shot accuracy") for shots in ("many", "medium", "few")},
        "worst_group_accuracy": Metric.rate("worst-group accuracy"),
        "mean_group_accuracy": Metric.rate(),
        **dict.fromkeys(GAPS, Metric.rate(direction=Direction.LOWER, needs_guard=True)),
        **PROBABILITY_METRICS,
        **BLANK_METRIC,
    }
    breakdowns: ClassVar = {
        "class_accuracy": Breakdown("accuracy", shows_harm=True),
        "group_accuracy": Breakdown("accuracy", by_group=True, shows_harm=True),
        **GROUP_BREAKDOWNS,
    }
    table_metrics: ClassVar = (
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
        logits, names = self.logits(split), np.array(self.data.classes)
        columns = {"label": names[self.data.splits[split].labels], "predicted": names[logits.argmax(1).numpy()]}
        blank = self.blank_logits().softmax(0).max().item()
        return self.scores_from(self.predictions(split, columns, p=_probabilities(logits)), blank_top_probability=blank)

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        labels, predicted = map(predictions.class_numbers, ("label", "predicted"))
        classes, probabilities = predictions.classes, predictions.by_class.get("p")
        found = accuracy_estimates(predicted, labels, classes, predictions.about.get("train_counts"), blocks)
        if probabilities is not None and names & PROBABILITY_METRICS.keys():
            found |= single_label_estimates(probabilities, labels, blocks)
        if not (divisions := list(predictions.groupings().values())):
            return found
        by_class = predictions.about["groups_by_class"]
        scored = [each.with_classes(labels, classes) for each in divisions] if by_class else divisions
        accuracies = [group_accuracy(predicted == labels, each, blocks) for each in scored]
        found |= {"worst_group_accuracy": accuracies[-1].lowest(), "mean_group_accuracy": accuracies[-1].mean()}
        found["group_accuracy"] = joined(accuracies)
        if names & set(GAPS):
            found |= gap_estimates(*class_rates(predicted, labels, len(classes), divisions[-1], blocks))
        if names & GROUP_BREAKDOWNS.keys():
            rates = [class_rates(predicted, labels, len(classes), each, blocks) for each in divisions]
            for place, key in enumerate(("group_true_positive_rate", "group_false_positive_rate"), start=1):
                found[key] = joined(
                    [rate_by_group(rate[place], each.names) for rate, each in zip(rates, divisions, strict=True)]
                )
        if probabilities is not None and names & GROUP_BREAKDOWNS.keys():
            found |= each_group(
                lambda rows: single_label_estimates(probabilities[rows], labels[rows], blocks.take(rows)),
                divisions,
                blocks,
            )
        return found

    @classmethod
    def details_of(cls, predictions: Predictions, split: str) -> dict[str, Any]:
        """On test, each grouping's gaps, beside what chance alone gives at its groups' sizes."""
        details = super().details_of(predictions, split)
        # The shuffles must not depend on the order of the rows.
        predictions = predictions.take(predictions.item_numbers.argsort())
        if split == "test" and (groupings := predictions.groupings()):
            predicted, labels = map(predictions.class_numbers, ("predicted", "label"))
            answers = (predicted, labels, len(predictions.classes))
            details["gaps"] = {}
            for column, grouping in groupings.items():
                gaps = gap_estimates(*class_rates(*answers, grouping, Blocks.none(len(predictions))))
                chance = gaps_by_chance(*answers, grouping, predictions.units)
                details["gaps"][column] = {
                    gap: {"score": gaps[gap].value, "chance": chance[gap]}
                    for gap in GAPS
                    if gaps[gap].value is not None
                }
        return details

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
        empty |= set() if present.sum() > 1 else {"auroc"}
        if not self.data.groups:
            return empty.union(GROUP_METRICS)
        labels = self.data.splits[split].labels
        rates = class_rates(labels, labels, len(present), self.data.groups.attributes[split], Blocks.none(len(labels)))
        return empty | {name for name, gap in gap_estimates(*rates).items() if gap.value is None}
