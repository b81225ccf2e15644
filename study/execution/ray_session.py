"""Joining a cluster, or a private Ray on this machine."""

import contextlib
import gc
import tempfile
from collections.abc import Iterator

import ray

from study.execution.local_ray import local_ray
from trainables.errors import InputError


@contextlib.contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    with (
        contextlib.nullcontext(address) if address else local_ray() as head,
        tempfile.TemporaryDirectory(prefix="fairtrial-") as scratch,
        # Ray puts the working folder on its workers' import path, where a user's file could hide a package.
        contextlib.chdir(scratch),
    ):
        try:
            _join(head)
            yield
        finally:
            # If another thread collects one of Ray's references during the shutdown, Ray ends the process.
            gc.disable()
            try:
                ray.shutdown()
            finally:
                gc.enable()


def _join(address: str) -> None:
    if "://" in address:
        raise InputError("--address: `run` takes the head's host:port, or `auto`. For a URL, use `fairtrial submit`.")
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address: cannot join a Ray cluster at {address}: {str(error).splitlines()[0]}") from None
