"""Starting a private Ray on this machine, or joining a cluster."""

import contextlib
import gc
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ray

from study.spec.resources import this_machine
from trainables.errors import InputError
from trainables.storage.files import cache_folder


@contextlib.contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    # Ray puts the working folder on its workers' import path, where a user's file could hide a package.
    with tempfile.TemporaryDirectory(prefix="fairtrial-") as scratch, contextlib.chdir(scratch):
        try:
            if address is None:
                _start_local(Path(scratch))
            else:
                _join(address)
            yield
        finally:
            # If another thread collects one of Ray's references during the shutdown, Ray ends the process.
            gc.disable()
            try:
                ray.shutdown()
            finally:
                gc.enable()


def _start_local(home: Path) -> None:
    # Whatever the opt-outs say, Ray's head asks the cloud metadata addresses where it runs, unless its home
    # folder holds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    inherited = {
        "HOME": str(home),
        # These would otherwise move with the home folder.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "FAIRTRIAL_CACHE": str(cache_folder()),
        # The plan has fetched all weights already.
        "HF_HUB_OFFLINE": "1",
        # Tune's actors cannot use the workers that Ray would start ahead of time.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    with _environment(inherited):
        ray.init(
            address="local", num_cpus=int(this_machine().cpus), include_dashboard=False, object_store_memory=100 * 2**20
        )


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _join(address: str) -> None:
    if "://" in address:
        raise InputError("--address: `run` takes the head's host:port, or `auto`. For a URL, use `fairtrial submit`.")
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address: cannot join a Ray cluster at {address}: {str(error).splitlines()[0]}") from None
