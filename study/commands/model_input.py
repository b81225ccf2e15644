"""How images are prepared for a classifier that fairtrial did not train."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from trainables.config import CropShare, ModelSettings, RunConfig, Share, Size, is_hub_model
from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD, Expectations
from trainables.data.dataset import SplitData
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.errors import InputError
from trainables.models.build import expectations, timm_config
from trainables.validation import Section

DEFAULT_SIZE = (224, 224)


class Input(Section):
    """What `--size` and `--input` say. It overrides all else."""

    size: Size | None = None
    fit: Literal["crop", "stretch"] | None = None
    crop_share: CropShare | None = None
    mean: tuple[Share, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    bits: Annotated[int, Field(ge=8, le=16)] | None = None
    bicubic: bool | None = None


def named_in(config: RunConfig, settings: ModelSettings) -> bool:
    return config.model.name.partition(".")[0] == settings.name.partition(".")[0]


def outside_preprocessing(
    settings: ModelSettings, given: Input, data: SplitData[Any] | None, config: RunConfig | None
) -> Preprocessing:
    if settings.weights and data and config and named_in(config, settings):
        # The study file says how these weights were trained.
        share = getattr(config.data, "crop_share", None)
        found = dict(
            choose_preprocessing(config.data, data.splits["train"].images, expectations(config.model), "crop", share)
        )
    else:
        told = Input.model_fields.keys() if settings.weights else {"bits"}
        in_file = config.data.model_dump(include=set(told), exclude_none=True) if config else {}
        found = _as_published(settings, given.size or in_file.get("size")) | in_file
    found |= given.model_dump(exclude_none=True)
    if len(found["mean"]) != len(found["std"]) or len(found["mean"]) not in (1, 3):
        raise InputError("--input: mean and std need a value for each of the model's 1 or 3 channels.")
    found["channels"] = len(found["mean"])
    return Preprocessing(**found)


def _as_published(settings: ModelSettings, size: tuple[int, int] | None) -> dict[str, Any]:
    own, published = Expectations(), timm_config(settings.name)
    if is_hub_model(settings.name):
        own = expectations(settings)
    elif published:
        share = None if published.crop_mode == "squash" else min(1, published.crop_pct)
        statistics, bicubic = (published.mean, published.std), published.interpolation == "bicubic"
        own = Expectations(statistics, published.input_size[1:], share, bicubic)
    if settings.weights and size not in (None, own.size):
        # Whoever trains at another size has a transform of their own.
        own = replace(own, crop_share=1.0, bicubic=False)
    mean, std = own.statistics or (IMAGENET_MEAN, IMAGENET_STD)
    return {
        "size": size or own.size or DEFAULT_SIZE,
        "fit": "crop" if own.crop_share else "stretch",
        "crop_share": own.crop_share or 1,
        "mean": mean,
        "std": std,
        "bicubic": own.bicubic,
        "as_torchvision": not is_hub_model(settings.name),
    }
