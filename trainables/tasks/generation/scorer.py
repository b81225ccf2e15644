"""The models that score a generator. They never touch its training, and all of a study's runs share them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from trainables.config import ModelSettings
from trainables.data.augment import Augment
from trainables.data.feed import Feed
from trainables.data.generation.dataset import GenerationData
from trainables.data.preprocessing import Preprocessing
from trainables.data.sampling import shuffled_batches
from trainables.data.store import in_order
from trainables.errors import InputError
from trainables.metrics.averaging import rates
from trainables.metrics.bootstrap import Items
from trainables.metrics.generation import DISCREPANCIES, discrepancy_metrics, frechet_distance, moments
from trainables.models.autoencoder import Autoencoder
from trainables.models.build import build_network
from trainables.storage.run_folder import Metrics
from trainables.tasks.base import Environment
from trainables.training.hardware import to_device
from trainables.training.helper_models import fit_helper
from trainables.validation import Section

BATCH_SIZE = 64
FEWEST_STEPS_IN_AN_EPOCH = 30
LEARNING_RATE = 1e-3


class Scoring(Section):
    samples: Annotated[int, Field(ge=2)] = 2000
    attribute_classifier: str = "small_cnn"
    # Of the attribute classifier and the autoencoder.
    epochs: PositiveInt = 3
    fid: bool = False


class SampleScorer:
    def __init__(
        self, data: GenerationData, settings: Scoring, preprocessing: Preprocessing, seed: int, environment: Environment
    ) -> None:
        self.data, self.settings, self.preprocessing, self.seed = data, settings, preprocessing, seed
        self.helper_models, self.device = environment.helper_models, environment.hardware.device
        labelled = (
            {f"labelled {name}": split.images for name, split in data.attributes.splits.items()}
            if data.attributes
            else {}
        )
        held_out = {split: data.sets[split] for split in ("reference", "validation", "test")}
        self.feed = Feed({"train": data.train, **held_out, **labelled}, preprocessing, Augment(), self.device)
        self._real: dict[tuple[nn.Module, str], Tensor] = {}

    def check(self) -> None:
        for name in self.feed.splits:
            self.feed.store(name)
        self._untrained_classifier(2)

    def score(self, samples: Iterable[Tensor], split: str) -> Items:
        """The items are the split's real images and then the samples, since a score depends on the draw of both."""
        models = [self.autoencoder, *([self.classifier] if self.data.attributes else [])]
        codes, *logits = (
            torch.cat(outputs).cpu()
            for outputs in zip(*([model(batch) for model in models] for batch in samples), strict=True)
        )
        real_codes = self._on_real(self.autoencoder, split)
        real_answers = self._on_real(self.classifier, split).softmax(1) if logits else None
        # A plain reference is held out at random, so the few images of one split would give noisy shares to aim at.
        others = ("reference", "validation")[: 1 + (split == "test")] if logits and not self.data.groups else ()
        other_answers = [self._on_real(self.classifier, name).softmax(1) for name in others]

        def score(rows: np.ndarray) -> Metrics:
            real, drawn = rows[rows < len(real_codes)], rows[rows >= len(real_codes)] - len(real_codes)
            if min(len(real), len(drawn)) < 2:
                return dict.fromkeys(("frechet_autoencoder", *DISCREPANCIES))
            metrics: Metrics = dict.fromkeys(DISCREPANCIES)
            metrics["frechet_autoencoder"] = frechet_distance(moments(codes[drawn]), moments(real_codes[real]))
            if real_answers is not None:
                target = torch.cat([real_answers[real], *other_answers]).mean(0)
                metrics |= discrepancy_metrics(logits[0][drawn].softmax(1), target)
            return metrics

        return Items(len(real_codes) + len(codes), score)

    def classifier_errors(self, split: str) -> dict[str, float]:
        """How far the attribute classifier can be trusted."""
        if self.data.attributes is None:
            return {}
        labels, groups = self.data.attributes.splits[split].labels, len(self.data.attributes.classes)
        predicted = self._on_real(self.classifier, f"labelled {split}").argmax(1).numpy()
        real = self._on_real(self.classifier, split).softmax(1)
        return {
            "attribute_accuracy": float((predicted == labels).mean()),
            "attribute_worst_group_accuracy": float(np.nanmin(rates(predicted == labels, labels, groups))),
            "hard_discrepancy_of_real_images": discrepancy_metrics(real, real.mean(0))["hard_discrepancy"],
        }

    def fid(self, samples: Iterable[Tensor], split: str) -> float:
        metric = inception_distance().to(self.device)
        for real, batches in {True: self._batches(split), False: samples}.items():
            for batch in batches:
                metric.update(self.preprocessing.pixels(batch).movedim(-1, 1).expand(-1, 3, -1, -1), real=real)
        return metric.compute().item()

    @cached_property
    def autoencoder(self) -> nn.Module:
        def train(model: Any) -> None:
            def losses(epoch: int) -> Iterator[Tensor]:
                return map(model.reconstruction_loss, self.feed.plain("train", self._shuffled("train", epoch)))

            fit_helper(model, losses, self.settings.epochs, LEARNING_RATE)

        return self._fitted(
            "autoencoder", self.data.train.digest, lambda: Autoencoder(self.preprocessing.channels), train
        )

    @cached_property
    def classifier(self) -> nn.Module:
        attributes = self.data.attributes
        assert attributes is not None
        labels = {name: torch.from_numpy(attributes.splits[name].labels) for name in ("train", "validation")}

        def train(model: nn.Module) -> None:
            def losses(epoch: int) -> Iterator[Tensor]:
                row_batches = self._shuffled("labelled train", epoch)
                for rows, inputs in zip(row_batches, self.feed.plain("labelled train", row_batches), strict=True):
                    yield F.cross_entropy(model(inputs), labels["train"][rows].to(self.device))

            def held_out_loss() -> float:
                return F.cross_entropy(self._outputs(model, "labelled validation"), labels["validation"]).item()

            fit_helper(model, losses, self.settings.epochs, LEARNING_RATE, held_out_loss)

        learned_from = {
            name: content for name, content in attributes.fingerprint().items() if not name.startswith("test")
        }
        inputs = [learned_from, self.settings.attribute_classifier]
        return self._fitted("attributes", inputs, lambda: self._untrained_classifier(len(attributes.classes)), train)

    def _untrained_classifier(self, groups: int) -> nn.Module:
        settings = ModelSettings(name=self.settings.attribute_classifier)
        return build_network(settings, self.preprocessing.channels, self.preprocessing.size, groups)

    def _fitted(
        self, name: str, inputs: Any, build: Callable[[], nn.Module], train: Callable[[Any], None]
    ) -> nn.Module:
        def fit() -> dict[str, Any]:
            train(model := to_device(build(), self.device))
            return model.state_dict()

        state = self.helper_models.get(
            name, [inputs, self.settings.epochs, self.seed, self.preprocessing.model_dump()], fit
        )
        model = to_device(build(), self.device).eval()
        model.load_state_dict(state)
        return model

    def _shuffled(self, name: str, epoch: int) -> list[Tensor]:
        count = len(self.feed.splits[name])
        return shuffled_batches(
            count, BATCH_SIZE, max(FEWEST_STEPS_IN_AN_EPOCH, count // BATCH_SIZE), self.seed, epoch, None
        )

    def _batches(self, name: str) -> Iterator[Tensor]:
        return self.feed.plain(name, in_order(len(self.feed.splits[name]), BATCH_SIZE))

    @torch.no_grad()
    def _outputs(self, model: nn.Module, name: str) -> Tensor:
        return torch.cat([model(batch) for batch in self._batches(name)]).cpu()

    def _on_real(self, model: nn.Module, name: str) -> Tensor:
        if (model, name) not in self._real:
            self._real[model, name] = self._outputs(model, name)
        return self._real[model, name]


def inception_distance() -> Any:
    """torchmetrics' FID, with the standard Inception weights, which it downloads once."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    try:
        # Its default resizes images otherwise than the reference implementation does.
        return FrechetInceptionDistance(feature=2048, antialias=False)
    except OSError as error:
        raise InputError(f"train.scoring.fid: cannot download the Inception weights ({error}). Use false.") from None
