"""Estimating how much likelier each biased image is under the reference, from the images alone.

A classifier learns which set an image is from, on batches with equally many of each. So its odds are the
density ratio as they stand (gamma is 1), whatever the sets' sizes. Every image is scored by a classifier that
never saw it, because one that has memorised an image gives it a weight near zero.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from trainables.config import ModelSettings
from trainables.data.augment import Augment, ShiftAndFlip
from trainables.data.feed import Feed
from trainables.errors import InputError
from trainables.metrics.density_ratio import balanced_loss
from trainables.models.build import build_network
from trainables.regularizers.base import Context, Sources
from trainables.training.hardware import to_device
from trainables.training.helper_models import fit_helper
from trainables.validation import Section

# One in this many of a classifier's images is kept back, to choose its epoch and to calibrate it.
CHOOSING_PART = 4
SETS = ("biased", "reference")


class DensityRatioSettings(Section):
    classifier: str = "small_cnn"
    epochs: PositiveInt = 3
    lr: PositiveFloat = 1e-3
    # From each of the two sets.
    batch_size: PositiveInt = 32
    folds: Annotated[int, Field(ge=2)] = 3
    augment: ShiftAndFlip = ShiftAndFlip()


def held_out_logits(settings: DensityRatioSettings, context: Context) -> tuple[Tensor, Tensor]:
    """The calibrated log density ratio of each biased and each reference image."""
    sources = context.sources
    assert sources is not None
    fit_settings = settings.model_dump(include=DensityRatioSettings.model_fields.keys() - {"augment"})
    inputs = [
        fit_settings | settings.augment.model_dump(exclude_defaults=True),
        context.seed,
        sources.biased.digest,
        sources.reference.digest,
        sources.preprocessing.model_dump(),
    ]
    fitted = context.helper_models.get("density-ratio", inputs, lambda: _cross_fit(settings, sources, context.device))
    return fitted["biased"], fitted["reference"]


def require_enough_images(settings: DensityRatioSettings, sources: Sources) -> None:
    needed = 2 * CHOOSING_PART * settings.folds
    for name, images in zip(SETS, (sources.biased, sources.reference), strict=True):
        if len(images) < needed:
            raise InputError(f"{settings.folds} folds need {needed} {name} images, and there are {len(images)}.")


def calibration(biased_logits: Tensor, reference_logits: Tensor) -> tuple[float, float]:
    """The slope and offset that minimise the balanced loss (Platt scaling)."""
    from sklearn.linear_model import LogisticRegression

    logits = torch.cat([biased_logits, reference_logits]).double()
    is_reference = torch.arange(len(logits)) >= len(biased_logits)
    fitted = LogisticRegression(C=1000, class_weight="balanced", tol=1e-8).fit(logits[:, None], is_reference)
    return fitted.coef_.item(), fitted.intercept_.item()


def _cross_fit(settings: DensityRatioSettings, sources: Sources, device: str) -> dict[str, Any]:
    images = {"biased": sources.biased, "reference": sources.reference}
    feed = Feed(images, sources.preprocessing, Augment(), device)
    folds = {name: torch.randperm(len(members)).tensor_split(settings.folds) for name, members in images.items()}
    logits = {name: torch.zeros(len(members)) for name, members in images.items()}
    for fold in range(settings.folds):
        seen = {name: torch.cat([*parts[:fold], *parts[fold + 1 :]]) for name, parts in folds.items()}
        classifier = _SetClassifier(settings, feed)
        classifier.fit(seen)
        for name, parts in folds.items():
            logits[name][parts[fold]] = classifier.logits(name, parts[fold])
    return logits


class _SetClassifier:
    def __init__(self, settings: DensityRatioSettings, feed: Feed) -> None:
        self.settings, self.feed = settings, feed
        network = build_network(
            ModelSettings(name=settings.classifier), feed.preprocessing.channels, feed.preprocessing.size, 1
        )
        self.model = to_device(network, feed.device)
        self.slope, self.offset = 1.0, 0.0

    def fit(self, rows: dict[str, Tensor]) -> None:
        kept_back = {name: members[: len(members) // CHOOSING_PART] for name, members in rows.items()}
        training = {name: members[len(members) // CHOOSING_PART :] for name, members in rows.items()}

        def calibrate() -> float:
            self.slope, self.offset = 1.0, 0.0
            biased, reference = (self.logits(name, kept_back[name]) for name in SETS)
            self.slope, self.offset = calibration(biased, reference)
            return balanced_loss(self.slope * biased + self.offset, self.slope * reference + self.offset).item()

        fit_helper(self.model, lambda _: self._losses(training), self.settings.epochs, self.settings.lr, calibrate)
        calibrate()

    @torch.no_grad()
    def logits(self, name: str, rows: Tensor) -> Tensor:
        raw = torch.cat([self.model(inputs)[:, 0] for inputs in self.feed.plain(name, rows.split(256))])
        return self.slope * raw.cpu() + self.offset

    def _losses(self, rows: dict[str, Tensor]) -> Iterator[Tensor]:
        """One pass over the biased images, each batch beside as many reference images drawn with replacement."""
        biased = rows["biased"][torch.randperm(len(rows["biased"]))]
        drawn = {"biased": biased, "reference": rows["reference"][torch.randint(len(rows["reference"]), biased.shape)]}
        steps = max(1, len(biased) // self.settings.batch_size)
        batches = (self.feed.shifted(name, drawn[name].tensor_split(steps), self.settings.augment) for name in SETS)
        for pair in zip(*batches, strict=True):
            yield balanced_loss(*self.model(torch.cat(pair))[:, 0].float().chunk(2))
