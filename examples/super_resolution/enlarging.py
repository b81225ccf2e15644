"""Super-resolution as a plug-in task, and a method for it: a blank image must enlarge to a blank one."""

import math
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor, nn

from trainables.config import HoldOutSettings, ModelSettings, RunConfig
from trainables.conventions import Expectations
from trainables.data.dataset import Overview, TaskData
from trainables.data.feed import Feed
from trainables.data.files.listing import image_files
from trainables.data.images import ImageList, ImageRef
from trainables.data.items import Naming
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.data.splitting.hold_out import held_out_rows
from trainables.errors import InputError
from trainables.metrics import Direction, Metric
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.regularizers import Batch, Context, Penalty, Regularizer, Stack
from trainables.tasks import Predictor, Scores
from trainables.tasks.base import Environment
from trainables.tasks.predictor import ImageLike, ModelCard, image_refs
from trainables.tasks.shuffled import AugmentedTrainSettings, ShuffledTask
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater
from trainables.validation import Section, existing_folder

SCALE = 2


class Config(RunConfig):
    data: HoldOutSettings
    train: AugmentedTrainSettings = AugmentedTrainSettings()

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.model != ModelSettings() or self.train.label_smoothing:
            raise ValueError("super-resolution has one model and no labels, so it takes no `model` or label smoothing.")
        return self


@dataclass(frozen=True)
class Pictures(TaskData):
    splits: dict[str, ImageList]
    naming: Naming

    def fingerprint(self) -> dict[str, str]:
        return {f"{name} images": images.digest for name, images in self.splits.items()}

    def overview(self) -> Overview:
        sizes = {name: len(images) for name, images in self.splits.items()}
        return Overview("images", {name: {"all": size} for name, size in sizes.items()}, sizes)


def shapes(number: int) -> ImageRef:
    random, image = np.random.default_rng(number), Image.new("RGB", (32, 32), "grey")
    canvas = ImageDraw.Draw(image)
    for draw in (canvas.ellipse, canvas.rectangle, canvas.line) * 2:
        corners = np.sort(random.integers(32, size=(2, 2)), axis=0)
        draw(corners.flatten().tolist(), fill=tuple(random.integers(256, size=3).tolist()))
    return ImageRef(np.array(image), f"shapes {number}")


class Enlarger(nn.Module):
    """Bicubic enlargement, and a learnt correction with a sub-pixel convolution (Shi et al., CVPR 2016)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            *(nn.Conv2d(channels, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, channels * SCALE**2, 3, padding=1), nn.PixelShuffle(SCALE)),
        )

    def forward(self, small: Tensor) -> Tensor:
        return F.interpolate(small, scale_factor=SCALE, mode="bicubic") + self.detail(small)


class EnlargingPredictor(Predictor):
    def predict(self, images: Iterable[ImageLike]) -> list[np.ndarray]:
        """Each image at twice its own size."""
        whole = self.preprocessing.model_copy(update={"fit": "original"})
        inputs = (
            whole.normalise(torch.from_numpy(whole.decoder(ref))[None].to(self.device)) for ref in image_refs(images)
        )
        return [whole.pixels(self.model(each))[0].cpu().numpy() for each in inputs]

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        return {"image": self.predict(inputs)}


class SuperResolution(ShuffledTask):
    Config = Config
    formats = ("shapes", "folder")
    # Its outputs go to the methods as a classifier's logits do.
    offers: ClassVar = {"logits"}
    metrics: ClassVar = {"psnr": Metric(Direction.HIGHER, "PSNR", (0, math.inf))}

    def __init__(self, config: Config, data: Pictures, environment: Environment) -> None:
        super().__init__(config, data, environment)
        self.preprocessing = choose_preprocessing(config.data, data.splits["train"], Expectations())
        if any(side % SCALE for side in self.preprocessing.size):
            raise InputError(f"data.size: each side must be a multiple of {SCALE}.")
        self.feed = Feed(data.splits, self.preprocessing, config.train.augment, self.hardware.device)
        # Each image is its own target, so the rows need no labels.
        self.targets = torch.zeros(len(data.splits["train"]))
        self.model = to_device(Enlarger(self.preprocessing.channels), self.hardware.device)

    @staticmethod
    def load_data(settings: HoldOutSettings) -> Pictures:
        if settings.format == "shapes":
            images = ImageList(map(shapes, range(settings.options.get("count", 600))))
        else:
            images = ImageList.of_files(image_files(existing_folder(settings.path, "data.path")))
        no_classes, usable = np.zeros((len(images), 0), bool), np.ones(len(images), bool)
        rows = held_out_rows(images, no_classes, usable, ["test", "validation"], settings)
        return Pictures({name: images.take(rows[name]) for name in reversed(rows)}, Naming.of(settings))

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "psnr"

    @staticmethod
    def predictor(card: ModelCard, device: str) -> Predictor:
        return EnlargingPredictor(Enlarger(Preprocessing(**card["preprocessing"]).channels), card, device)

    def card(self) -> ModelCard:
        return {"model": {}, "preprocessing": self.preprocessing.model_dump()}

    def check(self, fetch_weights: bool) -> None:
        for split in self.data.splits:
            self.feed.store(split)

    def context(self) -> Context:
        return self.context_with()

    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        for batch in super().batches(epoch, sampling_weights):
            yield Batch(F.avg_pool2d(batch.inputs, SCALE), batch.inputs, batch.rows, batch.epoch)

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        [enlarged] = self.forward_pass(probed := stack.probe(batch), lambda inputs, _: (self.model(inputs),))
        loss, parts = stack.objective(probed, enlarged, lambda found, true: (found - true).abs())
        updaters["model"].step(loss)
        return parts

    def evaluate(self, split: str) -> Scores:
        images, errors = self.data.splits[split], []
        for true in self.feed.plain(split, torch.arange(len(images)).split(self.config.train.batch_size)):
            found, aim = (
                self.preprocessing.pixels(each).float() for each in (self.model(F.avg_pool2d(true, SCALE)), true)
            )
            errors.append((found - aim).square().mean((1, 2, 3)).cpu())
        # The floor is the error of rounding to 8 bits.
        psnr = 10 * np.log10(255**2 / torch.cat(errors).double().clamp(min=1 / 12).numpy())
        return self.scores_from(Predictions(self.data.naming.columns(images) | {"psnr": psnr}))

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        return {"psnr": Estimate(blocks.sums(predictions.columns["psnr"]) / blocks.sizes())}


class BlankStaysBlank(Regularizer):
    """Adds a blank image to each batch, and penalises whatever the model draws on it."""

    class Settings(Section):
        alpha: NonNegativeFloat = 0.1

    settings: Settings
    search_space: ClassVar = {"alpha": {"low": 1e-3, "high": 10, "log": True}}

    def probe(self, batch: Batch) -> Tensor:
        return torch.zeros_like(batch.inputs[:1])

    def penalty(self, logits: Tensor, probe_logits: Tensor, batch: Batch) -> Penalty:
        return Penalty("blank_loss", probe_logits.abs().mean(), self.settings.alpha)
