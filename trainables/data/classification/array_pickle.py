"""Pickles of plain values and NumPy arrays, as CIFAR is distributed, read without running their code."""

import io
import pickle
from pathlib import Path
from typing import Any

from trainables.data.files.text import read_bytes
from trainables.errors import InputError

ALLOWED = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def read_array_pickle(path: Path) -> dict[str, Any]:
    try:
        content = _ArrayUnpickler(io.BytesIO(read_bytes(path)), encoding="latin1").load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise InputError(f"data.path: {path} is not a CIFAR file: {error}.") from None
    # Copies saved again under Python 3 have bytes where the originals have text.
    return {_text(key): [*map(_text, value)] if isinstance(value, list) else value for key, value in content.items()}


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
