"""YAML 1.2, in which `1e-3` is a number and a repeated key is an error."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from trainables.data.files.text import read_text
from trainables.errors import InputError

LARGEST_FILE = 100_000
DEEPEST_NESTING = 20
MOST_VALUES = 50_000


class _DatesAsText(SafeConstructor):
    """A study may be named after a day."""


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over {LARGEST_FILE // 1000} kB, the limit for a study file.")
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _DatesAsText
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            _require_shallow(depth, origin)
        return _expanded(yaml.load(text), origin, iter(range(MOST_VALUES)), 0)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(f"{place}: {getattr(error, 'problem', None) or error}") from None


def _require_shallow(depth: int, origin: str) -> None:
    if depth > DEEPEST_NESTING:
        raise InputError(f"{origin} is nested more than {DEEPEST_NESTING} levels deep.")


def _expanded(content: Any, origin: str, allowance: Iterator[int], depth: int) -> Any:
    """A copy in which aliases share nothing, so that overriding one place changes no other."""
    _require_shallow(depth, origin)
    if next(allowance, None) is None:
        raise InputError(f"{origin} holds more than {MOST_VALUES} values.")
    if isinstance(content, dict):
        return {key: _expanded(value, origin, allowance, depth + 1) for key, value in content.items()}
    if isinstance(content, list):
        return [_expanded(value, origin, allowance, depth + 1) for value in content]
    return content


def dump_yaml(content: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(content, text)
    return text.getvalue()
