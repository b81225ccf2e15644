"""Reading a study file, with the command line's overrides."""

import copy
import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from search_spaces.presets import overlay, preset_file, preset_names
from study.spec.paths import PATH_SETTINGS, PLUGIN_SETTINGS, find_plugins, resolve_paths, settings_in
from study.spec.yaml_io import parse_yaml, read_yaml
from trainables import plugins
from trainables.config import Seed
from trainables.errors import InputError, suggestion
from trainables.storage.migration import FORMAT, migrate_study_file, require_format
from trainables.validation import Section, existing_path, validate

BASELINE = "baseline"
# For a rate, unless `confirm.margin` says otherwise.
DEFAULT_MARGIN = 0.01


class Bounds(Section):
    at_least: float | None = None
    at_most: float | None = None
    # How much worse than the baseline's the score may be: as a difference, and as a share of the baseline's.
    max_loss: NonNegativeFloat | None = None
    max_loss_share: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.at_least is None and self.at_most is None and not self.is_relative:
            raise ValueError("give at_least, at_most, max_loss or max_loss_share.")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("no score can meet this, since at_least is above at_most.")
        return self

    @property
    def is_relative(self) -> bool:
        return self.max_loss is not None or self.max_loss_share is not None

    def excess(self, score: float, baseline: float | None, sign: int) -> float:
        """By how much the bounds are missed. The relative ones count once the `baseline`'s score is known."""
        excesses = []
        if self.at_least is not None:
            excesses.append(self.at_least - score)
        if self.at_most is not None:
            excesses.append(score - self.at_most)
        if baseline is not None and self.max_loss is not None:
            excesses.append(sign * (baseline - score) - self.max_loss)
        if baseline is not None and self.max_loss_share is not None:
            excesses.append(sign * (baseline - score) - self.max_loss_share * abs(baseline))
        return max(excesses, default=0.0)

    def __str__(self) -> str:
        words = {
            "at_least": "at least {:g}",
            "at_most": "at most {:g}",
            "max_loss": "at most {:g} worse than the baseline's",
            "max_loss_share": "at most {:.1%} worse than the baseline's",
        }
        return " and ".join(words[name].format(bound) for name, bound in self if bound is not None)


class Search(Section):
    trials: PositiveInt = 24
    # For the whole study. The search ends early enough for the confirm round.
    hours: PositiveFloat | None = None
    metric: str | None = None
    sampler: Literal["auto", "gp", "tpe", "random", "grid"] = "auto"
    prune: bool = False
    objectives: tuple[str, ...] = ()
    # From the Pareto front: the best on one objective, or on a weighted sum of them.
    pick: Annotated[
        dict[str, PositiveFloat],
        BeforeValidator(lambda pick: {pick: 1} if isinstance(pick, str) else pick, str | dict[str, float]),
    ] = Field(default_factory=dict)
    constraints: dict[str, Bounds] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if len(set(self.objectives)) > 1 and not self.pick:
            raise ValueError(
                f"several objectives need a rule to pick from their front, such as `pick: {self.objectives[0]}`."
            )
        if self.prune and (len(self.objectives) > 1 or self.constraints):
            raise ValueError("pruning goes by one metric, so it cannot be used with several objectives or constraints.")
        return self

    @property
    def leading_metric(self) -> str | None:
        """What curves, epoch selection and by default the verdict go by."""
        return self.metric or next(iter((*self.pick, *self.objectives)), None)


class Confirm(Section):
    seeds: NonNegativeInt = 5
    metric: str | None = None
    compare: tuple[tuple[str, str], ...] = ()
    # Differences smaller than this do not matter.
    margin: PositiveFloat | None = None


class Resources(Section):
    """What is left out is chosen from the machines."""

    # For each of a trial's workers.
    cpus: PositiveFloat | None = None
    # For each trial. With more than one, it has a worker for each.
    gpus: NonNegativeFloat | None = None
    workers: PositiveInt | None = None
    # The most trials at a time.
    at_once: PositiveInt | None = None
    # For a cluster to start a node that fits a trial.
    wait_minutes: NonNegativeFloat | None = None
    # A trial fails once it has made no progress for so long.
    stall_minutes: PositiveFloat = 60.0

    @property
    def team_size(self) -> int:
        return self.workers or math.ceil(self.gpus or 1)

    @model_validator(mode="after")
    def _one_gpu_each(self) -> Self:
        if self.gpus and max(self.gpus, self.team_size) > 1 and self.gpus != self.team_size:
            raise ValueError(
                f"each of a trial's workers takes one whole GPU. Set gpus to {self.team_size}, or to 0 for CPUs."
            )
        return self


class Privacy(Section):
    # Whether pictures of the data, and its images' names, may leave the study's own location.
    share_images: bool = False
    # Whether the study's own report shows pictures of the data.
    report_pictures: bool = True


class StudyFile(Section):
    """`data`, `model`, `train` and `arms` stay as written, ranges included. The task checks them."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    task: str
    data: dict[str, Any]
    model: dict[str, Any] = Field(default_factory=dict)
    train: dict[str, Any] = Field(default_factory=dict)
    arms: dict[str, dict[str, Any]] = Field(default_factory=dict)
    search: Search = Search()
    confirm: Confirm = Confirm()
    resources: Resources = Resources()
    privacy: Privacy = Privacy()
    seed: Seed = 0
    format_version: PositiveInt = FORMAT

    def section(self, name: str, arm: str) -> dict[str, Any]:
        """`model` or `train`, with the arm's own settings laid over it."""
        return overlay(getattr(self, name), self.arms.get(arm, {}).get(name) or {})

    def plugin_names(self) -> list[tuple[str, str]]:
        """Each with the key that it stands at."""
        named = [
            ("task", self.task),
            *((f"arms.{arm}", name) for arm, methods in self.arms.items() for name in methods),
        ]
        return [
            (key, name) for key, name in named + settings_in(dict(self), PLUGIN_SETTINGS) if plugins.is_plugin(name)
        ]


class PartlyWrongError(InputError):
    """`rest` is the study without the sections that the message names. It may have further faults."""

    def __init__(self, message: str, rest: StudyFile) -> None:
        super().__init__(message)
        self.rest = rest


def load_study_file(path: Path, overrides: Sequence[str] = ()) -> StudyFile:
    """Paths in the file are relative to the file, and those in overrides to the working folder."""
    path = path.expanduser()
    if not path.is_file() and (str(path) in preset_names() or (len(path.parts) == 1 and not path.suffix)):
        content = {"preset": str(path)}
    else:
        content = read_yaml(existing_path(path.absolute(), "study file"))
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold keys and values, starting with `task` and `data`.")
    return study_from(content, path, overrides)


def study_from(content: dict[str, Any], path: Path, overrides: Sequence[str] = ()) -> StudyFile:
    """The study that a file at `path` with this `content` describes."""
    content = copy.deepcopy(content)
    # Before anything else, since a newer file's keys would be called unknown.
    if isinstance(version := content.get("format_version"), int | float):
        require_format(path, version)
    resolve_paths(content, path.absolute().parent)
    content = _on_preset(content)
    for override in overrides:
        apply_override(content, override)
    content, notices = migrate_study_file(content)
    for notice in notices:
        logging.getLogger(__name__).warning(notice)
    resolve_paths(content, Path.cwd())
    plugins.search_in(find_plugins(content, [path.absolute().parent, Path.cwd()]))
    # A heading with nothing under it means the same as no heading.
    sections = {key: value for key, value in content.items() if value is not None}
    try:
        return validate(StudyFile, {"name": path.stem, **sections})
    except InputError as error:
        faulty = {re.split(r"[.:]", line)[0] for line in str(error).split("\n")}
        rest = {"name": path.stem} | {key: value for key, value in sections.items() if key not in faulty}
        with suppress(ValidationError):
            raise PartlyWrongError(str(error), StudyFile.model_validate(rest)) from None
        raise


def _on_preset(content: dict[str, Any]) -> dict[str, Any]:
    """`content` laid over the preset that it names. Its arms replace the preset's."""
    if (name := content.pop("preset", None)) is None:
        return content
    if name not in preset_names():
        raise InputError(
            f"preset: there is no preset or study file called '{name}'. {suggestion(name, preset_names())}"
        )
    base = _on_preset(read_yaml(preset_file(name)))
    return overlay(base | ({"arms": {}} if "arms" in content else {}), content)


def apply_override(content: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    *sections, name = names = tuple(re.split(r"\.(?!py:)", key.strip()))
    if not equals or not all(names):
        raise InputError(f"--set {override}: expected key=value, such as train.epochs=5.")
    section = content
    for part in sections:
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise InputError(f"--set {override}: '{part}' is a value, not a section.")
    is_path = (names[2:] if names[0] == "arms" else names) in PATH_SETTINGS and text != "null"
    section[name] = text if is_path else parse_yaml(text, f"--set {key}")
