"""Named random streams.

Each stream is a function of the run's seed and a name, never of what was drawn before. So arms that share
a seed share their batches, and a checkpoint needs no generator state.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*parts: object) -> int:
    digest = hashlib.sha256("/".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def stream(*parts: object) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*parts))


@contextmanager
def host_generators_kept() -> Iterator[None]:
    """For a block that must not change what dropout or a user's method draws afterwards."""
    of_python, of_numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(of_torch)


def gpus_in_use() -> list[int]:
    """For `fork_rng`, which would otherwise start CUDA in a run that does not use it."""
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []


def seed_host(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def seed_globals(*parts: object) -> None:
    """Seed the generators that weight initialisation, dropout and users' own code draw from."""
    seed_host(seed := derive_seed(*parts))
    # `torch.manual_seed` would record a traceback for each kind of device that is not in use.
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)
