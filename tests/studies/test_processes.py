"""System calls, signals and a full disk, on one machine."""

import re
import signal
import subprocess
import time

import pytest

from tests.helpers import fairtrial, write_study
from tests.outcomes import assert_all_trials_once, assert_same_as_unbroken, ended_trials, summary_of
from tests.processes import alive, named, paced, started, wait_for
from trainables.testing import same_weights
from trainables.training.hardware import usable_cpus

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


def test_a_local_run_names_no_address_beyond_loopback(tmp_path):
    study = write_study(tmp_path / "study.yaml", arms=ARMS, search={"trials": 2}, confirm={"seeds": 1})
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    trace = ["strace", "--seccomp-bpf", "-f", "-qq", "-s", "0", "-e", calls, "-o", tmp_path / "trace"]
    fairtrial("run", study, "--out", tmp_path / "out", prefix=[*ONLY_LOOPBACK, *trace])
    found = re.findall(r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert len(found) > 10
    assert {address for _, address in found} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for port, _ in found}


def test_ctrl_c_and_a_killed_worker_change_nothing(tmp_path):
    changes = {"search": {"trials": 3}, "train": {"epochs": 20}, "confirm": {"seeds": 1}}
    study, out = (
        write_study(tmp_path / "study.yaml", arms={"zut": {paced(tmp_path, 0.2): {}}}, **changes),
        tmp_path / "out",
    )
    with started("run", study, "--out", out) as driver:
        wait_for(lambda: list(out.glob("trials/*/checkpoint-even.pt")), while_running=driver)
        named("TrialTrainable", driver)[0].kill()
        wait_for(lambda: ended_trials(out) >= 3)
        children, asked = driver.children(recursive=True), time.monotonic()
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) != 0
        wait_for(lambda: not alive(children), 60)
        print(f"Ctrl-C ended {len(children) + 1} processes in {time.monotonic() - asked:.1f} s")
    fairtrial("run", study, "--out", out)
    assert_all_trials_once(out, 6, epochs=20)
    assert_same_as_unbroken(out, tmp_path)


@pytest.mark.skipif(usable_cpus() < 2, reason="Each worker takes a CPU.")
def test_train_repeats_a_study_s_run_on_two_workers_and_resumes_after_losing_one(tmp_path):
    changes = {"train": {"epochs": 12}, "confirm": {"seeds": 1}, "resources": {"workers": 2}}
    arms = {"fixed": {paced(tmp_path, 0.4): {"alpha": 0.01}, "posthoc_adjust": {"tau": 1}}}
    study = write_study(tmp_path / "study.yaml", arms=arms, **changes)
    fairtrial("run", study, "--out", tmp_path / "out")
    fairtrial("export", tmp_path / "out", "--to", tmp_path / "export", "--arm", "fixed")
    command = ["train", tmp_path / "export/best.yaml", "--out", again := tmp_path / "again"]
    with started(*command, stderr=subprocess.PIPE, text=True) as leader:
        wait_for((again / "checkpoint-even.pt").exists, while_running=leader)
        named("run.supervised", leader)[0].kill()
        assert "A worker has stopped: it crashed (Killed). The same command resumes" in leader.stderr.read()
    fairtrial(*command)
    assert same_weights(tmp_path / "export", again)


@pytest.mark.skipif(usable_cpus() < 2, reason="Each worker takes a CPU.")
def test_train_names_the_error_of_a_follower(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch.distributed import get_rank\nfrom trainables.regularizers import Regularizer\n"
        "class Mine(Regularizer):\n    def adjust(self, logits, batch): return [logits][get_rank()]"
    )
    study = write_study(tmp_path / "study.yaml", arms={"mine": {"mine.py:Mine": {}}}, resources={"workers": 2})
    assert (
        "A worker has stopped: IndexError" in fairtrial("train", study, "--out", tmp_path / "o", succeeds=False).stderr
    )


def test_a_full_disk_stops_the_study_which_then_resumes(tmp_path):
    study, disk = (
        write_study(tmp_path / "study.yaml", arms=ARMS, search={"trials": 6}, confirm={"seeds": 1}),
        tmp_path / "d",
    )
    disk.mkdir()
    script = (
        'mount -t tmpfs -o size=1500k none "$0" && ! "$@" && mount -o remount,size=100m "$0" && "$@" '
        '&& cp -r "$0/out" "$0/.."'
    )
    prefix = ["unshare", "--map-root-user", "--mount", "bash", "-c", script, disk]
    error = fairtrial("run", study, "--out", disk / "out", prefix=prefix).stderr
    assert re.search(r"The study had to stop: .*(No space left|disk is full).* resumes it", error)
    assert_all_trials_once(tmp_path / "out", 9, epochs=2)


def test_a_study_ends_when_ray_has_room_for_fewer_trials_than_planned(tmp_path):
    study = write_study(tmp_path / "study.yaml", arms=ARMS, search={"trials": 2}, confirm={"seeds": 1})
    fairtrial("run", study, "--out", tmp_path / "out", environment={"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'})
    assert summary_of(tmp_path / "out")["trials"]["complete"] == 3
