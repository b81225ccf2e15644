"""Doing the same to many files, on as many threads as help."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from trainables.data.files.progress import with_progress
from trainables.training.hardware import usable_cpus

ITEMS_PER_TASK = 32
# Quicker work is mostly Python's, and threads would only wait for each other.
SECONDS_WORTH_THREADS = 250e-6
SECONDS_TO_JUDGE_BY = 0.05

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], doing: str) -> Iterator[Result]:
    """In order. It starts on this thread, and goes on in a pool if the items prove large or the disk slow."""
    return iter(with_progress(chain.from_iterable(_by_task(work, items)), len(items), doing))


def _by_task(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[list[Result]]:
    def task(start: int) -> list[Result]:
        return list(map(work, items[start : start + ITEMS_PER_TASK]))

    starts, began = iter(range(0, len(items), ITEMS_PER_TASK)), time.monotonic()
    for start in starts:
        yield task(start)
        if time.monotonic() - began > max(SECONDS_TO_JUDGE_BY, SECONDS_WORTH_THREADS * (start + ITEMS_PER_TASK)):
            break
    else:
        return
    pool = ThreadPoolExecutor(usable_cpus())
    try:
        yield from pool.map(task, starts)
    finally:
        pool.shutdown(cancel_futures=True)
