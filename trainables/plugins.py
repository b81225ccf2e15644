"""Users' own code, named as `file.py:Name` or `module:Name`."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from modulefinder import ModuleFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from trainables.errors import InputError, suggestion
from trainables.storage.files import file_digest

Found = TypeVar("Found")

PLUGIN_NAME = r"(.+\.py|[\w.]+):[^\W\d]\w*"
PLUGIN_MODULE = "fairtrial_plugin_"
FAIRTRIAL_PACKAGES = ("study", "trainables", "search_spaces")

# Where this process looks for plug-ins and for the modules that they import.
_folders: list[Path] = []
# The packages of the plug-ins that were named as modules.
_packages: set[str] = set()


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(PLUGIN_NAME, name) is not None


def search_in(folders: Iterable[Path]) -> None:
    """Forget what was imported from the folders before these, so that one study's code never serves another."""
    for name in _local_modules():
        del sys.modules[name]
    for folder in _folders:
        # The last of them: a script's own folder is also first on its path, and must stay so.
        del sys.path[-1 - sys.path[::-1].index(str(folder))]
    _folders[:] = dict.fromkeys(folders)
    # Last on the path, so that a user's `study.py` or `random.py` hides nothing.
    sys.path.extend(map(str, _folders))
    importlib.invalidate_caches()


def folders() -> list[Path]:
    return list(_folders)


def used_files() -> dict[str, Path]:
    """The users' files that have been imported, or that those may import later, by their path from their folder."""
    return _with_imports(_local_modules())


def files_behind(names: Iterable[str]) -> set[str]:
    """Those of `used_files` that these plug-ins are in, or import."""
    modules = {_module_of(name, "").__name__ for name in names}
    return set(_with_imports({name: found for name, found in _local_modules().items() if name in modules}))


def raised(error: BaseException) -> bool:
    """Whether it comes from a plug-in, or from a library that a plug-in has called without fairtrial in between."""
    local = _local_modules()
    for frame, _ in reversed([*traceback.walk_tb(error.__traceback__)]):
        module = frame.f_globals.get("__name__", "")
        if (package := module.partition(".")[0]) in FAIRTRIAL_PACKAGES:
            return False
        if module in local or module.startswith(PLUGIN_MODULE) or package in _packages:
            return True
    return False


def _with_imports(loaded: Mapping[str, tuple[str, Path]]) -> dict[str, Path]:
    finder = ModuleFinder([*map(str, _folders)], excludes=list(FAIRTRIAL_PACKAGES))
    for name, (_, path) in loaded.items():
        try:
            if name.startswith(PLUGIN_MODULE):
                finder.run_script(str(path))
            else:
                finder.import_hook(name)
        except (SyntaxError, ImportError) as error:
            raise InputError(f"{path} imports a module that cannot be loaded: {error}") from None
    # A user's `random.py` is not what `import random` gives.
    named = {
        name: getattr(module, "__file__", None)
        for name, module in finder.modules.items()
        if name != "__main__" and _is_local_package(name.partition(".")[0])
    }
    return dict(sorted([*loaded.values(), *_local(named).values()]))


def lookup(name: str, built_in: Mapping[str, Found], key: str, what: str) -> Found:
    if name in built_in:
        return built_in[name]
    if not is_plugin(name):
        raise InputError(f"{key}: unknown {what} '{name}'. {suggestion(name, built_in)}")
    return load(name, key)


def lookup_class(name: str, built_in: Mapping[str, type[Found]], base: type, key: str, what: str) -> type[Found]:
    found = lookup(name, built_in, key, what)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{key}: {name} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def load(name: str, key: str) -> Any:
    (source, _, attribute), module = name.rpartition(":"), _module_of(name, key)
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"{key}: {source} has no '{attribute}'. {suggestion(attribute, public)}")
    return getattr(module, attribute)


def _module_of(name: str, key: str) -> ModuleType:
    source = name.rpartition(":")[0]
    try:
        if source.endswith(".py"):
            return _import_file(source, key)
        _packages.add(source.partition(".")[0])
        return importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{key}: importing {source} failed with {type(error).__name__}: {error}") from None


def _import_file(file: str, key: str) -> ModuleType:
    path = next((folder / file for folder in _folders if (folder / file).is_file()), None)
    if path is None:
        raise InputError(f"{key}: there is no file {file} in {' or '.join(map(str, _folders))}.")
    # Not under its own name, which may be that of an installed package.
    name = PLUGIN_MODULE + file_digest(path)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # From the source itself: cached bytecode can outlive an edit that keeps the file's size.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_local_package(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and bool(_local({name: spec.origin}) or spec.origin is None)


def _local_modules() -> dict[str, tuple[str, Path]]:
    # A copy, since other threads import meanwhile.
    modules = sys.modules.copy()
    return _local({name: getattr(module, "__dict__", {}).get("__file__") for name, module in modules.items()})


def _local(files: Mapping[str, object]) -> dict[str, tuple[str, Path]]:
    """A module is local if its name leads to its file from one of the folders. Those of a `.venv` are not."""
    local = {}
    for name, file in files.items():
        if not isinstance(file, str) or name.partition(".")[0] in (*FAIRTRIAL_PACKAGES, "__main__"):
            continue
        stem = Path(file).stem if name.startswith(PLUGIN_MODULE) else name.replace(".", "/")
        for folder in _folders:
            for relative in (f"{stem}.py", f"{stem}/__init__.py"):
                if file == f"{folder}/{relative}":
                    local[name] = (relative, Path(file))
    return local
