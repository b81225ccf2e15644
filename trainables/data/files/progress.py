"""A progress line for work on many files. Work that is over in two seconds shows none."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    return progress_bar(total, doing, items)


def progress_bar(total: int, doing: str, items: Iterable[Item] | None = None) -> tqdm:
    seconds_apart = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, doing, total, leave=False, delay=2, mininterval=seconds_apart, unit=" images")
