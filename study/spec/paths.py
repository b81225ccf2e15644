"""The files that a study file names: data, weights and plug-ins."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainables.conventions import HUB_PREFIX
from trainables.errors import InputError
from trainables.plugins import is_plugin
from trainables.storage.location import absolute, locate

PATH_SETTINGS = (("data", "path"), ("data", "reference"), ("data", "labelled"), ("model", "weights"))
PLUGIN_SETTINGS = (("data", "format"), ("model", "name"), ("train", "augment", "transform"))
# These name a published model, or else a folder.
MODEL_SETTINGS = (("model", "name"), ("distil", "teacher"))

# Each is found in the file itself, and in each arm.
Settings = tuple[tuple[str, ...], ...]


def resolve_paths(content: dict[str, Any], folder: Path) -> None:
    def resolved(written: Any) -> Any:
        if not isinstance(written, str | int) or str(written).startswith(HUB_PREFIX):
            return written
        return str(locate(str(written)) if "://" in str(written) else _from(folder, str(written)))

    def if_a_folder(written: Any) -> Any:
        if not isinstance(written, str) or is_plugin(written):
            return written
        path = _from(folder, written)
        is_model = any((path / name).is_file() for name in ("config.json", "model.json"))
        return str(path) if is_model or written.startswith((".", "~")) else written

    _rewrite(content, PATH_SETTINGS, resolved)
    _rewrite(content, MODEL_SETTINGS, if_a_folder)


def find_plugins(content: dict[str, Any], folders: list[Path]) -> list[Path]:
    """The folders to import from. Plug-in files are renamed to their bare names, so a study can move with its code."""
    files: dict[str, Path] = {}
    modules = []

    def bare(written: Any) -> Any:
        if not is_plugin(written):
            return written
        source, _, attribute = written.rpartition(":")
        if not source.endswith(".py"):
            modules.append(source)
            return written
        candidates = [_from(folder, source).resolve() for folder in folders]
        path = next((each for each in candidates if each.is_file()), candidates[0])
        if files.setdefault(path.name, path) != path:
            raise InputError(f"The plug-ins {files[path.name]} and {path} share a name. Rename one.")
        return f"{path.name}:{attribute}"

    _rewrite(content, PLUGIN_SETTINGS, bare)
    if "task" in content:
        content["task"] = bare(content["task"])
    arms = content.get("arms")
    for name, methods in arms.items() if isinstance(arms, dict) else ():
        if isinstance(methods, dict):
            content["arms"][name] = {bare(method): settings for method, settings in methods.items()}
    searched = [path.parent for path in files.values()] + (folders if modules else [])
    for name, path in files.items():
        for other in (folder / name for folder in searched):
            if other.is_file() and other.resolve() != path:
                raise InputError(f"The plug-in {path} could be mistaken for {other}. Rename one.")
    return searched


def settings_in(content: dict[str, Any], settings: Settings) -> list[tuple[str, Any]]:
    """Every value that the `settings` may take, each with its key."""
    found = []
    for setting in settings:
        values: list[Any] = []
        _rewrite(copy.deepcopy(content), (setting,), values.append)
        found += [(".".join(setting), value) for value in values]
    return found


def _from(folder: Path, written: str) -> Path:
    return absolute(Path(written.replace("\\", "/")), folder)


def _rewrite(content: dict[str, Any], settings: Settings, change: Callable[[Any], Any]) -> None:
    def changed(written: Any) -> Any:
        if isinstance(written, dict) and isinstance(written.get("choice"), list):
            return written | {"choice": [change(option) for option in written["choice"]]}
        if isinstance(written, dict) and isinstance(written.get("cases"), dict):
            return written | {"cases": {value: changed(case) for value, case in written["cases"].items()}}
        return change(written)

    arms = content.get("arms")
    for top in (content, *(arms.values() if isinstance(arms, dict) else ())):
        for *names, key in settings:
            section = top
            for name in names:
                section = section.get(name) if isinstance(section, dict) else None
            if isinstance(section, dict) and key in section:
                section[key] = changed(section[key])
