"""A private Ray on this machine. It starts in a process of its own, while the driver still reads the study's data."""

import os
import re
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from trainables.run.supervisor import USER_FOLDER, USER_HOME
from trainables.training.hardware import usable_cpus


@cache
def start_local_ray() -> subprocess.Popen[str]:
    """Returns at once. Ray ends with this process, if `local_ray` has not ended it before."""
    home = Path(tempfile.mkdtemp(prefix="fairtrial-"))
    # Whatever the opt-outs say, Ray's head asks the cloud metadata addresses where it runs, unless its home
    # folder holds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    inherited = {
        "HOME": str(home),
        USER_HOME: str(Path.home()),
        USER_FOLDER: str(Path.cwd()),
        # This would otherwise move with the home folder.
        "PYTHONUSERBASE": site.getuserbase(),
        # The plan fetches all weights before the first trial.
        "HF_HUB_OFFLINE": "1",
        # Tune's actors cannot use the workers that Ray would start ahead of time.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("ray_head.py"), str(usable_cpus())],
        cwd=home,
        env=os.environ | inherited,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


@contextmanager
def local_ray() -> Iterator[str]:
    """Yields its address, once it is up."""
    try:
        with start_local_ray() as head:
            assert head.stdout is not None
            if not re.fullmatch(r"\S+:\d+", answer := head.stdout.readline().strip()):
                raise OSError(f"Ray did not start. {answer}")
            yield answer
    finally:
        start_local_ray.cache_clear()
