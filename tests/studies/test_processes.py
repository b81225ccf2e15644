"""Servers, signals and system calls."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.conftest import PLAIN_ENVIRONMENT
from tests.helpers import FAIRTRIAL, fairtrial, write_study
from tests.studies.test_commands import summary_of, trial_runs

pytestmark = pytest.mark.slow

ARMS = {"zut": {"zero_input": {}}}
ONLY_LOOPBACK = [
    "unshare",
    "--map-root-user",
    "--net",
    "--uts",
    "bash",
    "-c",
    'ip link set lo up && hostname localhost && "$@"',
    "-",
]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


@contextmanager
def started(*arguments):
    process = psutil.Popen([FAIRTRIAL, *map(str, arguments)], env=PLAIN_ENVIRONMENT, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def test_a_local_run_names_no_address_beyond_loopback(tmp_path):
    study = write_study(tmp_path / "study.yaml", arms=ARMS, search={"trials": 2}, confirm={"seeds": 1})
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    trace = ["strace", "--seccomp-bpf", "-f", "-qq", "-s", "0", "-e", calls, "-o", tmp_path / "trace"]
    fairtrial("run", study, "--out", tmp_path / "out", prefix=[*ONLY_LOOPBACK, *trace])
    found = re.findall(r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert len(found) > 10
    assert {address for _, address in found} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for port, _ in found}


def test_interruptions_change_nothing(tmp_path):
    study = write_study(
        tmp_path / "study.yaml", arms=ARMS, search={"trials": 10}, train={"epochs": 20}, confirm={"seeds": 2}
    )
    fairtrial("run", study, "--out", tmp_path / "unbroken")
    out = tmp_path / "out"
    for ended, how in [(2, signal.SIGINT), (5, signal.SIGTERM), (12, signal.SIGKILL)]:
        with started("run", study, "--out", out) as driver:
            wait_for(lambda: len(list(out.glob("trials/*/metrics.json"))) >= ended)  # noqa: B023
            children = driver.children(recursive=True)
            if how == signal.SIGTERM:
                os.kill(
                    next(
                        child.pid
                        for child in alive(children)
                        if "TrialTrainable" in child.name() + " ".join(child.cmdline())
                    ),
                    signal.SIGKILL,
                )
                wait_for(lambda: len(list(out.glob("trials/*/metrics.json"))) >= 8)
                children = driver.children(recursive=True)
            driver.send_signal(how)
            assert driver.wait(60) != 0
            wait_for(lambda: not alive(children), 90)  # noqa: B023
    fairtrial("run", study, "--out", out)
    assert summary_of(out) == summary_of(tmp_path / "unbroken")
    client, runs = trial_runs(out)
    assert [run.info.status for run in runs] == ["FINISHED"] * 15
    for run in runs:
        assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "epoch/task_loss")) == [
            *range(1, 21)
        ]


def test_the_ui_serves_the_study_on_loopback(tmp_path):
    fairtrial("run", write_study(tmp_path / "study.yaml", confirm={"seeds": 0}), "--out", tmp_path / "out")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen" in fairtrial("ui", tmp_path / "out", "--port", port, succeeds=False).stderr

    def experiments():
        address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/search?max_results=5"
        with suppress(OSError), urllib.request.urlopen(address, timeout=30) as answer:
            return json.load(answer)["experiments"]

    with started("ui", tmp_path / "out", "--port", port) as server:
        assert [experiment["name"] for experiment in wait_for(experiments)] == ["study"]
        sockets = [each for process in [server, *server.children(recursive=True)] for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
