"""Nested settings of which some vary."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from search_spaces.ranges import LONGEST_LIST, Cases, Choice, Dimension, Range, SpaceError, parse_setting

SettingPath = tuple[str, ...]
# A value for each varying setting, by its dotted name.
Point = dict[str, Any]
# A point in numbers: how far along each range it lies, from 0 to 1, and a 1 for each `NAME=OPTION` that it takes.
Position = dict[str, float]


class Space:
    def __init__(self, template: Mapping[str, Any], key_of: Callable[[SettingPath], str] = ".".join) -> None:
        """`key_of` says where a setting stands in the study file, for messages."""
        self.template = template
        found = dict(_varying(template, (), key_of))
        # A setting with cases comes after the one that it depends on.
        self.varying = dict(sorted(found.items(), key=lambda entry: (isinstance(entry[1], Cases), entry[0])))
        for path, setting in self.varying.items():
            if isinstance(setting, Cases):
                self._settle_cases(path, setting, key_of(path))

    @property
    def has_range(self) -> bool:
        cases = (each.cases.values() if isinstance(each, Cases) else [each] for each in self.varying.values())
        return any(isinstance(dimension, Range) for dimensions in cases for dimension in dimensions)

    def draw(self, pick: Callable[[str, Dimension], Any]) -> Point:
        """Ask `pick` for each value. Each case of a setting has its own name, so a sampler learns them apart."""
        point: Point = {}
        for path in self.varying:
            point[".".join(path)] = pick(*self.dimension(path, point))
        return point

    def fill(self, point: Point) -> dict[str, Any]:
        """The template at `point`. A varying setting that `point` lacks is left out, and so takes its default."""
        filled = copy.deepcopy(dict(self.template))
        for path in self.varying:
            section = _at(filled, path[:-1])
            if (name := ".".join(path)) in point:
                section[path[-1]] = copy.deepcopy(point[name])
            else:
                del section[path[-1]]
        return filled

    def grid(self) -> list[Point] | None:
        """Every point, or None if there are too many to list."""
        points: list[Point] = [{}]
        for path in self.varying:
            extended: list[Point] = []
            for point in points:
                values = self.dimension(path, point)[1].values()
                if values is None or len(extended) + len(values) > LONGEST_LIST:
                    return None
                extended += [point | {".".join(path): value} for value in values]
            points = extended
        return points

    def extremes(self) -> list[Point]:
        """Points that between them hold every choice and both ends of every range."""
        points = [self._draw_with({})]
        for path, setting in self.varying.items():
            dimensions = setting.cases.items() if isinstance(setting, Cases) else [(None, setting)]
            for case, dimension in dimensions:
                fixed = {".".join((*path[:-1], setting.by)): case} if isinstance(setting, Cases) else {}
                points += [self._draw_with(fixed) | {".".join(path): value} for value in dimension.extremes()]
        return [point for position, point in enumerate(points) if point not in points[:position]]

    def position(self, point: Point) -> Position:
        position: Position = {}
        for path in self.varying:
            name, dimension = ".".join(path), self.dimension(path, point)[1]
            if isinstance(dimension, Range):
                position[name] = dimension.share_of(point[name])
            else:
                position[f"{name}={json.dumps(point[name], sort_keys=True)}"] = 1.0
        return position

    def mark_integers(self, is_integer: Callable[[SettingPath], bool | None]) -> None:
        """Say which settings take integers. For None, a range is one of integers if it is written with integers."""

        def marked(dimension: Dimension, integer: bool) -> Dimension:
            return replace(dimension, integer=integer) if isinstance(dimension, Range) else dimension

        for path, setting in self.varying.items():
            if (integer := is_integer(path)) is None:
                continue
            if isinstance(setting, Cases):
                cases = {key: marked(case, integer) for key, case in setting.cases.items()}
                self.varying[path] = replace(setting, cases=cases)
            else:
                self.varying[path] = marked(setting, integer)

    def _draw_with(self, fixed: Point) -> Point:
        return self.draw(lambda name, dimension: fixed.get(name, dimension.extremes()[0]))

    def dimension(self, path: SettingPath, point: Point) -> tuple[str, Dimension]:
        setting, name = self.varying[path], ".".join(path)
        if not isinstance(setting, Cases):
            return name, setting
        parent = (*path[:-1], setting.by)
        case = point[".".join(parent)] if parent in self.varying else _at(self.template, parent)
        return f"{name}[{case}]", setting.cases[case]

    def _settle_cases(self, path: SettingPath, setting: Cases, key: str) -> None:
        section = _at(self.template, path[:-1])
        parent = self.varying.get((*path[:-1], setting.by), Choice([section.get(setting.by)]))
        if setting.by not in section or not isinstance(parent, Choice):
            raise SpaceError(f"{key}.by: '{setting.by}' must be given beside it, as a value or a choice.")
        cases = {}
        for value in parent.options:
            # The last that matches, so that an override wins over the file's own case.
            matching = [case for written, case in setting.cases.items() if _names(written, value)]
            if not matching:
                raise SpaceError(f"{key}.cases: there is no case for {setting.by} = {value!r}.")
            cases[value] = matching[-1]
        self.varying[path] = replace(setting, cases=cases)


def _names(key: Any, value: Any) -> bool:
    """Whether a key of `cases` stands for `value`. JSON and `--set` turn a key such as 32 or null into text."""
    if isinstance(value, list | dict):
        return False
    if isinstance(key, str) == isinstance(value, str):
        return key == value
    text, other = (key, value) if isinstance(key, str) else (value, key)
    with suppress(ValueError):
        return text == str(other) or json.loads(text) == other
    return False


def varying_paths(template: Mapping[str, Any]) -> list[SettingPath]:
    return [path for path, _ in _varying(template, (), ".".join)]


def _varying(
    section: Mapping[str, Any], path: SettingPath, key_of: Callable[[SettingPath], str]
) -> Iterator[tuple[SettingPath, Dimension | Cases]]:
    for name, written in section.items():
        here = (*path, str(name))
        if setting := parse_setting(written, key_of(here)):
            yield here, setting
        elif isinstance(written, Mapping):
            yield from _varying(written, here, key_of)


def _at(section: Any, path: SettingPath) -> Any:
    for name in path:
        section = section[name]
    return section
