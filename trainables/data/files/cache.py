"""Files that are costly to make, kept for all of a machine's trials. One that is damaged is made again."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from trainables import heartbeat
from trainables.data.intake import intake
from trainables.storage.files import atomic, cache_folder, file_digest, read_json, stamp_of, write_json


def cached(name: str, write: Callable[[Path], object], wait: bool = True) -> Path:
    """Without `wait`, raises `filelock.Timeout` if another process is writing the file."""
    if not is_cached(name):
        (path := cache_folder() / name).parent.mkdir(parents=True, exist_ok=True)
        with heartbeat.unwatched():
            turn = FileLock(path.with_suffix(".lock")).acquire(blocking=wait)
        with turn:
            if not is_cached(name):
                with atomic(path) as partial:
                    write(partial)
                _seal(path, file_digest(path))
    return cache_folder() / name


def is_cached(name: str) -> bool:
    """A file is hashed again only if it has been written to, or copied, since it was sealed."""
    path = cache_folder() / name
    try:
        stamp, content = read_json(path.with_suffix(".seal"))
        if tuple(stamp) == stamp_of(path):
            return True
        if content != file_digest(path):
            return False
    except (FileNotFoundError, ValueError, TypeError):
        return False
    # The cache may be read-only.
    with suppress(OSError):
        _seal(path, content)
    return True


def cached_array(name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Memory-mapped, so that a machine's workers do not each hold a copy."""

    def write(path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, make())

    return np.load(cached(f"{name}.npy", write), mmap_mode="r").view(np.ndarray)


def mapped(name: str) -> np.ndarray:
    """The bytes of a file in the cache. Images that lie in it are remembered by their place."""
    content = np.memmap(cache_folder() / name, mode="r").view(np.ndarray)
    return intake().in_cache.setdefault(name, content)


def memory_mapped(array: np.ndarray) -> np.ndarray:
    if not array.size:
        return array
    array = np.ascontiguousarray(array)
    cached(name := f"arrays/{hashlib.sha256(array.data).hexdigest()[:16]}.bytes", array.tofile)
    return mapped(name).view(array.dtype).reshape(array.shape)


def _seal(path: Path, content: str) -> None:
    write_json(path.with_suffix(".seal"), [stamp_of(path), content])
