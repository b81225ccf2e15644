"""Typed sections of a study file, and plain messages for what does not fit them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from trainables.errors import InputError, UnreachableError, suggestion


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def unused_settings(self) -> set[str]:
        """Those that have no effect, given the values of the others."""
        return set()


SectionT = TypeVar("SectionT", bound=Section)


def validate(section: type[SectionT], values: Any, key: str = "") -> SectionT:
    """Build `section` from `values`, which stand at `key` in the study file."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
    # An unknown key is usually the cause of a missing one, so it is named instead.
    unknown = {problem["loc"][:-1] for problem in problems if problem["type"] == "extra_forbidden"}
    by_setting: dict[tuple[Any, ...], str] = {}
    for problem in sorted(problems, key=lambda problem: problem["type"] != "extra_forbidden"):
        location = problem["loc"]
        if problem["type"] != "missing" or location[:-1] not in unknown:
            # A value that fits no part of a union has a problem for each.
            setting = location if problem["type"] == "extra_forbidden" else _setting_at(section, location)
            by_setting.setdefault(setting, _explain(section, problem, key))
    raise InputError("\n".join(by_setting.values()))


def with_defaults(section: Section) -> dict[str, Any]:
    """Its settings as JSON values. An unused one is left out, unless it differs from its default."""
    values = section.model_dump(mode="json")
    values |= {name: with_defaults(inner) for name, inner in section if isinstance(inner, Section)}
    left_out = section.unused_settings() - section.model_dump(exclude_defaults=True).keys()
    return {name: value for name, value in values.items() if name not in left_out}


def takes_integers(section: type[BaseModel], location: tuple[str, ...]) -> bool | None:
    """By the setting's annotation. None where it has no type of its own, as in `options`."""
    parts = set(filter(lambda part: isinstance(part, type), _parts(_annotation_at(section, location))))
    return None if Any in parts or not parts & {int, float} else float not in parts


def flatten(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted names."""
    flat: dict[str, Any] = {}
    for name, value in section.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def _explain(section: type[BaseModel], problem: Mapping[str, Any], prefix: str) -> str:
    location, kind, given = problem["loc"], problem["type"], problem["input"]
    key = ".".join(str(part) for part in (prefix, *location) if part != "")
    if kind == "extra_forbidden":
        known = [name for owner in _sections(_annotation_at(section, location[:-1])) for name in owner.model_fields]
        return f"{key}: unknown key. {suggestion(location[-1], known)}"
    if kind == "missing":
        return f"{key}: this key is required."
    if kind == "literal_error":
        parts = _parts(_annotation_at(section, location))
        options = [value for part in parts if get_origin(part) is Literal for value in get_args(part)]
        return f"{key}: '{given}' is not allowed. {suggestion(given, options)}"
    if kind == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    if kind in ("model_type", "dict_type"):
        return f"{key or 'The study file'}: expected keys and values, got {given!r}."
    return f"{key}: {problem['msg'].removeprefix('Input ')}, got {given!r}."


def _setting_at(section: type[BaseModel], location: tuple[Any, ...]) -> tuple[Any, ...]:
    """The start of `location` that names settings."""
    for depth, name in enumerate(location):
        if not any(name in owner.model_fields for owner in _sections(_annotation_at(section, location[:depth]))):
            return location[:depth]
    return location


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _sections(annotation: Any) -> list[type[BaseModel]]:
    return [part for part in _parts(annotation) if isinstance(part, type) and issubclass(part, BaseModel)]


def _annotation_at(annotation: Any, location: tuple[Any, ...]) -> Any:
    for name in location:
        for owner in _sections(annotation):
            if name in owner.model_fields:
                annotation = owner.model_fields[name].annotation
    return annotation


def existing_path(path: Path | None, key: str) -> Path:
    """Return `path`, or name its first missing part and the nearest thing beside it."""
    if path is None:
        raise InputError(f"{key}: this key is required.")
    if path.exists():
        return path
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    beside = sorted(entry.name for entry in missing.parent.glob("[!.]*"))
    raise UnreachableError(
        f"{key}: {path} does not exist. {missing.parent} has no '{missing.name}'. {suggestion(missing.name, beside)}"
    )


def existing_folder(path: Path | None, key: str) -> Path:
    folder = existing_path(path, key)
    if not folder.is_dir():
        raise InputError(f"{key}: {folder} is a file, but this format reads a folder.")
    return folder
