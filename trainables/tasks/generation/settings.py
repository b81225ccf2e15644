"""The settings of a generation run."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from trainables.config import BatchSize, ModelSettings, RunConfig, is_hub_model
from trainables.data.generation.dataset import GenerationDataSettings
from trainables.tasks.generation.scorer import Scoring
from trainables.tasks.shuffled import AugmentedTrainSettings

FOR_CLASSIFIERS = {"accumulate", "head_lr", "layer_decay", "label_smoothing", "ema"}


class GanSettings(ModelSettings):
    name: str = "small_gan"
    width: PositiveInt | None = None

    @model_validator(mode="after")
    def _from_scratch(self) -> Self:
        if self.pretrained or self.weights or self.drop_path or self.freeze or self.lora or is_hub_model(self.name):
            raise ValueError("a GAN is `small_gan`, `biggan` or a plug-in, and takes only `width` and `options`.")
        return self

    def unused_settings(self) -> set[str]:
        return {"pretrained", "weights", "drop_path", "freeze", "lora"}


class GanTrainSettings(AugmentedTrainSettings):
    batch_size: BatchSize = 64
    optimizer: Literal["sgd", "adamw", "adam"] = "adam"
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "step", "polynomial", "constant"] = "constant"
    clip_norm: PositiveFloat | None = None
    discriminator_lr: PositiveFloat | None = None
    discriminator_steps: PositiveInt = 1
    average_decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    # Until this many generator steps, the average is a plain copy.
    average_start: NonNegativeInt = 100
    scoring: Scoring = Scoring()

    @model_validator(mode="after")
    def _nothing_for_classifiers(self) -> Self:
        if given := self.model_dump(include=FOR_CLASSIFIERS, exclude_defaults=True):
            raise ValueError(f"a GAN does not take {', '.join(given)}.")
        return self

    def unused_settings(self) -> set[str]:
        return super().unused_settings() | FOR_CLASSIFIERS


class GenerationConfig(RunConfig):
    data: GenerationDataSettings
    model: GanSettings = GanSettings()
    train: GanTrainSettings = GanTrainSettings()
