"""What several commands' options share."""

from pathlib import Path
from typing import Annotated

import typer

from trainables.errors import InputError
from trainables.storage.location import locate

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as train.epochs=5.")
]


def local(written: str, option: str) -> Path:
    if not isinstance(place := locate(written), Path):
        raise InputError(f"{option}: name a place on this machine.")
    return place
