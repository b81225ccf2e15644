"""A study's arms: the space that each searches, and the run at each point of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from search_spaces.ranges import Choice, Dimension, SpaceError
from search_spaces.space import Point, SettingPath, Space, varying_paths
from study.spec.study_file import BASELINE, StudyFile
from trainables.config import RunConfig
from trainables.errors import Faults, InputError
from trainables.regularizers import build_regularizer, regularizer_named
from trainables.tasks import parse_config, task_named, without_corrections
from trainables.training.hardware import CHOSEN_ONCE
from trainables.validation import flatten, takes_integers

SHARED_SECTIONS = ("model", "train")


class Arm:
    def __init__(self, name: str, methods: Mapping[str, Any], file: StudyFile) -> None:
        self.name, self.file = name, file
        self.own = {section: methods[section] for section in SHARED_SECTIONS if methods.get(section)}
        methods = {method: settings for method, settings in methods.items() if method not in SHARED_SECTIONS}
        self.methods = list(methods)
        for section, settings in self.own.items():
            if not isinstance(settings, dict):
                raise InputError(f"arms.{name}.{section}: expected keys and values, got {settings!r}.")
        if once := [setting for setting in CHOSEN_ONCE if setting in self.own.get("train", {})]:
            raise InputError(f"arms.{name}.train.{once[0]}: this is chosen once for a study, so all arms share it.")
        template: dict[str, Any] = {section: file.section(section, name) for section in SHARED_SECTIONS}
        for method, settings in methods.items():
            if settings in ({}, None):
                settings = regularizer_named(method, f"arms.{name}").default_space(task_named(file.task).offers)
            template[method] = settings
        self.space = Space(template, self._key_of)
        if sections := [path for path in self.space.varying if len(path) == 1]:
            raise InputError(f"{self._key_of(sections[0])}: put the range or choice on a setting inside this section.")
        if fixed := [setting for setting in CHOSEN_ONCE if ("train", setting) in self.space.varying]:
            raise InputError(f"train.{fixed[0]}: this is chosen once for a study, so it cannot vary.")
        self.extremes = [self.config(point) for point in self.space.extremes()]
        self.space.mark_integers(self._takes_integers)

    def values(self, point: Point, seed: int) -> dict[str, Any]:
        """The run at `point`, not yet checked."""
        filled = self.space.fill(point)
        return {
            "task": self.file.task,
            "data": self.file.data,
            **{section: filled[section] for section in SHARED_SECTIONS},
            "regularizers": {method: filled[method] for method in self.methods},
            "metric": search_metric(self.file),
            "seed": seed,
        }

    def config(self, point: Point, seed: int | None = None) -> RunConfig:
        with self.blamed():
            return parse_config(self.values(point, self.file.seed if seed is None else seed), f"arms.{self.name}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """A fault in one of the arm's own settings is named where the file has it."""
        try:
            yield
        except InputError as error:
            keys = [re.escape(f"{section}.{key}") for section, settings in self.own.items() for key in settings]
            own = "|".join([*keys, *(f"{section}:" for section in self.own)])
            if not own or not re.search(rf"^({own})", str(error), re.MULTILINE):
                raise
            raise InputError(
                re.sub(rf"^(?={own})", lambda _: f"arms.{self.name}.", str(error), flags=re.MULTILINE)
            ) from None

    @cached_property
    def default_point(self) -> Point:
        """Each searched setting at its default, or if the space lacks that, at its middle or its first option."""
        defaults: dict[str, Any] = {}
        # A plug-in's setting may have no default, and a default may clash with a setting that is fixed.
        with suppress(InputError):
            config = self.config({})
            sections = {name: getattr(config, name) for name in SHARED_SECTIONS} | config.regularizers
            defaults = flatten({name: each.model_dump(mode="json") for name, each in sections.items()})
            defaults["train.lr"] = config.train.peak_lr

        def pick(name: str, dimension: Dimension) -> Any:
            default = defaults.get(name.partition("[")[0])
            if isinstance(dimension, Choice):
                return next((option for option in dimension.options if option == default), dimension.options[0])
            if not isinstance(default, int | float) or not dimension.low <= default <= dimension.high:
                return dimension.at_share(0.5)
            stepped = dimension.step or dimension.integer
            return dimension.at_share(dimension.share_of(default)) if stepped else float(default)

        return self.space.draw(pick)

    @property
    def needs(self) -> set[str]:
        methods = (build_regularizer(*entry) for config in self.extremes for entry in config.regularizers.items())
        return {need for method in methods for need in method.needs()}

    @property
    def corrects(self) -> bool:
        """Whether a method acts after training, where the curves show nothing of it."""
        return without_corrections(self.extremes[0]) != self.extremes[0]

    @property
    def shared_training(self) -> str | None:
        """Names the training if all the arm's runs on a seed share it, with each other and maybe with other arms."""
        first, *others = map(without_corrections, self.extremes)
        return repr(first) if all(other == first for other in others) else None

    def ranges(self) -> dict[str, Any]:
        """Every range and choice as it would be written, by its key in the study file."""
        return {self._key_of(path): setting.written() for path, setting in self.space.varying.items()}

    def _key_of(self, path: SettingPath) -> str:
        return ".".join(path if path[0] in SHARED_SECTIONS else ("arms", self.name, *path))

    def _takes_integers(self, path: SettingPath) -> bool | None:
        config = self.extremes[0]
        section = getattr(config, path[0]) if path[0] in SHARED_SECTIONS else config.regularizers[path[0]]
        return takes_integers(type(section), path[1:])


def search_metric(file: StudyFile) -> str:
    return file.search.leading_metric or task_named(file.task).default_metric(file.data.get("format"))


def build_arms(file: StudyFile) -> dict[str, Arm]:
    """The baseline comes first."""
    if file.arms.get(BASELINE):
        raise InputError(
            f"arms.{BASELINE}: the baseline has no methods. It takes the file's own settings, so rename this arm."
        )
    # A class may be called `low` or `high`, so its share is no range.
    fixed = {key: value for key, value in file.data.items() if key not in ("bias", "options", "classes", "exclude")}
    with _as_input_error():
        if varying := varying_paths({"data": fixed}):
            raise InputError(f"{'.'.join(varying[0])}: the data cannot vary, because all trials must share it.")
    arms, faults = {}, Faults()
    for name, methods in {BASELINE: {}, **file.arms}.items():
        with faults.noted(), _as_input_error():
            arms[name] = Arm(name, methods, file)
    faults.raise_any()
    return arms


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except SpaceError as error:
        raise InputError(str(error)) from None
