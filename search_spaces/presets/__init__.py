"""The papers' studies, as study files that lack only a data path."""

from pathlib import Path
from typing import Any

from search_spaces.ranges import VARYING_KEYS

FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def preset_file(name: str) -> Path:
    return FOLDER / f"{name}.yaml"


def overlay(base: Any, changes: Any) -> Any:
    """Sections merge key by key. Values, lists, ranges and choices are replaced whole."""
    if not all(isinstance(each, dict) and not each.keys() & VARYING_KEYS for each in (base, changes)):
        return changes
    return base | {key: overlay(base.get(key), value) for key, value in changes.items()}
