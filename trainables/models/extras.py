"""The libraries that only some studies need."""

import importlib
from typing import Any

from trainables.errors import InputError


def import_extra(name: str, key: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{key}: this needs {error.name or name}, which is missing. Run: pip install 'fairtrial[transformers]'"
        ) from None
