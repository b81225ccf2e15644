"""Printing for people. Users' names are text, so Rich's markup is off everywhere."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table


def make_console(file: IO[str] | None = None) -> Console:
    console = Console(file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


def say(console: Console, text: str = "", style: str | None = None) -> None:
    """Leaves wrapping to the terminal, so that commands and paths can be copied."""
    console.print(text, style=style, soft_wrap=True)


def make_table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def describe_point(point: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in point.items()
    )


@contextmanager
def chatter_to(log: Path) -> Iterator[Console]:
    """Send all that libraries and child processes print to `log`. Yields a console on the real output."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file, os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as screen:
        try:
            _point_outputs_at(dict.fromkeys(saved, file.fileno()))
            yield make_console(screen)
        finally:
            _point_outputs_at(saved)
            for copy in saved.values():
                os.close(copy)


def _point_outputs_at(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
