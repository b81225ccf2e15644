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
from trainables.data.augment import Augment, ShiftAndFlip
from trainables.data.feed import Feed
from trainables.data.generation.dataset import GenerationData
from trainables.data.preprocessing import Preprocessing
from trainables.data.sampling import shuffled_batches
from trainables.data.store import in_order
from trainables.errors import UnreachableError
from trainables.metrics.estimate import Blocks
from trainables.metrics.generation import beats_chance, discrepancy_estimates
from trainables.metrics.groups import Grouping, group_accuracy
from trainables.metrics.predictions import Predictions
from trainables.models.autoencoder import Autoencoder
from trainables.models.build import build_network
from trainables.tasks.base import Environment
from trainables.training.hardware import to_device
from trainables.training.helper_models import fit_helper
from trainables.validation import Section

BATCH_SIZE = 64
FEWEST_STEPS_IN_AN_EPOCH = 30
LEARNING_RATE = 1e-3

Model = Callable[[Tensor], Tensor]


class Scoring(Section):
    samples: Annotated[int, Field(ge=2)] = 2000
    attribute_classifier: str = "small_cnn"
    # Of the attribute classifier's training images.
    augment: ShiftAndFlip = ShiftAndFlip()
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
        self._real: dict[tuple[Model, str], Tensor] = {}

    def check(self) -> None:
        for name in self.feed.splits:
            self.feed.store(name)
        self._untrained_classifier(2)

    def predictions(self, samples: Iterable[Tensor], split: str, with_inception: bool) -> Predictions:
        """A row for each sample and each real image, since a score depends on the draw of both."""
        models: dict[str, Model] = {"code": self.autoencoder}
        if with_inception:
            models["inception"] = self.inception
        sets, attributes = {"real": split}, self.data.attributes
        if attributes:
            models["p"], sets["labelled"] = self.classifier, f"labelled {split}"
        if attributes and not self.data.groups:
            # A plain reference is held out at random, so one split's few images would give noisy shares to aim at.
            sets |= {name: name for name in (("reference", "validation") if split == "test" else ("reference",))}
        on_samples = zip(*([model(batch).cpu() for model in models.values()] for batch in samples), strict=True)
        outputs = {key: [torch.cat(parts)] for key, parts in zip(models, on_samples, strict=True)}
        count = len(outputs["code"][0])
        tables = [{"item": np.char.add("sample ", np.arange(count).astype(str)), "set": np.full(count, "sample")}]
        for kind, name in sets.items():
            images = self.feed.splits[name]
            tables.append(self.data.naming.columns(images) | {"set": np.full(len(images), kind)})
            for key, model in models.items():
                # Features serve only the distance to the real images.
                unused = torch.zeros(len(images), outputs[key][0].shape[1])
                outputs[key].append(self._on_real(model, name) if key == "p" or kind == "real" else unused)
        columns = {key: np.concatenate([table[key].astype(str) for table in tables]) for key in ("item", "set")}
        # An image may be both real and labelled, and is then drawn once for both.
        columns["unit"] = np.concatenate([table.get("unit", table["item"]).astype(str) for table in tables])
        columns |= {key: torch.cat(parts).numpy() for key, parts in outputs.items() if key != "p"}
        if attributes is None:
            return Predictions(columns)
        columns["label"] = np.full(len(columns["set"]), -1)
        columns["label"][columns["set"] == "labelled"] = attributes.splits[split].labels
        probabilities = torch.cat(outputs["p"]).double().softmax(1).numpy()
        return Predictions(columns, attributes.classes, {"p": probabilities}, {"balanced": bool(self.data.groups)})

    def classifier_errors(self, split: str) -> tuple[dict[str, float], bool]:
        """How far the attribute classifier can be trusted, and whether it is better than chance."""
        assert self.data.attributes is not None
        labels, groups = self.data.attributes.splits[split].labels, self.data.attributes.classes
        predicted = self._on_real(self.classifier, f"labelled {split}").argmax(1).numpy()
        by_group = group_accuracy(predicted == labels, Grouping(groups, labels), Blocks.none(len(labels)))
        real = self._on_real(self.classifier, split).softmax(1).numpy()
        every_row = np.ones(len(real), bool)
        on_real = discrepancy_estimates(real, every_row, every_row, Blocks.none(len(real)))
        errors = {
            "attribute_accuracy": float((predicted == labels).mean()),
            "attribute_worst_group_accuracy": float(by_group.lowest().score),
            "hard_discrepancy_of_real_images": float(on_real["hard_discrepancy"].score),
        }
        return errors, beats_chance(predicted, labels, len(groups))

    @cached_property
    def inception(self) -> Model:
        network = inception_distance().inception.to(self.device)
        return lambda batch: network(self.preprocessing.pixels(batch).movedim(-1, 1).expand(-1, 3, -1, -1))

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
                batches = self.feed.shifted("labelled train", row_batches, self.settings.augment)
                for rows, inputs in zip(row_batches, batches, strict=True):
                    yield F.cross_entropy(model(inputs), labels["train"][rows].to(self.device))

            def held_out_loss() -> float:
                return F.cross_entropy(self._outputs(model, "labelled validation"), labels["validation"]).item()

            fit_helper(model, losses, self.settings.epochs, LEARNING_RATE, held_out_loss)

        learned_from = {
            name: content for name, content in attributes.fingerprint().items() if not name.startswith("test")
        }
        inputs = [
            learned_from | self.settings.augment.model_dump(exclude_defaults=True),
            self.settings.attribute_classifier,
        ]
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
    def _outputs(self, model: Model, name: str) -> Tensor:
        return torch.cat([model(batch) for batch in self._batches(name)]).cpu()

    def _on_real(self, model: Model, name: str) -> Tensor:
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
        message = f"train.scoring.fid: cannot download the Inception weights ({error}). Use false."
        raise UnreachableError(message) from None
