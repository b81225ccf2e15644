"""Timing whole processes, each in a folder of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME

from benchmarks.peers.workload import Workload
from study.no_telemetry import NO_REPORTING
from study.spec.yaml_io import dump_yaml

SLOTS = 2
ROOT = Path(__file__).parent.parent


def study_command(folder: Path, study: dict[str, Any]) -> list[str]:
    folder.mkdir(exist_ok=True)
    (folder / "study.yaml").write_text(dump_yaml({"resources": {"gpus": 0, "at_once": SLOTS}} | study))
    return [sys.executable, "-m", "study", "run", "study.yaml", "--out", "out"]


def environment(folder: Path) -> dict[str, str]:
    """With an empty cache, so that fairtrial pays for decoding."""
    return os.environ | {"FAIRTRIAL_CACHE": str(folder / "cache"), "PYTHONPATH": str(ROOT)}


def time_study(folder: Path, study: dict[str, Any]) -> float:
    return timed(study_command(folder, study), folder, environment(folder))[0]


def time_peer(folder: Path, peer: str, workload: Workload) -> tuple[float, float]:
    """Seconds, and its best validation accuracy. It is kept off the network as fairtrial is."""
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    private = NO_REPORTING | {"HOME": str(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HF_HOME": HF_HOME}
    command = [sys.executable, "-m", "benchmarks.peers", peer, *map(str, vars(workload).values()), str(SLOTS)]
    seconds, printed = timed(command, folder, environment(folder) | private)
    return seconds, float(printed.split()[-1])


def timed(command: list[str], folder: Path, variables: dict[str, str]) -> tuple[float, str]:
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr + "".join(log.read_text()[-3000:] for log in folder.glob("out/*.log")))
    return time.monotonic() - started, done.stdout
