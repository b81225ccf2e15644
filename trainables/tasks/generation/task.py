"""A GAN that should draw from the reference's distribution, though most of its data is biased."""

import copy
import math
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.conventions import Expectations
from trainables.data.classification.dataset import READERS
from trainables.data.feed import Feed
from trainables.data.generation.dataset import GenerationData, load_generation
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.errors import InputError
from trainables.metrics import Direction, Metric
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.generation import DISCREPANCIES, corrected_discrepancy, discrepancy_estimates, frechet_estimate
from trainables.metrics.predictions import Predictions
from trainables.models.biggan import biggan
from trainables.models.gan import NOISE_SIZE, small_gan
from trainables.pictures import Picture
from trainables.plugins import lookup
from trainables.regularizers import Batch, Context, Sources, Stack
from trainables.tasks.base import Environment, Scores
from trainables.tasks.generation.predictor import GeneratorCard, ImageSampler, draw
from trainables.tasks.generation.scorer import SampleScorer, inception_distance
from trainables.tasks.generation.settings import GanSettings, GenerationConfig
from trainables.tasks.shuffled import ShuffledTask
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater
from trainables.training.randomness import stream
from trainables.training.sharding import in_shards

GANS: dict[str, Callable[..., tuple[nn.Module, nn.Module]]] = {"small_gan": small_gan, "biggan": biggan}
BATCHES_FOR_STATISTICS = 8


class Generation(ShuffledTask):
    """`model` is the running average of the generator. It is what gets scored and exported."""

    Config = GenerationConfig
    formats = READERS
    offers: ClassVar = {"reference", "source_groups", "source_labels", "conditioning"}
    metrics: ClassVar = {
        "frechet_autoencoder": Metric(Direction.LOWER, "Fréchet distance", (0, math.inf)),
        "fid": Metric(Direction.LOWER, "FID", (0, math.inf), costly=True),
        # Noise that the attribute classifier splits evenly has no discrepancy.
        **dict.fromkeys(DISCREPANCIES, Metric(Direction.LOWER, None, (0, math.inf), needs_guard=True)),
    }
    table_metrics: ClassVar = ("fid", "corrected_discrepancy", "fairness_discrepancy")
    load_data = staticmethod(load_generation)

    config: GenerationConfig
    data: GenerationData

    def __init__(self, config: GenerationConfig, data: GenerationData, environment: Environment) -> None:
        super().__init__(config, data, environment)
        if config.data.mean or config.data.std:
            raise InputError("data.mean: a GAN's pixels run from -1 to 1, so it takes no mean or std.")
        if isinstance(saved := environment.saved, ImageSampler):
            self.preprocessing, self.model, self.labels = saved.preprocessing, saved.model, saved.card["labels"]
        else:
            self._build()
        self.scorer = SampleScorer(data, config.train.scoring, self.preprocessing, config.data.seed, environment)

    def _build(self) -> None:
        config, data = self.config, self.data
        channels = config.data.channels or (1 if data.train.grey else 3)
        half, side = (0.5,) * channels, 64 if config.model.name == "biggan" else 32
        expected = Expectations(statistics=(half, half), size=(side, side))
        self.preprocessing = choose_preprocessing(config.data, data.train, expected, crop_share=config.data.crop_share)
        self.feed = Feed({"train": data.train}, self.preprocessing, config.train.augment, self.hardware.device)
        # With two labels, 0 is the biased set and 1 the reference. Samples always take the last.
        self.labels = 2 if "conditioning" in self.environment.needs else 1
        self.targets = (torch.arange(len(data.train)) >= len(data.sets["biased"])) * (self.labels - 1)
        self.generator, self.discriminator = _networks(config.model, self.preprocessing, self.labels)
        self.model = copy.deepcopy(self.generator).requires_grad_(False)
        to_device(self, self.hardware.device)

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "frechet_autoencoder"

    @staticmethod
    def default_verdict_metric(data: GenerationData) -> str | None:
        return "corrected_discrepancy" if data.attributes else None

    @staticmethod
    def predictor(card: GeneratorCard, device: str) -> ImageSampler:
        generator, _ = _networks(GanSettings(**card["model"]), Preprocessing(**card["preprocessing"]), card["labels"])
        return ImageSampler(generator, card, device)

    def card(self) -> GeneratorCard:
        settings = self.config.model.model_dump(include={"name", "width", "options"})
        return {"model": settings, "labels": self.labels, "preprocessing": self.preprocessing.model_dump()}

    def check(self, fetch_weights: bool) -> None:
        self.scorer.check()
        if self.config.train.discriminator_steps > self.config.train.epochs * self.steps_per_epoch():
            raise InputError("train.discriminator_steps: the run would end before the generator's first step.")
        if fetch_weights and self.config.train.scoring.fid:
            inception_distance()

    def before_training(self) -> None:
        # A node that cannot fetch the weights should say so now, and not after the last epoch.
        if self.config.train.scoring.fid:
            inception_distance()

    def undefined_metrics(self, split: str) -> set[str]:
        undefined = set() if self.config.train.scoring.fid else {"fid"}
        if self.data.attributes is None:
            return undefined.union(DISCREPANCIES)
        return undefined if self.data.attributes.counts(split).all() else undefined | {"corrected_discrepancy"}

    def offers_here(self) -> set[str]:
        return self.offers - (set() if self.data.groups else {"source_groups"})

    def context(self) -> Context:
        sets, known = self.data.sets, self.data.groups
        groups = (torch.from_numpy(known["biased"]), torch.from_numpy(known["reference"])) if known else None
        return self.context_with(sources=Sources(sets["biased"], sets["reference"], self.preprocessing, True, groups))

    def make_updaters(self, regularizer_parameters: list[nn.Parameter]) -> dict[str, Updater]:
        train = self.config.train
        critic = train.model_copy(update={"lr": train.discriminator_lr or train.lr})
        return {
            "generator": Updater(self.generator.parameters(), train, self.hardware),
            "discriminator": Updater(
                [*self.discriminator.parameters(), *regularizer_parameters], critic, self.hardware
            ),
        }

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        """One discriminator step, and after every few of them a generator step."""
        count = len(batch.inputs)
        with torch.no_grad(), self.hardware.autocast():
            fakes, labels = self._fakes(count)
        with self.hardware.autocast():
            scores = _by_all(self.discriminator, torch.cat([batch.inputs, fakes]), torch.cat([batch.targets, labels]))
        real_scores, fake_scores = scores.float().split(count)
        parts = {"discriminator_loss": discriminator_loss(real_scores, fake_scores, stack, batch)}
        updaters["discriminator"].step(parts["discriminator_loss"])

        turns, remainder = divmod(
            round(batch.epoch * self.steps_per_epoch()) + 1, self.config.train.discriminator_steps
        )
        if not remainder:
            with self.hardware.autocast():
                parts["generator_loss"] = generator_loss(_by_all(self.discriminator, *self._fakes(count)).float())
            updaters["generator"].step(parts["generator_loss"])
            self._update_average(self.config.train.average_decay if turns > self.config.train.average_start else 0.0)
        return parts

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Averaged weights need their own BatchNorm statistics and singular vectors, which training mode measures."""
        for averaged, current in zip(self.model.buffers(), self.generator.buffers(), strict=True):
            averaged.copy_(current)
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.reset_running_stats()
                layer.momentum = None
        self.model.train()
        for _ in range(BATCHES_FOR_STATISTICS):
            self._fakes(self.config.train.batch_size, self.model)

    def evaluate(self, split: str) -> Scores:
        return self.scores_from(self.scorer.predictions(self._samples(split), split, self.config.metric == "fid"))

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        columns = predictions.columns
        samples, real = columns["set"] == "sample", columns["set"] == "real"
        found = {
            metric: frechet_estimate(columns[features], samples, real, blocks)
            for metric, features in {"frechet_autoencoder": "code", "fid": "inception"}.items()
            if metric in names and features in columns
        }
        if "p" in predictions.by_class:
            probabilities, reference = predictions.by_class["p"], ~samples & (columns["set"] != "labelled")
            found |= discrepancy_estimates(probabilities, samples, reference, blocks)
            aim = None if predictions.about["balanced"] else reference
            found["corrected_discrepancy"] = corrected_discrepancy(
                probabilities, samples, aim, columns["label"], blocks
            )
        return found

    @staticmethod
    def test_rows(predictions: Predictions) -> np.ndarray:
        return np.flatnonzero(predictions.columns["set"] == "real")

    def final_scores(self, split: str, scores: Scores) -> Scores:
        """FID is slow, so unless the search goes by it, only the selected epoch gets one."""
        if self.config.train.scoring.fid and scores.metrics["fid"] is None:
            with_fid = self.scores_from(self.scorer.predictions(self._samples(split), split, with_inception=True))
            scores = replace(with_fid, metrics=scores.metrics | {"fid": with_fid.metrics["fid"]})
        if self.data.attributes is None:
            return scores
        errors, trusted = self.scorer.classifier_errors(split)
        doubt = f"the attribute classifier is no better than chance (accuracy {errors['attribute_accuracy']:.2f})"
        return replace(scores, details=errors, doubts={} if trusted else dict.fromkeys(DISCREPANCIES, doubt))

    def pictures(self) -> dict[str, Picture]:
        samples = next(draw(self.model, self.labels - 1, 64, stream(self.config.seed, "grid"), self.hardware.device))
        grid = self.preprocessing.pixels(samples).cpu().unflatten(0, (8, 8)).numpy()
        return {"samples": Picture([list(row) for row in grid], "The averaged generator's first 64 samples.")}

    def _samples(self, split: str) -> Iterator[Tensor]:
        random = stream(self.config.seed, "samples", split)
        return draw(self.model, self.labels - 1, self.config.train.scoring.samples, random, self.hardware.device)

    def _fakes(self, count: int, generator: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        device = self.hardware.device
        noise, labels = (
            torch.randn(count, NOISE_SIZE, device=device),
            torch.randint(self.labels, (count,), device=device),
        )
        return _by_all(generator or self.generator, noise, labels), labels

    @torch.no_grad()
    def _update_average(self, decay: float) -> None:
        torch._foreach_lerp_(list(self.model.parameters()), list(self.generator.parameters()), 1 - decay)


def discriminator_loss(real_scores: Tensor, fake_scores: Tensor, stack: Stack, batch: Batch) -> Tensor:
    """The hinge loss. Weights touch only its real term, which is divided by the batch size and not by their sum."""
    return stack.weigh(F.relu(1 - real_scores), batch).mean() + F.relu(1 + fake_scores).mean()


def generator_loss(fake_scores: Tensor) -> Tensor:
    return -fake_scores.mean()


def _networks(settings: GanSettings, preprocessing: Preprocessing, labels: int) -> tuple[nn.Module, nn.Module]:
    width = {"width": settings.width} if settings.width else {}
    build = lookup(settings.name, GANS, "model.name", "GAN")
    try:
        return build(preprocessing.channels, preprocessing.size, labels, **width | settings.options)
    except TypeError as error:
        raise InputError(f"model: {settings.name} does not take these settings: {error}") from None


def _by_all(network: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return in_shards(lambda *shards: (network(*shards),), inputs, labels)[0]
