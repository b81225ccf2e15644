"""A study's arms: the space that each searches, and the run at each point of it."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from search_spaces.defaults import default_space
from search_spaces.ranges import SpaceError
from search_spaces.space import Point, SettingPath, Space, varying_paths
from study.spec.study_file import BASELINE, StudyFile
from trainables.config import RunConfig
from trainables.errors import InputError
from trainables.regularizers import build_regularizer, regularizer_named
from trainables.tasks import parse_config, task_named, without_corrections
from trainables.training.hardware import CHOSEN_ONCE

SHARED_SECTIONS = ("model", "train")


class Arm:
    def __init__(self, name: str, methods: Mapping[str, Any], file: StudyFile) -> None:
        self.name, self.file = name, file
        self.methods = list(methods)
        template: dict[str, Any] = {"model": file.model, "train": file.train}
        for method, settings in methods.items():
            if method in SHARED_SECTIONS:
                raise InputError(f"arms.{name}.{method}: an arm holds only methods. All arms share `{method}`.")
            if settings in ({}, None):
                settings = default_space(method, file.task) or regularizer_named(method, f"arms.{name}").search_space
            template[method] = settings
        self.space = Space(template, self._key_of)
        if whole := [path for path in self.space.varying if len(path) == 1]:
            raise InputError(f"{self._key_of(whole[0])}: put the range or choice on a setting inside this section.")
        for path in self.space.varying.keys() & {("train", setting) for setting in CHOSEN_ONCE}:
            raise InputError(f"{self._key_of(path)}: this is chosen once for a study, so it cannot vary.")
        self.extremes = [self.config(point) for point in self.space.extremes()]
        self.space.mark_integers(
            lambda path: None if "options" in path else isinstance(self.value_in(self.extremes[0], path), int)
        )

    def values(self, point: Point, seed: int) -> dict[str, Any]:
        """The run at `point`, not yet checked."""
        filled = self.space.fill(point)
        return {
            "task": self.file.task,
            "data": self.file.data,
            **{section: filled[section] for section in SHARED_SECTIONS},
            "regularizers": {method: filled[method] for method in self.methods},
            "metric": self.file.search.leading_metric
            or task_named(self.file.task).default_metric(self.file.data.get("format")),
            "seed": seed,
        }

    def config(self, point: Point) -> RunConfig:
        return parse_config(self.values(point, self.file.seed), f"arms.{self.name}")

    @property
    def needs(self) -> set[str]:
        methods = (build_regularizer(*entry) for config in self.extremes for entry in config.regularizers.items())
        return {need for method in methods for need in method.needs()}

    @property
    def corrects(self) -> bool:
        """Whether a method acts after training, where the curves show nothing of it."""
        return without_corrections(self.extremes[0]) != self.extremes[0]

    def identity(self) -> dict[str, Any]:
        """Every setting that differs from its default, and every range, by its key in the study file."""
        run = self.extremes[0].identity()
        methods = run.pop("regularizers", {})
        run["search"] = {"metric": run.pop("metric")}
        settings = flatten(run) | flatten(methods, f"arms.{self.name}.")
        for path, setting in self.space.varying.items():
            settings[self._key_of(path)] = setting.written()
        return settings | {f"arms.{self.name}": self.methods}

    def _key_of(self, path: SettingPath) -> str:
        return ".".join(path if path[0] in SHARED_SECTIONS else ("arms", self.name, *path))

    @staticmethod
    def value_in(config: RunConfig, path: SettingPath) -> Any:
        return reduce(lambda section, name: section.get(name) if section else None, path, config_in_full(config))


def build_arms(file: StudyFile) -> dict[str, Arm]:
    """The baseline comes first."""
    if file.arms.get(BASELINE):
        raise InputError(f"arms.{BASELINE}: the baseline has no methods. Give this arm another name.")
    try:
        # A class may be called `low` or `high`, so its share is no range.
        if varying := varying_paths(
            {"data": {key: own for key, own in file.data.items() if key not in ("bias", "options")}}
        ):
            raise InputError(f"{'.'.join(varying[0])}: the data cannot vary, because all trials must share it.")
        return {name: Arm(name, methods, file) for name, methods in {BASELINE: {}, **file.arms}.items()}
    except SpaceError as error:
        raise InputError(str(error)) from None


def config_in_full(config: RunConfig) -> Any:
    """Every setting with its default filled in, and the methods beside `model` and `train`."""
    settings = config.model_dump(mode="json", exclude={"regularizers"})
    settings["train"]["lr"] = config.train.peak_lr
    for name, own in config.regularizers.items():
        settings[name] = build_regularizer(name, own).settings.model_dump(mode="json")
    return settings


def flatten(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    def entries(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            if isinstance(value, Mapping):
                yield from entries(value, f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", value

    return dict(entries(section, prefix))
