"""Printing for people. Users' names are text, so Rich's markup is off everywhere."""

import re
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table


def plain(text: str, keep: str = "\n") -> str:
    """With control characters spelled out, so that a name cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def make_console(file: IO[str] | None = None) -> Console:
    console = Console(file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


def say(console: Console, text: str = "", style: str | None = None) -> None:
    """Leaves wrapping to the terminal, so that commands and paths can be copied."""
    console.print(plain(text), style=style, soft_wrap=True)


class _PlainTable(Table):
    def add_row(self, *cells: Any, **options: Any) -> None:
        super().add_row(*map(plain, cells), **options)


def make_table(*headers: str) -> Table:
    table = _PlainTable(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(plain(header), overflow="fold")
    return table


def describe_point(point: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in point.items()
    )
