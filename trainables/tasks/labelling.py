"""What the tasks that give a whole image its labels have in common."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, NotRequired, cast

import numpy as np
import torch
from torch import Tensor, nn

from trainables.data.dataset import SplitData
from trainables.data.feed import Feed
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.errors import InputError
from trainables.metrics.predictions import Predictions
from trainables.models.acceleration import compiled
from trainables.models.build import architecture, build_classifier, build_network, expectations
from trainables.models.frozen_part import Cut
from trainables.models.heads import head_name, start_from_means, use_cosine_head, with_head_inputs
from trainables.models.reuse import state_digest
from trainables.plugins import is_plugin
from trainables.regularizers import Batch, Context, Stack
from trainables.regularizers.base import Teacher
from trainables.tasks.base import Environment, finite
from trainables.tasks.labelling_settings import LabellingConfig, LabellingModelSettings
from trainables.tasks.predictor import ModelCard, Predictor
from trainables.tasks.recipe import recipe_for
from trainables.tasks.shuffled import ShuffledTask
from trainables.tasks.stored_outputs import (
    MOST_STORED_BYTES,
    Analysis,
    StoredOutputs,
    analyse,
    stored_outputs,
    training_views,
)
from trainables.tasks.teacher import load_teacher
from trainables.training import team
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater


class LabellingCard(ModelCard):
    # The name of the layer that was replaced by a cosine head.
    cosine_head: str | None
    # Where its frozen layers' stored outputs entered it in scoring, as the fields of a `Cut`.
    cut: NotRequired[dict[str, Any]]


class LabellingTask(ShuffledTask):
    """A subclass supplies the training targets, the loss and the scores."""

    compilable = True

    config: LabellingConfig
    data: SplitData[Any]

    def __init__(self, config: LabellingConfig, data: SplitData[Any], environment: Environment) -> None:
        super().__init__(config, data, environment)
        images, saved = data.images_by_split(), environment.saved
        self.preprocessing = (
            saved.preprocessing
            if saved
            else choose_preprocessing(
                config.data, images["train"], expectations(config.model), crop_share=config.data.crop_share
            )
        )
        self.feed = Feed(images, self.preprocessing, config.train.augment, self.hardware.device)
        self.train_counts = saved.card.get("train_counts") if saved else data.counts("train").tolist()
        self.stored: StoredOutputs | None = None
        self.head_name: str | None = None
        if saved:
            self._take_over(saved)
        else:
            self._build()
        self.scoring_pass = self.stored.part.rest if self.stored else self.model.__call__

    def _take_over(self, saved: Predictor) -> None:
        self.model, card = saved.model, cast(LabellingCard, saved.card)
        # Stored outputs round otherwise than a whole pass, so recorded scores are repeated by way of them.
        if "scoring" in card and "cut" in card:
            analysis = Analysis(state_digest(self.model), Cut(**card["cut"]))
            head = head_name(self.model, self.preprocessing.blank(2, self.hardware.device))
            self.stored = stored_outputs(self.model, head, analysis, self.feed, None, self.hardware)

    def _build(self) -> None:
        config, shape = self.config, (self.preprocessing.channels, self.preprocessing.size)
        model, self.head_name = build_classifier(config.model, *shape, len(self.data.classes))
        if not self.head_name and (config.model.head, config.model.head_init) != ("linear", "random"):
            raise InputError(f"model.head: {config.model.name} does not end in a linear layer with a bias.")
        cosine = config.model.head == "cosine" or "cosine_head" in self.environment.needs
        self.cosine_head = self.head_name if cosine else None
        if self.cosine_head:
            use_cosine_head(model, self.cosine_head, config.model.head_scale)
        self.stored = self._stored_outputs(to_device(model, "cpu"))
        self.model = to_device(model, self.hardware.device)
        self.training_pass: Callable[[Tensor], Tensor] = self.model.__call__
        if self.stored and self.stored.views:
            self.training_pass = self.stored.part.rest
        elif self.hardware.kernels == "compiled":
            self.training_pass = compiled(self.model, self.hardware.device)

    def _stored_outputs(self, model: nn.Module) -> StoredOutputs | None:
        config, stored = self.config, None
        if config.stores_outputs:
            analysis = analyse(model, self.preprocessing, (config.model, self.cosine_head), self.hardware)
            views = None if config.mixes else training_views(config.train.augment, config.train.stored_views)
            stored = stored_outputs(model, self.head_name, analysis, self.feed, views, self.hardware)
        if config.train.stored_views and not (stored and stored.views):
            raise InputError(
                f"train.stored_views: the outputs of this model's frozen leading layers are too few to gain from, "
                f"or would take over {MOST_STORED_BYTES / 1e9:g} GB. Freeze more, or store fewer views or none."
            )
        return stored

    def skip_shared_work(self) -> float:
        if not self.stored:
            return 0.0
        self.stored.rehearsing = True
        return self.stored.seconds_to_fill()

    def training_inputs(
        self, row_batches: list[Tensor], random: Callable[[], torch.Generator]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        if not (self.stored and self.stored.views):
            return super().training_inputs(row_batches, random)
        if "model_copy" in self.environment.needs or any(map(is_plugin, self.config.regularizers)):
            images = self.feed.augmented(row_batches, random())
        else:
            # The other methods go only by their shape. NaN would show any that did not.
            unread = self.preprocessing.blank(1, self.hardware.device).fill_(torch.nan)
            images = (unread.expand(len(rows), -1, -1, -1) for rows in row_batches)
        return zip(images, self.stored.augmented(row_batches, random()), strict=True)

    @staticmethod
    def recipe(data: SplitData[Any]) -> dict[str, Any]:
        return recipe_for(data.splits["train"].images, {"resized_crop": 0.35, "rand_augment": 9})

    @abstractmethod
    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The unreduced loss."""

    def reduce(self, losses: Tensor) -> Tensor:
        return losses.mean()

    def card(self) -> LabellingCard:
        card: LabellingCard = {
            "model": architecture(self.config.model),
            "cosine_head": self.cosine_head,
            "classes": self.data.classes,
            "train_counts": self.data.counts("train").tolist(),
            "preprocessing": self.preprocessing.model_dump(),
        }
        if self.stored:
            card["cut"] = asdict(self.stored.cut)
        return card

    @staticmethod
    def network_from(card: LabellingCard) -> nn.Module:
        settings, preprocessing = LabellingModelSettings(**card["model"]), Preprocessing(**card["preprocessing"])
        model = build_network(settings, preprocessing.channels, preprocessing.size, len(card["classes"]))
        if card["cosine_head"]:
            use_cosine_head(model, card["cosine_head"], settings.head_scale)
        return model

    def offers_here(self) -> set[str]:
        lacking = set() if self.head_name else {"head_bias", "linear_head", "cosine_head", "features"}
        if {each for each in self.model.parameters() if each.requires_grad} <= set(self.head_parameters()):
            lacking.add("trained_features")
        lacking |= {"linear_head"} if self.cosine_head else set()
        return super().offers_here() - lacking - (set() if self.attributes("train") is not None else {"train_groups"})

    def context_with(self, **known: Any) -> Context:
        def inputs_of(rows: Tensor, random: torch.Generator) -> Tensor:
            return next(self.feed.augmented([rows], random))

        def teacher(name: str, fetch_weights: bool) -> Teacher:
            student = (self.preprocessing, self.data.classes, self.config.task, self.hardware.device)
            return load_teacher(name, fetch_weights, *student)

        return super().context_with(
            groups=self.groups("train"),
            attributes=self.attributes("train"),
            inputs_of=inputs_of,
            model_copy=lambda: copy.deepcopy(self.model),
            feature_width=self.head().in_features if self.head_name else None,
            cosine_scale=self.config.model.head_scale,
            teacher=teacher,
            features_train="trained_features" in self.offers_here(),
            **known,
        )

    def groups(self, split: str) -> Tensor | None:
        """For methods, to which the images of unknown group are one more group."""
        if not self.data.groups or not (grouping := self.data.groups.finest.get(split)):
            return None
        return torch.from_numpy(np.where(grouping.members < 0, len(grouping.names), grouping.members))

    def attributes(self, split: str) -> Tensor | None:
        grouping = self.data.groups.attributes.get(split) if self.data.groups else None
        return torch.from_numpy(grouping.members) if grouping else None

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.head().parameters()) if self.head_name else []

    @torch.no_grad()
    def head_inputs(self, split: str) -> Tensor:
        return team.joined(
            [with_head_inputs(self.scoring_pass, self.head(), inputs)[1].cpu() for inputs in self._own_batches(split)]
        )

    def before_training(self) -> None:
        if self.config.model.head_init == "class_means":
            classes = len(self.data.classes)
            rows, labels = (self.targets == 1).nonzero().T if self.targets.ndim == 2 else (slice(None), self.targets)
            totals = torch.zeros(classes, self.head().in_features).index_add_(
                0, labels, self.head_inputs("train")[rows]
            )
            start_from_means(
                self.head(), (totals / labels.bincount(minlength=classes)[:, None]).to(self.hardware.device)
            )

    def head(self) -> nn.Linear:
        assert self.head_name is not None
        return cast(nn.Linear, self.model.get_submodule(self.head_name))

    def check(self, fetch_weights: bool) -> None:
        self.feed.training_store()
        for split in self.data.splits.keys() - {"train"}:
            self.feed.store(split)
        if self.feed.transforms:
            next(self.feed.augmented([torch.arange(2)], torch.Generator()))

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        def forward(inputs: Tensor, _: bool) -> tuple[Tensor, ...]:
            if "features" in self.environment.needs:
                return with_head_inputs(self.model if rows is None else self.training_pass, self.head(), inputs)
            return (self.training_pass(inputs),)

        probed, rows = stack.probe(batch), batch.frozen_outputs
        if self.stored and rows is not None and probed.probes:
            rows = torch.cat([*map(self.stored.of_probes, probed.probes), rows])
        if self.stored and rows is not None and self.stored.part.is_head:
            # For one small layer, casting costs more than 16-bit arithmetic saves.
            logits, *features = forward(rows, True)
        else:
            logits, *features = self.forward_pass(probed, forward, rows)
            if features and team.size() > 1:
                # Gathered apart, the logits would have no gradient with respect to the features.
                with self.hardware.autocast():
                    logits = self.head()(*features)
        loss, parts = stack.objective(probed, logits, self.criterion, self.reduce, *features)
        updaters["model"].step(loss)
        return parts

    def logits(self, split: str, rows: list[int] | None = None) -> Tensor:
        return finite(team.joined([self.scoring_pass(inputs) for inputs in self._own_batches(split, rows)]))

    def predictions(self, split: str, columns: dict[str, np.ndarray], **by_class: np.ndarray) -> Predictions:
        """With the images' names, units and groups around these columns."""
        named, about = self.data.for_predictions(split)
        about["train_counts"] = self.train_counts
        return Predictions({"item": named["item"], **columns, **named}, self.data.classes, by_class, about)

    @classmethod
    def details_of(cls, predictions: Predictions, split: str) -> dict[str, Any]:
        details = super().details_of(predictions, split)
        if groupings := predictions.groupings():
            details["group_size"] = {
                name: int((grouping.members == number).sum())
                for grouping in groupings.values()
                for number, name in enumerate(grouping.names)
            }
        return details

    def _own_batches(self, split: str, rows: list[int] | None = None) -> Iterator[Tensor]:
        """What `scoring_pass` takes, in order. A team's workers divide the batches that one would score."""
        chosen = torch.arange(len(self.feed.splits[split])) if rows is None else torch.tensor(rows)
        batches = chosen.split(self.config.train.batch_size)
        return (self.stored or self.feed).plain(split, batches[team.own(len(batches))])

    def blank_logits(self) -> Tensor:
        blank = self.preprocessing.blank(1, self.hardware.device)
        return self.scoring_pass(self.stored.of_probes(blank) if self.stored else blank)[0]
