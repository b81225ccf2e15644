"""What a task is: data, a model, metrics, and the training step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from trainables.config import RunConfig
from trainables.data.dataset import TaskData
from trainables.data.preprocessing import Preprocessing
from trainables.errors import InputError, NonFiniteError
from trainables.metrics import Breakdown, Direction, Metric, MetricTable
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.pictures import Picture
from trainables.regularizers import Batch, Context, Stack
from trainables.regularizers.stack import Probed
from trainables.storage.run_folder import Metrics
from trainables.tasks.predictor import ModelCard, Predictor
from trainables.training.accumulation import in_batches
from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels
from trainables.training.optimization import Updater, peak_rates
from trainables.training.sharding import in_shards, own_draws


@dataclass(frozen=True)
class Environment:
    """What a task is given besides its config and data."""

    hardware: Hardware
    helper_models: HelperModels
    # What the run's regularizers need. Some needs change the model, such as a generator's conditioning.
    needs: frozenset[str] = frozenset()
    # A finished model, which the task is only to score. The task then builds none, and takes this one's preprocessing.
    saved: Predictor | None = None


@dataclass(frozen=True)
class Scores:
    metrics: Metrics
    details: dict[str, Any] = field(default_factory=dict)
    # What the metrics were computed from. A verdict needs those of the test split.
    predictions: Predictions | None = None
    # By metric: why it cannot support a verdict here.
    doubts: dict[str, str] = field(default_factory=dict)


class Task(nn.Module, ABC):
    """One run's model and step. Its whole state dict is checkpointed; `model` alone is exported."""

    Config: ClassVar[type[RunConfig]]
    formats: ClassVar[Collection[str]]
    offers: ClassVar[set[str]]
    # A bare `Direction` is short for a `Metric` with that direction.
    metrics: ClassVar[dict[str, Metric]]
    # By their keys in `Scores.details`.
    breakdowns: ClassVar[Mapping[str, Breakdown]] = {}
    # A paper's table shows those that are defined, after the verdict's metric and the main one. By default all.
    table_metrics: ClassVar[tuple[str, ...] | None] = None
    # Whether its step is one forward pass of one shape, which `torch.compile` needs to gain anything.
    compilable: ClassVar[bool] = False
    # For `fairtrial init`: the format that each glob pattern gives away. It names a folder if it ends in `/`.
    landmarks: ClassVar[Mapping[str, str]] = {}

    model: nn.Module
    preprocessing: Preprocessing

    def __init_subclass__(cls) -> None:
        declared: dict[str, Metric | Direction] = getattr(cls, "metrics", {})
        cls.metrics = MetricTable(
            {name: Metric(each) if isinstance(each, Direction) else each for name, each in declared.items()}
        )

    def __init__(self, config: RunConfig, data: TaskData, environment: Environment) -> None:
        super().__init__()
        self.config, self.data, self.environment = config, data, environment
        self.hardware = environment.hardware

    @staticmethod
    @abstractmethod
    def load_data(settings: Any) -> TaskData: ...

    @staticmethod
    @abstractmethod
    def default_metric(data_format: Any) -> str: ...

    @staticmethod
    @abstractmethod
    def predictor(card: Any, device: str) -> Predictor:
        """The model that `card` describes, with its weights still to be loaded."""

    @abstractmethod
    def card(self) -> ModelCard:
        """All that `predictor` needs: the architecture, class names and preprocessing."""

    @abstractmethod
    def context(self) -> Context: ...

    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        """The same seed and epoch must give the same batches."""

    @abstractmethod
    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        """Update the model, and return the losses to log."""

    @abstractmethod
    def evaluate(self, split: str) -> Scores:
        """Score in float32, as the exported model predicts."""

    @abstractmethod
    def check(self, fetch_weights: bool) -> None:
        """Raise `InputError` now for what would otherwise fail in every trial, such as a corrupt image."""

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        """At least those of the metrics and breakdowns `names` that are defined. Intervals come from these."""
        return {}

    @staticmethod
    def test_rows(predictions: Predictions) -> np.ndarray:
        """Those that stand for test images."""
        return np.arange(len(predictions))

    @classmethod
    def main_metric(cls, data_format: Any) -> str:
        """What says whether a model is any good. It stands beside every verdict on another metric."""
        return cls.default_metric(data_format)

    @classmethod
    def scores_from(cls, predictions: Predictions, **others: float) -> Scores:
        """`others` are the metrics that do not come from predictions."""
        found = cls.estimates(predictions, Blocks.none(len(predictions)), cls.metrics.keys())
        metrics = dict.fromkeys(cls.metrics) | {name: each.value for name, each in found.items() if name in cls.metrics}
        small = {name: size for each in found.values() for name, size in each.too_small.items()}
        return Scores(metrics | others, {"small_cells": small} if small else {}, predictions)

    @classmethod
    def details_of(cls, predictions: Predictions, split: str) -> dict[str, Any]:
        """The scores by class and by group."""
        found = cls.estimates(predictions, Blocks.none(len(predictions)), cls.breakdowns.keys())
        return {key: found[key].by_name() for key in cls.breakdowns if key in found}

    @classmethod
    def label_of(cls, metric: str, positive: str | None = None, specificity: float | None = None) -> str:
        label = cls.metrics[metric].label or metric.replace("_", " ")
        label = label.replace("{specificity}", f"{100 * specificity:g}%" if specificity else "a fixed")
        return label.replace("{positive}", positive or "the positive class")

    @staticmethod
    def facts_of(predictions: Predictions) -> dict[str, Any]:
        """What a reader must know to understand the metrics: `positive_class` and `specificity`, if there are any."""
        return {}

    @staticmethod
    def with_prior_corrected(predictions: Predictions) -> Predictions | None:
        """The same model's answers if it took all classes to be equally likely. None where that has no meaning."""
        return None

    def undefined_metrics(self, split: str) -> set[str]:
        """The metrics that have no value on this data, whatever the model does."""
        return set()

    def offers_here(self) -> set[str]:
        """Those of `offers` that this data and these settings allow."""
        return self.offers - ({"likelihood_loss"} if self.config.train.label_smoothing else set())

    @staticmethod
    def default_verdict_metric(data: Any) -> str | None:
        """None means the search metric."""
        return None

    def skip_shared_work(self) -> float:
        """For timing steps: put stand-ins in place of what a machine computes once, and return its seconds."""
        return 0.0

    def before_training(self) -> None:
        """Called before the first epoch, in evaluation mode, for starting weights that depend on the data."""

    def head_parameters(self) -> list[nn.Parameter]:
        """Those that are new beside a pretrained backbone, and that `train.head_lr` is for."""
        return []

    def end_epoch(self) -> None:
        """Called after an epoch's last step, before it is scored."""

    def final_scores(self, split: str, scores: Scores) -> Scores:
        """The selected epoch's `scores`, with any that are too slow for every epoch, and those by class and group."""
        if scores.predictions is None:
            return scores
        return replace(scores, details=self.details_of(scores.predictions, split) | scores.details)

    def pictures(self) -> dict[str, Picture]:
        """Of the selected epoch's work, by name. They never show test images, since search trials have them too."""
        return {}

    def context_with(self, **known: Any) -> Context:
        return Context(
            self.config.seed,
            self.preprocessing.mean,
            device=self.hardware.device,
            helper_models=self.environment.helper_models,
            epochs=self.config.train.epochs,
            **known,
        )

    def make_updaters(self, regularizer_parameters: list[nn.Parameter]) -> dict[str, Updater]:
        train, parameters = self.config.train, [*self.model.parameters(), *regularizer_parameters]
        if train.head_lr and not self.head_parameters():
            raise InputError("train.head_lr: this model has no linear last layer to take as its head.")
        rates = peak_rates(self.model, self.head_parameters(), train)
        return {"model": Updater(parameters, train, self.hardware, rates=rates)}

    def forward_pass(
        self, probed: Probed, forward: Callable[[Tensor, bool], tuple[Tensor, ...]], rows: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """`forward(inputs, has_probes)` over a step's rows, in the run's precision and `train.batch_size` at a time.

        A team's workers each take a part of them. `rows` stand in for `probed.inputs`.
        """
        inputs, probes = probed.inputs if rows is None else rows, sum(probed.probe_counts)

        def by_all(batch: Tensor, has_probes: bool) -> tuple[Tensor, ...]:
            return in_shards(lambda shard: forward(shard, has_probes), batch, probes=probes * has_probes)

        with self.hardware.autocast(), own_draws(self.config.seed, probed.batch.epoch):
            return in_batches(by_all, self.model, inputs, probes, self.config.train.accumulate)

    def batch(
        self, inputs: Tensor, targets: Tensor, rows: Tensor, epoch: float, outputs: Tensor | None = None
    ) -> Batch:
        targets, rows = (each.to(self.hardware.device, non_blocking=True) for each in (targets, rows))
        return Batch(inputs, targets, rows, epoch, frozen_outputs=outputs)


def finite(outputs: Tensor) -> Tensor:
    """NaN outputs still have an argmax and a ranking, which would pass for a real score."""
    if not outputs.isfinite().all():
        raise NonFiniteError("The model's outputs are not finite. Lower the learning rate or the method's weight.")
    return outputs
