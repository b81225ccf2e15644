"""One class for each pixel."""

from collections.abc import Iterator, Set
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.conventions import VOID
from trainables.data.dataset import SplitData
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.data.sampling import shuffled_batches, steps_in_epoch
from trainables.data.segmentation.dataset import READERS, Masked, load_segmentation
from trainables.data.segmentation.feed import MaskedFeed
from trainables.data.segmentation.priors import position_priors
from trainables.metrics import BLANK_METRIC, Breakdown, Metric
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.metrics.segmentation import pixel_counts, segmentation_estimates
from trainables.models.backbone import trial_outputs
from trainables.models.build import architecture, build_backbone, expectations
from trainables.models.semantic_fpn import SemanticFPN, bilinear
from trainables.pictures import Picture, class_colours, spread
from trainables.regularizers import Batch, Context, Stack
from trainables.tasks.base import Environment, Scores, Task
from trainables.tasks.recipe import recipe_for
from trainables.tasks.segmentation.predictor import SIZE_MULTIPLE, SegmentationCard, Segmenter, segment
from trainables.tasks.segmentation.settings import SegmentationConfig, SegmentationModelSettings
from trainables.training import team
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater
from trainables.training.randomness import stream

# In a first study, images are scaled until they fit this long and short side.
RECIPE_SIDES = (512, 384)
PRIOR_SIZE = (32, 32)
# The rows of `pixel_counts`, as a table of predictions names them.
COUNTS = ("hit", "present", "claimed")


class Segmentation(Task):
    Config = SegmentationConfig
    offers: ClassVar = {
        "logits",
        "class_counts",
        "likelihood_loss",
        "head_bias",
        "decode_head",
        "pixel_labels",
        "position_prior",
    }
    formats = READERS
    metrics: ClassVar = {label.lower(): Metric.rate(label) for label in ("mIoU", "mAcc", "aAcc")} | BLANK_METRIC
    breakdowns: ClassVar = {"class_iou": Breakdown("IoU", shows_harm=True), "class_accuracy": Breakdown("accuracy")}
    landmarks: ClassVar = {"objectInfo150.*": "ade20k", "ADEChallengeData2016/": "ade20k"}
    load_data = staticmethod(load_segmentation)

    config: SegmentationConfig
    data: SplitData[Masked]
    model: SemanticFPN

    def __init__(self, config: SegmentationConfig, data: SplitData[Masked], environment: Environment) -> None:
        super().__init__(config, data, environment)
        self.train_size = len(data.splits["train"].images)
        if isinstance(saved := environment.saved, Segmenter):
            self.preprocessing, within = saved.preprocessing, saved.card["fit_within"]
            self.model = cast(SemanticFPN, saved.model)
        else:
            self.preprocessing, within = (
                choose_preprocessing(config.data, data.splits["train"].images, expectations(config.model), "original"),
                config.data.fit_within,
            )
            self.model = to_device(_network(config.model, self.preprocessing, data.classes), self.hardware.device)
        self.feed = MaskedFeed(data.splits, self.preprocessing, config.train.augment, within, self.hardware.device)

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "miou"

    @staticmethod
    def recipe(data: SplitData[Masked]) -> dict[str, Any]:
        images = data.splits["train"].images
        sections, size = recipe_for(images, {"scale": [0.5, 2.0], "jitter": True}), images.median_size
        scale = min(1, RECIPE_SIDES[0] / max(size), RECIPE_SIDES[1] / min(size))
        sections["train"]["batch_size"] = 8
        sections["data"]["size"] = [min(256, round(side * scale)) for side in size]
        if images.sizes.max() > RECIPE_SIDES[0]:
            sections["data"]["fit_within"] = list(RECIPE_SIDES)
        return sections

    @staticmethod
    def predictor(card: SegmentationCard, device: str) -> Segmenter:
        settings, preprocessing = SegmentationModelSettings(**card["model"]), Preprocessing(**card["preprocessing"])
        return Segmenter(_network(settings, preprocessing, card["classes"]), card, device)

    def card(self) -> SegmentationCard:
        return {
            "model": architecture(self.config.model),
            "classes": self.data.classes,
            "train_counts": self.data.counts("train").tolist(),
            "mask_values": self.data.splits["train"].decoder.class_values,
            "preprocessing": self.preprocessing.model_dump(),
            "fit_within": self.config.data.fit_within,
        }

    def check(self, fetch_weights: bool) -> None:
        for split in self.data.splits:
            self.feed.stores(split)
        if self.feed.transform:
            first_rows = torch.arange(min(self.train_size, self.config.train.batch_size))
            next(self.feed.augmented([first_rows], torch.Generator()))
        # Whole images come in other sizes than the training crops.
        other_size = (side + SIZE_MULTIPLE for side in self.preprocessing.size)
        trial_outputs(self.model, torch.zeros(1, self.preprocessing.channels, *other_size))

    def offers_here(self) -> set[str]:
        # BatchNorm cannot take the probe alone from a map of one position.
        return super().offers_here() - ({"decode_head"} if self.model.backbone.coarsest_area == 1 else set())

    def context(self) -> Context:
        def prior() -> Tensor:
            return torch.from_numpy(position_priors(self.data.splits["train"], len(self.data.classes), PRIOR_SIZE))

        return self.context_with(class_counts=torch.from_numpy(self.data.counts("train")), position_prior=prior)

    def head_parameters(self) -> list[torch.nn.Parameter]:
        return [*self.model.neck.parameters(), *self.model.head.parameters()]

    def steps_per_epoch(self) -> int:
        return steps_in_epoch(self.train_size, self.config.train)

    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        train, seed, steps = self.config.train, self.config.seed, self.steps_per_epoch()
        row_batches = shuffled_batches(self.train_size, train.rows_per_step, steps, seed, epoch, sampling_weights)
        for step, (inputs, labels) in enumerate(self.feed.augmented(row_batches, stream(seed, "augment", epoch))):
            yield self.batch(inputs, labels, row_batches[step], epoch + step / steps)

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        def forward(inputs: Tensor, has_probes: bool) -> tuple[Tensor]:
            levels, passes = self.model.levels(inputs), probed.head_passes() if has_probes else [slice(None)]
            return (torch.cat([self.model.head([level[rows] for level in levels]) for rows in passes]),)

        probed, smoothing = stack.probe(batch), self.config.train.label_smoothing
        [logits] = self.forward_pass(probed, forward)
        # A method's penalty may change the gradient's layout, and with it the rounding, even at a weight of 0.
        logits.register_hook(partial(Tensor.contiguous, memory_format=torch.channels_last))
        counted = (batch.targets != VOID) | (self.config.train.loss_divisor == "all_pixels")
        loss, parts = stack.objective(
            probed,
            bilinear(logits.float(), batch.targets.shape[1:]),
            partial(pixel_losses, label_smoothing=smoothing),
            lambda losses: losses.sum() / counted.sum().clamp(min=1),
        )
        updaters["model"].step(loss)
        return parts

    def evaluate(self, split: str) -> Scores:
        classes, rows = self.data.classes, torch.arange(len(self.data.splits[split].images))
        masks = self._masks(split, rows[team.own(len(rows))])
        by_image = team.joined([pixel_counts(predicted, mask, len(classes))[None] for mask, predicted in masks]).numpy()
        counts = dict(zip(COUNTS, np.moveaxis(by_image, 1, 0), strict=True))
        predictions = Predictions(self.data.naming.columns(self.data.splits[split].images), classes, counts)
        return self.scores_from(predictions, blank_top_probability=self.blank_logits().softmax(0).max().item())

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        counts = np.stack([predictions.by_class[name] for name in COUNTS], 1)
        return segmentation_estimates(counts, predictions.classes, blocks)

    def pictures(self) -> dict[str, Picture]:
        images, colours = self.data.splits["validation"].images, class_colours()
        rows = torch.tensor(spread(len(images), 4))
        tiles = [
            [self.preprocessing.decoder(images.refs[row]), *(colours[mask.cpu().numpy()] for mask in masks)]
            for row, masks in zip(rows.tolist(), self._masks("validation", rows), strict=True)
        ]
        return {"masks": Picture(tiles, "Validation images. Black is void.", ["image", "true mask", "predicted mask"])}

    def _masks(self, split: str, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each image's true mask and the predicted one."""
        for pixels, mask in self.feed.whole(split, rows):
            yield mask, segment(self.model, pixels, self.preprocessing, mask.shape)

    def head(self) -> torch.nn.Conv2d:
        return self.model.head.classifier

    def blank_logits(self) -> Tensor:
        return self.model(self.preprocessing.blank(1, self.hardware.device)).mean((0, 2, 3))


def pixel_losses(logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
    """With a row for each pixel. Given maps, PyTorch would copy the logits and their gradient to another layout."""
    rows = logits.movedim(1, -1).flatten(0, 2)
    losses = F.cross_entropy(
        rows, labels.flatten(), ignore_index=VOID, reduction="none", label_smoothing=label_smoothing
    )
    return losses.view(labels.shape)


def _network(settings: SegmentationModelSettings, preprocessing: Preprocessing, classes: list[str]) -> SemanticFPN:
    backbone = build_backbone(settings, preprocessing.channels, preprocessing.size)
    return SemanticFPN(backbone, len(classes), settings.neck_width, settings.head_width)
