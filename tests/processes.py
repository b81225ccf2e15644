"""Starting, watching and ending real processes."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil

from tests.conftest import PLAIN_ENVIRONMENT
from tests.helpers import FAIRTRIAL

PACED = """
import sys, time
from trainables.regularizers import ZeroInput

class Paced(ZeroInput):
    def curve_points(self):
        time.sleep(SECONDS * ("supervised" in sys.argv[0]))
        return {}
"""


def paced(folder, seconds):
    """Names a zero input whose epochs take a worker at least so long, so that no machine outruns a test's kill."""
    (folder / "paced.py").write_text(PACED.replace("SECONDS", str(seconds)))
    return "paced.py:Paced"


def wait_for(condition, seconds=300, while_running=None):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        assert while_running is None or while_running.poll() is None
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def heed_ctrl_c():
    """A shell starts background jobs, such as these tests, with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def running(command, **options):
    """Ends the process and all its children afterwards."""
    process = psutil.Popen([*map(str, command)], preexec_fn=heed_ctrl_c, **{"stdout": subprocess.DEVNULL} | options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def started(*arguments, environment=None, **options):
    return running([FAIRTRIAL, *arguments], env=PLAIN_ENVIRONMENT | (environment or {}), **options)


@contextmanager
def served(study):
    """`fairtrial ui`. Yields its process and its link, with the token set for MLflow's client."""
    with started("ui", study, "--port", free_port(), stdout=subprocess.PIPE, text=True) as server:
        link = next(found[0] for line in server.stdout if (found := re.search(r"http\S+", line)))
        with patch.dict(os.environ, MLFLOW_TRACKING_TOKEN=re.search("token=(.*)#", link)[1]):
            yield server, link


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def named(text, parent):
    """The live descendants of `parent` with `text` in their command line."""
    found = []
    for process in alive(parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (text in " ".join(process.cmdline()))
    return found
