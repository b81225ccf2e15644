"""Data sets as files of the cache. Only plain values, arrays and the classes of this package go in and come out."""

import inspect
import io
import pickle
import re
import sys
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch

from trainables.data.images import ImageList
from trainables.data.images.packed import PackedImages
from trainables.storage.files import write_bytes


def store(file: Path, content: object) -> None:
    written = pickled(content, {})
    # The cache may be read-only, or full.
    with suppress(OSError):
        write_bytes(file, written + zlib.crc32(written).to_bytes(4))


def load(file: Path) -> Any:
    """None if the file is missing or damaged, or holds classes that this version lacks."""
    with suppress(OSError, pickle.UnpicklingError, ImportError, AttributeError):
        content = file.read_bytes()
        if content[4:] and zlib.crc32(memoryview(content)[:-4]).to_bytes(4) == content[-4:]:
            return unpickled(content)
    return None


def pickled(content: object, in_cache: dict[str, np.ndarray]) -> bytes:
    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is ImageList:
                return _same, (PackedImages(value, in_cache),)
            if isinstance(value, torch.Tensor):
                return _tensor, (value.numpy(),)
            if (isinstance(value, type) or inspect.isroutine(value)) and not _is_plain(value):
                raise pickle.PicklingError(f"{value} could not be loaded again.")
            return NotImplemented

    Pickler(written := io.BytesIO(), protocol=5).dump(content)
    return written.getvalue()


def unpickled(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


class _Unpickler(pickle.Unpickler):
    """A cache may be shared, so a file in it may call nothing that has an effect."""

    def find_class(self, module: str, name: str) -> Any:
        if module in sys.modules and _is_plain(found := super().find_class(module, name)):
            return found
        raise pickle.UnpicklingError(f"It refers to {module}.{name}.")


def _is_plain(maker: Any) -> bool:
    if isinstance(maker, type) and maker.__module__.startswith("trainables."):
        return maker.__module__.split(".")[1] in ("data", "metrics", "config")
    return maker in PLAIN_MAKERS


def _same(value: object) -> object:
    return value


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array)


# What pickles of plain values call.
PLAIN_MAKERS = [
    *(list, range, Counter, defaultdict, PosixPath, np.dtype, np.ndarray, _same, _tensor),
    *(each.__reduce_ex__(5)[0] for each in (np.zeros(1), np.zeros(1, object), np.int64(0))),
    re._compile,  # type: ignore[attr-defined]
]
