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


def _start(cpus: int) -> None:
    import ray

    try:
        ray.init("local", num_cpus=cpus, include_dashboard=False, log_to_driver=False, object_store_memory=100 * 2**20)
        print(ray.get_runtime_context().gcs_address, flush=True)
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())}", flush=True)
    # Ray's processes end with the thread that started them.
    threading.Event().wait()


if __name__ == "__main__":
    threading.Thread(target=_start, args=[int(sys.argv[1])], daemon=True).start()
    # The input also closes when the driver is killed.
    sys.stdin.read()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(Path.cwd(), ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
