"""Reading a data set once on each machine.

A whole reading is kept, with its splits and notes, for as long as its settings, the code, every file that it read and
every folder that it looked into stay as they were. When one differs, the reader runs again, and only new and changed
files are hashed and decoded.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import trainables
from trainables.config import DataSettings
from trainables.data.dataset import TaskData
from trainables.data.files.cache import is_cached
from trainables.data.files.listing import watch_below
from trainables.data.files.threads import in_threads
from trainables.data.files.unused import unused_file_notes
from trainables.data.files.versions import state_of
from trainables.data.intake import Intake, new_intake
from trainables.data.pickling import load, pickled, store, unpickled
from trainables.plugins import is_plugin
from trainables.storage.files import cache_folder, digest

# No reader goes by these, so a reading serves for any value of them.
FOR_THE_MODEL = {"size", "mean", "std", "crop_share", "bits", "fit_within", "reduced_decoding"}
SURVEYS_KEPT = 8


@dataclass
class Reading:
    code: str
    intake: Intake
    fingerprint: dict[str, str]
    # The files of the cache that its images lie in.
    in_cache: list[str]
    # Pickled apart, since it is loaded only if all the rest still holds.
    data: bytes


def read_once(
    task: str, settings: DataSettings, read: Callable[[Any], TaskData], for_user: bool, for_scoring_only: bool = False
) -> TaskData:
    """Notes depend on which settings were written out. Unless they are `for_user`, any such reading serves."""
    paths = [getattr(settings, key) for key in sorted(settings.path_keys())]
    places = digest([str(path.absolute()) for path in paths] or settings.format)
    # What a plug-in's result depends on is unknown, so it always runs.
    if is_plugin(task) or is_plugin(settings.format):
        with _knowing_files(places, paths) as log:
            log.for_scoring_only = for_scoring_only
            data = read(settings)
        return _finished(data, log)

    # The order of keys can matter, and JSON alone would not tell the key 1 from "1".
    values = [settings.model_dump_json(exclude=FOR_THE_MODEL), repr(settings.model_dump(exclude=FOR_THE_MODEL))]
    stem = digest([task, places, values, for_scoring_only])
    own = cache_folder() / "readings" / f"{stem}-{digest(sorted(settings.model_fields_set - FOR_THE_MODEL))}"
    for file in [own] if for_user else own.parent.glob(f"{stem}-*"):
        if recalled := _recalled(file):
            return recalled
    with _knowing_files(places, paths) as log:
        log.watched, log.for_scoring_only = {}, for_scoring_only
        for path in paths:
            watch_below(path)
        data = read(settings)
        log.settle()
        log.unused = unused_file_notes(paths, log.files.keys())
    fingerprint, in_cache = data.fingerprint(), log.in_cache
    log.in_cache = {}
    if log.watched is not None:
        with suppress(pickle.PicklingError):
            store(own, Reading(CODE, log, fingerprint, list(in_cache), pickled(data, in_cache)))
    return _finished(data, log, fingerprint)


def hash_once(file: Path) -> bytes:
    """The SHA-256 of a file that is no part of a data set."""
    with _knowing_files(digest(str(file.absolute())), []) as log:
        return log.hash(file)


def _finished(data: TaskData, log: Intake, fingerprint: dict[str, str] | None = None) -> TaskData:
    # Most are frozen dataclasses.
    object.__setattr__(data, "intake", log)
    if fingerprint:
        object.__setattr__(data, "fingerprint", fingerprint.copy)
    return data


@contextmanager
def _knowing_files(places: str, paths: list[Path]) -> Iterator[Intake]:
    """What is learnt is kept even if the reading fails, since it will be tried again."""
    file = cache_folder() / "readings" / f"files-{places}"
    known, surveys = load(file) or ({}, [])
    with new_intake(paths) as log:
        log.known, log.surveys = known, list(surveys)
        try:
            yield log
        finally:
            if not log.files.items() <= known.items() or log.surveys != surveys:
                store(file, (known | log.files, log.surveys[-SURVEYS_KEPT:]))
            log.known = {}


def _recalled(file: Path) -> TaskData | None:
    reading = load(file)
    if not isinstance(reading, Reading) or reading.code != CODE:
        return None
    log, watched = reading.intake, reading.intake.watched or {}
    try:
        if list(in_threads(state_of, list(watched), "Listing")) != list(watched.values()):
            return None
        touched = log.require_unchanged()
    except OSError:
        return None
    if not all(map(is_cached, reading.in_cache)):
        return None
    if touched:
        store(file, reading)
    return _finished(unpickled(reading.data), log, reading.fingerprint)


def _code() -> str:
    """Of this package's source, and of the versions of the libraries that are installed beside NumPy."""
    sources = (file.read_bytes() for file in sorted(Path(trainables.__file__).parent.rglob("*.py")))
    libraries = sorted(each.name for each in Path(np.__file__).parents[1].glob("*.dist-info"))
    return digest([hashlib.sha256(b"".join(sources)).hexdigest(), libraries])


# Now, since the files may be edited or upgraded while a process lives.
CODE = _code()
