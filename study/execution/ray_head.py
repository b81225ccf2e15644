"""A script that holds a private Ray: ray_head.py CPUS. It prints the address, and ends all when its input closes.

It runs in a scratch folder and a process group of its own, and imports nothing of fairtrial.
"""

import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

# Ray gives its node 30 s to start, which a busy machine may need several tries for.
TRIES = 6


def _address(cpus: int, tries: int = TRIES) -> str:
    import ray

    try:
        ray.init("local", num_cpus=cpus, include_dashboard=False, log_to_driver=False, object_store_memory=100 * 2**20)
    except Exception as error:
        if tries == 1 or "timed out" not in str(error).lower():
            raise
        ray.shutdown()
        _end_children()
        return _address(cpus, tries - 1)
    return ray.get_runtime_context().gcs_address


def _end_children() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _start(cpus: int) -> None:
    try:
        print(_address(cpus), flush=True)
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())}", flush=True)
    # Ray's processes end with the thread that started them.
    threading.Event().wait()


if __name__ == "__main__":
    threading.Thread(target=_start, args=[int(sys.argv[1])], daemon=True).start()
    # The input also closes when the driver is killed.
    sys.stdin.read()
    _end_children()
    shutil.rmtree(Path.cwd(), ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
