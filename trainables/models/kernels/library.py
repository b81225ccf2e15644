"""Building the C kernels on the machine that uses them, and calling them."""

import ctypes
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from trainables.storage.files import atomic, cache_folder, digest

SOURCES = Path(__file__).parent
# One instruction set for all machines, so that they all round alike.
COMPILER = ("gcc", "-O2", "-mavx2", "-mfma", "-fopenmp", "-shared", "-fPIC")
REQUIREMENTS = "Linux, a CPU with AVX2, and gcc"


def supported() -> bool:
    capabilities = torch.cpu.get_capabilities()
    if sys.platform != "linux" or not (capabilities.get("avx2") and capabilities.get("fma3")):
        return False
    try:
        return library() is not None
    except (OSError, subprocess.CalledProcessError):
        return False


@cache
def library() -> ctypes.CDLL:
    sources = [path.read_text() for path in sorted(SOURCES.glob("*.[ch]"))]
    path = cache_folder() / "kernels" / f"{digest([COMPILER, sources])}.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic(path) as partial:
                subprocess.run(
                    [*COMPILER, *sorted(SOURCES.glob("*.c")), "-o", partial], check=True, capture_output=True
                )
    return ctypes.CDLL(str(path))


def call(name: str, tensors: list[Tensor | None], sizes: list[int]) -> None:
    """Every kernel takes its tensors, then its sizes, then the number of threads."""
    addresses = (ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors)
    getattr(library(), name)(*addresses, *map(ctypes.c_long, [*sizes, torch.get_num_threads()]))
