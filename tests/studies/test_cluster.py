"""Studies on a Ray cluster of several nodes, with token authentication."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from study.record.folder import StudyFolder
from study.record.journal import Record
from tests.helpers import fairtrial, start_run, write_digits, write_study
from tests.outcomes import assert_all_trials_once, assert_same_as_unbroken, ended_trials, summary_of
from tests.processes import free_port, named, paced, running, started, wait_for
from trainables.models.weights import encode_weights
from trainables.predict import load_model
from trainables.storage.location import files_under

pytestmark = pytest.mark.slow

# Each line that it reads is a call on the cluster.
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": int(sys.argv[1]), "dashboard_agent_listen_port": 0}
cluster, nodes = Cluster(initialize_head=True, head_node_args=head | {"object_store_memory": 10**8}), {}
print(cluster.address, flush=True)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
cluster.shutdown()
"""
WITNESS = """
import json, os, sys, time
from pathlib import Path
from trainables.models.acceleration import choose_hardware
from trainables.regularizers import ZeroInput

# The nodes' GPUs exist only in Ray's books, so the driver is made to train on CPUs.
if sys.argv[1:2] == ["run"] and "--address" in " ".join(sys.argv):
    from study.execution import preflight
    preflight.choose_hardware = lambda train, cpus, _: choose_hardware(train, cpus, False)

class Witness(ZeroInput):
    def probe(self, batch):
        # Only here, so that the file is sent along although nothing has imported it.
        from places import SIGNS
        if batch.epoch == 1 and (SIGNS / "hold").exists():
            import psutil, trainables
            raylet = next(each.pid for each in psutil.Process().parents() if each.name() == "raylet")
            sign = [raylet, [os.environ["CUDA_VISIBLE_DEVICES"]], trainables.__file__]
            (SIGNS / f"{os.getpid()}.json").write_text(json.dumps(sign))
            while (SIGNS / "hold").exists():
                time.sleep(0.1)
        return super().probe(batch)
"""


class Cluster:
    def __init__(self, process, port, home, variables):
        self.process, self.home, self.variables = process, home, variables
        self.url, self.address = f"http://127.0.0.1:{port}", process.stdout.readline().strip()

    def add(self, name, cpus, gpus=0):
        self._call(f"nodes[{name!r}] = cluster.add_node(num_cpus={cpus}, num_gpus={gpus}, object_store_memory=10**8)")

    def lose(self, name):
        self._call(f"cluster.remove_node(nodes.pop({name!r}), allow_graceful=False)")

    def notice_losses(self):
        """Ray counts a killed node as alive until it has missed several health checks."""
        self._call("cluster.wait_for_nodes(timeout=120)")

    def fairtrial(self, *arguments, **options):
        return fairtrial(*arguments, environment=self.variables, **options)

    def _call(self, line):
        print(line, file=self.process.stdin, flush=True)
        while (answer := self.process.stdout.readline()) != "done\n":
            assert answer


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head without CPUs. Its nodes see an empty folder in place of `unshared`."""
    home, port = tmp_path_factory.mktemp("cluster"), free_port()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / "unshared").mkdir()
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    on_nodes = {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_enable_worker_prestart": "0",
    }
    mounted = ["unshare", "--map-root-user", "--mount", "bash", "-c", 'mount -t tmpfs none unshared && exec "$@"', "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [*mounted, sys.executable, "-c", CLUSTER, port]
    # Ray notes the cluster's address in its temporary folder, where other programs would go on finding it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        variables["RAY_TMPDIR"] = scratch
        with running(command, env=os.environ | variables | on_nodes, cwd=home, **pipes) as process:
            yield Cluster(process, port, home, variables)


def test_a_submitted_study_shares_gpus_and_outlives_a_stop_and_a_lost_node(cluster, tmp_path):
    cluster.add("large", cpus=5, gpus=1)
    cluster.add("small", cpus=1, gpus=1)
    mine, signs, out = tmp_path / "mine", tmp_path / "signs", tmp_path / "out dir's $HOME"
    for folder in (mine, signs):
        folder.mkdir()
    (signs / "hold").touch()
    (mine / "witness.py").write_text(WITNESS)
    (mine / "places.py").write_text(f"from pathlib import Path\nSIGNS = Path({str(signs)!r})")
    (mine / "private.py").write_text("UNRELATED = 1")
    arms = {"seen": {"witness.py:Witness": {"alpha": {"choice": [0.01, 0.02, 0.03, 0.04, 0.05, 0.06]}}}}
    train = {"epochs": 3, "lr": {"by": "batch_size", "cases": {32: 0.01, 128: 0.05}}}
    study = write_study(mine / "s.yaml", arms=arms, train=train, confirm={"seeds": 1}, resources={"gpus": 0.25})
    submit = ["submit", study, "--out", out]

    stranger = cluster.variables | {"RAY_AUTH_TOKEN": "0" * 64}
    assert "did not accept" in fairtrial(*submit, "--address", cluster.url, environment=stranger, succeeds=False).stderr
    cluster.fairtrial(*submit, "--address", cluster.url)
    assert "running already" in cluster.fairtrial(*submit, succeeds=False).stderr
    with started("logs", out, "--follow", environment=cluster.variables, stdout=None) as follower:
        wait_for(lambda: sum(path.stat().st_size > 0 for path in signs.glob("*.json")) == 5, while_running=follower)
    seen = [json.loads(path.read_text()) for path in signs.glob("*.json")]
    assert sorted(Counter((node, *gpus) for node, gpus, _ in seen).values()) == [1, 4]
    shipped = Path(seen[0][2]).parent.parent
    assert sorted(path.name for path in (shipped / "submitted").glob("*.*")) == [
        "places.py",
        "study.yaml",
        "witness.py",
    ]
    assert "is RUNNING" in cluster.fairtrial("status", out).stdout
    another_machine = {"FAIRTRIAL_CACHE": str(tmp_path / "cache")}
    second = fairtrial(
        "run", study, "--out", out, "--set=resources.gpus=0", environment=another_machine, succeeds=False
    )
    assert "already running" in second.stderr
    first_epochs = {path: json.loads(path.read_text())[0] for path in out.glob("trials/*/history.json")}

    asked = time.monotonic()
    assert "is STOPPED" in cluster.fairtrial("stop", out).stdout
    wait_for(lambda: not any(named(each, cluster.process) for each in ("TrialTrainable", "supervised", "-m study")), 60)
    print(f"`stop` left no process after {time.monotonic() - asked:.1f} s")
    assert "Running 5 trials at a time" in cluster.fairtrial("logs", out).stdout

    for sign in signs.glob("*.json"):
        sign.unlink()
    cluster.lose("large")
    cluster.add("other", cpus=1, gpus=1)
    with started(*submit, "--follow", environment=cluster.variables, stdout=None) as follower:
        wait_for(lambda: len(list(signs.glob("*.json"))) == 2, while_running=follower)
        cluster.lose("other")
        (signs / "hold").unlink()
        assert follower.wait(300) == 0
    cluster.lose("small")
    assert "The study has finished" in cluster.fairtrial("status", out).stdout
    assert {path: json.loads(path.read_text())[0] for path in first_epochs} == first_epochs
    assert_all_trials_once(out, 9, epochs=3)
    assert "train.lr=0.01" in (out / "report.html").read_text()
    assert_same_as_unbroken(out, tmp_path)

    cluster.fairtrial("export", out, "--to", tmp_path / "export")
    assert summary_of(out)["winner"] in (tmp_path / "export/best.yaml").read_text()
    assert len(load_model(tmp_path / "export").classes) == 10
    token = cluster.variables["RAY_AUTH_TOKEN"].encode()
    assert not [name for name in files_under(tmp_path) if token in (tmp_path / name).read_bytes()]


def test_two_workers_on_two_nodes_outlive_a_kill_and_get_the_driver_s_weights(cluster, tmp_path):
    def workers():
        return named("run.supervised", cluster.process)

    def scores(out):
        return [(trial.workers, trial.validation, trial.test) for trial in Record.read(StudyFolder(out)).trials]

    # As the hub's client leaves a download. The nodes have another cache, and the address leads nowhere.
    repository = tmp_path / "hub/models--someone--small"
    (repository / "snapshots" / (revision := "a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    weights = encode_weights(start_run(tmp_path / "start").task.model.state_dict())
    (repository / "snapshots" / revision / "model.safetensors").write_bytes(weights)
    variables = cluster.variables | {"HF_HUB_CACHE": str(tmp_path / "hub")}

    cluster.add("first", cpus=1)
    cluster.add("second", cpus=1)
    cluster.notice_losses()
    changes = {"model": {"weights": "hf-hub:someone/small"}, "train": {"epochs": 12}}
    changes["arms"] = {"zut": {paced(tmp_path, 0.4): {"alpha": 0.01}}}
    study = write_study(tmp_path / "study.yaml", **changes, confirm={"seeds": 1}, resources={"workers": 2})
    command = ["run", study, "--address", cluster.address, "--out"]
    with started(*command, tmp_path / "killed", environment=variables) as driver:
        wait_for(lambda: list(tmp_path.glob("killed/trials/*/checkpoint-even.pt")), while_running=driver)
        assert len({worker.parent().ppid() for worker in workers()}) == 2
        workers()[1].kill()
        assert driver.wait(300) == 0
    fairtrial(*command, tmp_path / "unbroken", environment=variables)
    assert scores(tmp_path / "killed") == scores(tmp_path / "unbroken")
    assert [workers for workers, *_ in scores(tmp_path / "killed")] == [2] * 4
    cluster.lose("first")
    cluster.lose("second")


def test_what_no_node_can_do_is_refused_before_any_trial(cluster, tmp_path):
    def refusal(out, *settings):
        options = [f"--set={setting}" for setting in settings]
        done = cluster.fairtrial("run", study, "--out", out, "--address", cluster.address, *options, succeeds=False)
        assert not Record.read(StudyFolder(out)).trials
        return done.stderr

    study, unshared = write_study(tmp_path / "study.yaml"), cluster.home / "unshared"
    write_digits(unshared / "digits")
    cluster.add("only", cpus=1)
    cluster.notice_losses()
    assert "no machine has more than 0 GPUs" in refusal(tmp_path / "out", "resources.gpus=1")
    assert "does not see the files that the driver writes" in refusal(unshared / "out")
    assert f"has no {unshared}/digits" in refusal(
        tmp_path / "out", f"data={{format: parquet, path: {unshared}/digits}}"
    )
    cluster.add("driverless", cpus=1, gpus=1)
    assert "counts a GPU that PyTorch cannot use" in refusal(tmp_path / "out")
    cluster.lose("driverless")
    cluster.lose("only")


def test_a_cluster_that_grows_is_waited_for(cluster, tmp_path):
    kinds = {"head": {"resources": {"CPU": 0}, "max_workers": 0}, "worker": {"resources": {"CPU": 2}, "max_workers": 3}}
    config = {"max_workers": 3, "head_node_type": "head", "available_node_types": kinds}
    (cluster.home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    study = write_study(tmp_path / "study.yaml", confirm={"seeds": 3}, resources={"cpus": 2}, train={"threads": 1})
    command = ["run", study, "--out", tmp_path / "out", "--address", cluster.address]
    late = cluster.fairtrial(*command, "--set", "resources.wait_minutes=0.02", succeeds=False)
    assert "No node had 2 CPUs and 0 GPUs free within 0.02 minutes" in late.stderr
    with started(*command, environment=cluster.variables, stdout=subprocess.PIPE, text=True) as driver:
        assert any("Waiting up to 20 minutes" in line for line in driver.stdout)
        # Only one of the three ever comes.
        cluster.add("late", cpus=2)
        assert "Running 3 trials at a time" in driver.stdout.read()
        assert driver.wait() == 0
    assert ended_trials(tmp_path / "out") == 4
    (cluster.home / "ray_bootstrap_config.yaml").write_text("{}")
    cluster.lose("late")
