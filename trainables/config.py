"""The settings of one run that every task shares."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from trainables.errors import InputError
from trainables.plugins import is_plugin
from trainables.validation import Section, validate

Share = Annotated[float, Field(ge=0, le=1)]
CropShare = Annotated[float, Field(gt=0, le=1)]
BatchSize = Annotated[int, Field(ge=2)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Side = Annotated[int, Field(gt=0, le=8192)]
# Height and width. One number means a square.
Size = Annotated[
    tuple[Side, Side], BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size, Side | list[Side])
]


class UnitInPath(Section):
    """A part of each image's path below `data.path`."""

    # Its first group, or else the whole match, names the unit.
    pattern: re.Pattern[str] | None = None
    # 1 is the first folder of the path, and -1 the one that the image lies in.
    folder: int | None = None
    # Cuts each such video into blocks of so many frames, by the pattern's second group, or else by the last number
    # in a file's name.
    frames: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.pattern is None) == (not self.folder):
            raise ValueError("give either `pattern`, or `folder` as a level such as 1 or -1.")
        return self


def _parse_unit(unit: Any) -> Any:
    """Ahead of the union, whose own message would name every kind that the value is not."""
    if not isinstance(unit, dict):
        return unit
    try:
        return validate(UnitInPath, unit)
    except InputError as error:
        raise ValueError(str(error)) from None


def _as_cells(values: Any) -> Any:
    """YAML reads `False`, `1` and nothing as other things than the text of a table's cell."""
    listed = values if isinstance(values, list | tuple) else [values]
    return ["" if value is None else str(value) if isinstance(value, bool) else value for value in listed]


Cell = str | bool | None
Cells = Annotated[tuple[str, ...], BeforeValidator(_as_cells, Cell | list[Cell])]


class DataSettings(Section):
    format: str
    path: Path | None = None
    seed: Seed = 0
    size: Size | None = None
    channels: Literal[1, 3] | None = None
    # How many bits of a 16-bit image are used.
    bits: Annotated[int, Field(ge=8, le=16)] | None = None
    # Whether large images are read at a half, a quarter or an eighth of their size, where that still covers `size`.
    reduced_decoding: bool = True
    mean: tuple[Share, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    # What images come several of, such as a patient or a video: columns' names, or a part of their paths.
    unit: Annotated[str | tuple[str, ...] | UnitInPath | None, BeforeValidator(_parse_unit)] = None
    # Whether missing and unreadable images are left out, and not refused.
    skip_unreadable: bool = False
    # For a plug-in's reader.
    options: dict[str, Any] = Field(default_factory=dict)

    # The settings that only some of the built-in formats read, with those formats.
    read_by: ClassVar[dict[str, tuple[str, ...]]] = {}

    def unused_settings(self) -> set[str]:
        if is_plugin(self.format):
            return set()
        return {"options", *(key for key, formats in self.read_by.items() if self.format not in formats)}

    def path_keys(self) -> set[str]:
        return {key for key, value in self if isinstance(value, Path)}


class TableSettings(DataSettings):
    image_column: str | None = None
    # The one folder that holds the images, from the table's own.
    image_folder: str | None = None
    # By default any column that plainly holds splits. None is no column.
    split_column: str | None = "split"
    # What the values of that column mean, where they are not the usual names.
    split_names: dict[str, str] = Field(default_factory=dict)
    # The values that stand for an unknown label, group or unit.
    unknown: Cells = ("-1",)
    # By column, the values of the rows to leave out.
    exclude: dict[str, Cells] = Field(default_factory=dict)
    # What to make of names such as `cat` and `Cat`. Without an answer they are refused.
    lookalikes: Literal["merge", "distinct"] | None = None


class LabelSettings(TableSettings):
    label_column: str | None = None
    # A 0/1 column for each class.
    label_columns: tuple[str, ...] | None = None
    # Any of these characters stands between two labels in a cell. None leaves them to be found.
    label_separators: str | None = None
    # `group` is used if the data has it. Any other column was asked for, so it must be there.
    group_column: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=4)] | None = "group"


class HoldOutSettings(DataSettings):
    hold_out: Literal["proportional", "covering"] = "proportional"
    validation_images: PositiveInt | None = None
    test_images: PositiveInt | None = None


class Lora(Section):
    rank: PositiveInt = 8
    # The update is scaled by `alpha / rank`. By default that is 1.
    alpha: PositiveFloat | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    # The endings of the layers' names. By default attention's queries and values, or else all convolutions.
    targets: tuple[str, ...] | None = None


def _plain_model_name(name: Any) -> Any:
    """A hub's address or prefix is dropped, and so is timm's own folder there."""
    prefix = r"^(hf[-_]hub:|hf:(//)?|https?://huggingface\.co/)(?=[^/]+/)"
    return re.sub(prefix, "", name).removeprefix("timm/").removesuffix("/") if isinstance(name, str) else name


def _parse_freeze(freeze: Any) -> Any:
    if isinstance(freeze, str | bool) and freeze != "backbone":
        raise ValueError(
            f"write `backbone` for all but the head, or a list of prefixes such as [layer1], not {freeze}."
        )
    return freeze or ()


ModelName = Annotated[str, BeforeValidator(_plain_model_name)]


def is_hub_model(name: str) -> bool:
    """Whether it is one for `transformers`: `owner/model`, or a folder."""
    return "/" in name and not is_plugin(name)


class ModelSettings(Section):
    name: ModelName = "small_cnn"
    pretrained: bool | None = None
    weights: str | None = None
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0
    freeze: Annotated[tuple[str, ...] | Literal["backbone"], BeforeValidator(_parse_freeze)] = ()
    lora: Lora | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def uses_published_weights(self) -> bool:
        """A hub's name asks for its weights, and so does a timm name with a tag, such as `resnet18.a1_in1k`."""
        implied = is_hub_model(self.name) or ("." in self.name and ":" not in self.name)
        return self.weights is None and (implied if self.pretrained is None else self.pretrained)

    @property
    def weights_to_load(self) -> str | None:
        return None if self.pretrained is False else self.weights

    @property
    def from_scratch(self) -> bool:
        return self.weights_to_load is None and not self.uses_published_weights


class TrainSettings(Section):
    epochs: PositiveInt = 10
    steps_per_epoch: PositiveInt | None = None
    batch_size: BatchSize = 128
    # So many batches make one step.
    accumulate: PositiveInt = 1
    optimizer: Literal["sgd", "adamw", "adam"] = "sgd"
    lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    # Each block's rate is this share of the next one's.
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    decay_norms_and_biases: bool = True
    label_smoothing: Share = 0.0
    # The decay of a moving average of the weights, which is then what gets scored and exported.
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    validate_every: PositiveInt = 1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4
    schedule: Literal["cosine", "step", "polynomial", "constant"] = "cosine"
    warmup_epochs: NonNegativeFloat = 0.0
    milestones: tuple[NonNegativeInt, ...] | None = None
    gamma: PositiveFloat = 0.1
    power: PositiveFloat = 0.9
    clip_norm: PositiveFloat | None = 10.0
    select: Literal["last", "best"] = "last"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    threads: PositiveInt | None = None
    kernels: Literal["auto", "eager", "compiled"] = "auto"
    # On a GPU: full float32 in place of TF32, and cuDNN's deterministic algorithms in place of its fastest.
    strict: bool = False

    @model_validator(mode="after")
    def _warmup_fits(self) -> Self:
        if self.warmup_epochs > self.epochs:
            raise ValueError(f"warmup_epochs ({self.warmup_epochs:g}) must not exceed epochs ({self.epochs}).")
        if self.accumulate > 1 and self.kernels == "compiled":
            raise ValueError("accumulate cannot be used with compiled kernels.")
        return self

    def unused_settings(self) -> set[str]:
        schedules = {"milestones": "step", "gamma": "step", "power": "polynomial"}
        return {key for key, schedule in schedules.items() if schedule != self.schedule}

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    @property
    def validated_epochs(self) -> list[int]:
        return [*range(self.validate_every, self.epochs, self.validate_every), self.epochs]

    @property
    def peak_lr(self) -> float:
        return self.lr or (0.05 if self.optimizer == "sgd" else 1e-3)


class RunConfig(Section):
    """Each task narrows `data`, `model` and `train` to sections with its own further settings."""

    task: str
    data: DataSettings
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    # By each method's name, its `Settings`.
    regularizers: dict[str, SerializeAsAny[Section]] = Field(default_factory=dict)
    metric: str
    seed: Seed = 0
