"""A cached file that several processes make together."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import Timeout

from trainables.data.files.cache import cached, is_cached
from trainables.storage.files import cache_folder


def cached_in_parts(name: str, count: int, write: Callable[[int, Path], object]) -> Path:
    """The parts joined in order. Each process writes those that no other has begun, and a killed one loses one."""
    if is_cached(name):
        return cache_folder() / name
    names = [f"{Path(name).with_suffix('')}-parts/{number}.part" for number in range(count)]
    for number, part in enumerate(names):
        with suppress(Timeout):
            if not is_cached(name):
                cached(part, partial(write, number), wait=False)

    def join(path: Path) -> None:
        with path.open("wb") as whole:
            for number, part in enumerate(names):
                with cached(part, partial(write, number)).open("rb") as file:
                    shutil.copyfileobj(file, whole)

    path = cached(name, join)
    for part in names:
        # The folder stays, since a late process may be writing to it.
        (cache_folder() / part).unlink(missing_ok=True)
    return path
