"""The settings of a re-identification run."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from trainables.config import BatchSize, ModelSettings, RunConfig, Share
from trainables.data.reid.source import ReidDataSettings
from trainables.models.embedder import Pooling
from trainables.tasks.shuffled import AugmentedTrainSettings


class ReidModelSettings(ModelSettings):
    pooling: Pooling = "max_and_mean"
    last_stride: Literal[1, 2] = 2
    # Whether an embedding includes the mirror image's. By default it does for images that were flipped in training.
    mirror: bool | None = None


class ReidTrainSettings(AugmentedTrainSettings):
    batch_size: BatchSize = 64
    optimizer: Literal["sgd", "adamw", "adam"] = "adam"
    samples_per_identity: Annotated[int, Field(ge=2)] = 4
    label_smoothing: Share = 0.1
    triplet_weight: NonNegativeFloat = 0.0
    triplet_margin: NonNegativeFloat = 0.3
    # The epoch, counted from 0, from which CAL applies.
    cal_start: NonNegativeInt | None = None
    cal_epsilon: Share = 0.1

    @model_validator(mode="after")
    def _batches_hold_identities(self) -> Self:
        chunk = self.samples_per_identity
        if self.batch_size % chunk or self.batch_size < 2 * chunk:
            nearest = max(2, round(self.batch_size / chunk)) * chunk
            raise ValueError(f"batch_size must be 2 or more times samples_per_identity ({chunk}). Use {nearest}.")
        if self.augment.resized_crop is not None:
            raise ValueError("augment.resized_crop would cut a person apart. Use augment.enlarge or augment.shift.")
        return self

    def unused_settings(self) -> set[str]:
        losses = {"triplet_margin": self.triplet_weight > 0, "cal_epsilon": self.cal_start is not None}
        return super().unused_settings() | {key for key, applies in losses.items() if not applies}


class ReidConfig(RunConfig):
    data: ReidDataSettings
    model: ReidModelSettings = ReidModelSettings()
    train: ReidTrainSettings = ReidTrainSettings()
