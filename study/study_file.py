"""Reading a study file, with the command line's overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from search_spaces.presets import overlay, preset_file, preset_names
from study.yaml_io import parse_yaml, read_yaml
from trainables.config import Seed
from trainables.errors import InputError, suggestion
from trainables.models.weights import HUB_PREFIX
from trainables.validation import Section, existing_path, validate

BASELINE = "baseline"
PATH_SETTINGS = (("data", "path"), ("data", "reference"), ("data", "labelled"), ("model", "weights"))


class Search(Section):
    trials: PositiveInt = 24
    metric: str | None = None
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    prune: bool = False


class Confirm(Section):
    seeds: NonNegativeInt = 5
    metric: str | None = None
    compare: tuple[tuple[str, str], ...] = ()


class Resources(Section):
    """For each trial. What is left out is chosen from the machine."""

    cpus: PositiveFloat | None = None
    gpus: NonNegativeFloat | None = None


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
    seed: Seed = 0


def load_study_file(path: Path, overrides: Sequence[str] = ()) -> StudyFile:
    """Paths in the file are relative to the file, and those in overrides to the working folder."""
    path = path.expanduser()
    if not path.is_file() and (str(path) in preset_names() or (len(path.parts) == 1 and not path.suffix)):
        content = {"preset": str(path)}
    else:
        content = read_yaml(existing_path(path.absolute(), "study file"))
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold keys and values, starting with `task` and `data`.")
    _resolve_paths(content, path.absolute().parent)
    content = _on_preset(content)
    for override in overrides:
        _apply(content, override)
    _resolve_paths(content, Path.cwd())
    # A heading with nothing under it means the same as no heading.
    sections = {key: value for key, value in content.items() if value is not None}
    return validate(StudyFile, {"name": path.stem, **sections})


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


def _apply(content: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    *sections, name = names = tuple(key.strip().split("."))
    if not equals or not all(names):
        raise InputError(f"--set {override}: expected key=value, such as train.epochs=5.")
    section = content
    for part in sections:
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise InputError(f"--set {override}: '{part}' is a value, not a section.")
    is_path = names in PATH_SETTINGS and text != "null"
    section[name] = text if is_path else parse_yaml(text, f"--set {key}")


def _resolve_paths(content: dict[str, Any], folder: Path) -> None:
    def resolved(written: Any) -> Any:
        if isinstance(written, dict) and isinstance(written.get("choice"), list):
            return {**written, "choice": [resolved(option) for option in written["choice"]]}
        if not isinstance(written, str | int) or str(written).startswith(HUB_PREFIX):
            return written
        return str((folder / Path(str(written).replace("\\", "/")).expanduser()).resolve())

    for name, key in PATH_SETTINGS:
        if isinstance(section := content.get(name), dict) and key in section:
            section[key] = resolved(section[key])
