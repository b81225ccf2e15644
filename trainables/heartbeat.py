"""Signs of progress, by which a study tells a slow trial from one that hangs."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

BEATS, UNWATCHED = 0, 1
SIZE = 16

_counts = memoryview(bytearray(SIZE)).cast("q")


def beat() -> None:
    """Call it now and then in a long computation."""
    _counts[BEATS] += 1


@contextmanager
def unwatched() -> Iterator[None]:
    """For waits whose length says nothing about this trial, as for a fit that another is making."""
    _counts[UNWATCHED] += 1
    try:
        yield
    finally:
        _counts[UNWATCHED] -= 1


def shared_counts(file: IO[bytes]) -> memoryview:
    file.truncate(SIZE)
    return memoryview(mmap.mmap(file.fileno(), SIZE)).cast("q")


def beat_into(file: IO[bytes]) -> None:
    global _counts
    _counts = shared_counts(file)
