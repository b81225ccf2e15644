"""Clusters, signals and system calls."""

import os
import re
import secrets
import signal
import subprocess
import sys
import time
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


def heed_ctrl_c():
    """A shell starts background jobs, such as these tests, with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def started(*arguments):
    process = psutil.Popen(
        [FAIRTRIAL, *map(str, arguments)], env=PLAIN_ENVIRONMENT, stdout=subprocess.DEVNULL, preexec_fn=heed_ctrl_c
    )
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


def test_a_study_ends_when_ray_has_room_for_fewer_trials_than_planned(tmp_path):
    study = write_study(tmp_path / "study.yaml", arms=ARMS, search={"trials": 2}, confirm={"seeds": 1})
    fairtrial("run", study, "--out", tmp_path / "out", environment={"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'})
    assert summary_of(tmp_path / "out")["trials"]["complete"] == 3


CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
cluster.add_node(num_cpus=1)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_study_runs_on_a_cluster_that_is_already_there(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    shared = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | shared | {"HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment, cwd=tmp_path, **pipes) as cluster:
        address, study = cluster.stdout.readline().strip(), write_study(tmp_path / "study.yaml", confirm={"seeds": 1})
        printed = fairtrial("run", study, "--out", tmp_path / "out", "--address", address, environment=shared).stdout
    assert "Running 1 trials at a time" in printed
    assert summary_of(tmp_path / "out")["winner"] == "baseline"
