"""What the tasks that give a whole image its labels have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainables.config import ModelSettings, RunConfig
from trainables.data.classification.source import ClassificationDataSettings
from trainables.data.dataset import SplitData
from trainables.data.feed import Feed
from trainables.data.multilabel.source import MultilabelDataSettings
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.metrics.predictions import Predictions
from trainables.models.acceleration import compiled
from trainables.models.backbone import require_logits
from trainables.models.build import architecture, build_network, expectations
from trainables.models.heads import head_name, use_cosine_head
from trainables.regularizers import Batch, Stack
from trainables.tasks.base import Environment, Scores, finite
from trainables.tasks.predictor import ModelCard
from trainables.tasks.recipe import recipe_for
from trainables.tasks.shuffled import AugmentedTrainSettings, ShuffledTask
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater


class LabellingConfig(RunConfig):
    data: ClassificationDataSettings | MultilabelDataSettings
    train: AugmentedTrainSettings = AugmentedTrainSettings()


class LabellingCard(ModelCard):
    # The name of the layer that was replaced by a cosine head.
    cosine_head: str | None


class LabellingTask(ShuffledTask):
    """A subclass supplies the training targets, the loss and the scores."""

    compilable = True

    config: LabellingConfig
    data: SplitData[Any]

    def __init__(self, config: LabellingConfig, data: SplitData[Any], environment: Environment) -> None:
        super().__init__(config, data, environment)
        images = {name: split.images for name, split in data.splits.items()}
        self.preprocessing = choose_preprocessing(
            config.data, images["train"], expectations(config.model), crop_share=config.data.crop_share
        )
        self.feed = Feed(images, self.preprocessing, config.train.augment, self.hardware.device)
        model = _network(config.model, self.preprocessing, data.classes)
        require_logits(model, self.preprocessing.blank(2, "cpu"), len(data.classes))
        self.head_name = head_name(model, self.preprocessing.blank(2, "cpu"))
        self.cosine_head = self.head_name if "cosine_head" in environment.needs else None
        if self.cosine_head:
            use_cosine_head(model, self.cosine_head)
        self.model = to_device(model, self.hardware.device)
        compiling = self.hardware.kernels == "compiled"
        self.training_pass = compiled(self.model, self.hardware.device) if compiling else self.model.__call__

    @staticmethod
    def recipe(data: SplitData[Any]) -> dict[str, Any]:
        return recipe_for(data.splits["train"].images)

    @abstractmethod
    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The unreduced loss."""

    def reduce(self, losses: Tensor) -> Tensor:
        return losses.mean()

    def card(self) -> LabellingCard:
        return {
            "model": architecture(self.config.model),
            "cosine_head": self.cosine_head,
            "classes": self.data.classes,
            "train_counts": self.data.counts("train").tolist(),
            "preprocessing": self.preprocessing.model_dump(),
        }

    @staticmethod
    def network_from(card: LabellingCard) -> nn.Module:
        model = _network(ModelSettings(**card["model"]), Preprocessing(**card["preprocessing"]), card["classes"])
        if card["cosine_head"]:
            use_cosine_head(model, card["cosine_head"])
        return model

    def offers_here(self) -> set[str]:
        return self.offers - (set() if self.head_name else {"head_bias", "linear_head", "cosine_head"})

    def head(self) -> nn.Linear:
        assert self.head_name is not None
        return cast(nn.Linear, self.model.get_submodule(self.head_name))

    def check(self, fetch_weights: bool) -> None:
        self.feed.training_store()
        for split in self.data.splits.keys() - {"train"}:
            self.feed.store(split)

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        probed = stack.probe(batch)
        with self.hardware.autocast():
            logits = self.training_pass(probed.inputs)
        loss, parts = stack.objective(probed, logits, self.criterion, self.reduce)
        updaters["model"].step(loss)
        return parts

    def logits(self, split: str, rows: list[int] | None = None) -> Tensor:
        return finite(torch.cat([self.model(inputs) for inputs in self.in_order(split, rows)])).cpu()

    def predictions(self, split: str, columns: dict[str, np.ndarray], **by_class: np.ndarray) -> Predictions:
        """With the images' names, units and groups around these columns."""
        named = self.data.naming.columns(self.data.splits[split].images)
        groups, about = self.data.groups.for_predictions(split) if self.data.groups else ({}, {})
        about["train_counts"] = self.data.counts("train").tolist()
        return Predictions({"item": named["item"], **columns, **named, **groups}, self.data.classes, by_class, about)

    def final_scores(self, split: str, scores: Scores) -> Scores:
        scores = super().final_scores(split, scores)
        if scores.predictions and (groupings := scores.predictions.groupings()):
            scores.details["group_size"] = {
                name: int((grouping.members == number).sum())
                for grouping in groupings.values()
                for number, name in enumerate(grouping.names)
            }
        return scores

    def in_order(self, split: str, rows: list[int] | None = None) -> Iterator[Tensor]:
        chosen = torch.arange(len(self.feed.splits[split])) if rows is None else torch.tensor(rows)
        return self.feed.plain(split, chosen.split(self.config.train.batch_size))

    def blank_logits(self) -> Tensor:
        return self.model(self.preprocessing.blank(1, self.hardware.device))[0]


def _network(settings: ModelSettings, preprocessing: Preprocessing, classes: list[str]) -> nn.Module:
    return build_network(settings, preprocessing.channels, preprocessing.size, len(classes))
