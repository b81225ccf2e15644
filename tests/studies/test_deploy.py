"""What can be checked of the deployment files without a cloud, Kubernetes, Slurm or Docker."""

import json
import re
import shlex
import subprocess

import typer
from ray.autoscaler._private.util import prepare_config, validate_config

from study.cli import app
from study.execution.preflight import _growth
from study.spec.study_file import load_study_file
from study.spec.yaml_io import read_yaml
from tests.helpers import ROOT, write_study


def test_the_cluster_file_is_valid_private_and_known_to_grow(tmp_path, monkeypatch):
    config = prepare_config(read_yaml(ROOT / "cluster.yaml"))
    validate_config(config)
    assert (config["auth_mode"], config["provider"]["use_internal_ips"]) == ("token", True)
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values())
    assert "0.0.0.0" not in str(config)
    assert "--gpus all" in config["docker"]["worker_run_options"]

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    assert _growth() == ([(0, 0), *[(8, 1)] * 8], True)


def test_the_ray_jobs_command_is_one_that_fairtrial_takes(tmp_path):
    spec = read_yaml(ROOT / "deploy/rayjob.yaml")["spec"]
    _, command, *arguments = shlex.split(spec["entrypoint"])
    given = typer.main.get_command(app).commands[command].make_context(command, arguments).params
    resources = load_study_file(write_study(tmp_path / "study.yaml"), given["overrides"]).resources
    assert f"ray=={spec['rayClusterSpec']['rayVersion']} " in (ROOT / "deploy/Dockerfile").read_text()
    assert resources.at_once == spec["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplicas"]


def test_the_slurm_script_parses_and_the_image_copies_what_exists():
    assert subprocess.run(["bash", "-n", ROOT / "deploy/slurm.sbatch"]).returncode == 0
    copied = " ".join(re.findall(r"(?m)^COPY (.*) \S+$", (ROOT / "deploy/Dockerfile").read_text())).split()
    assert all((ROOT / name).exists() for name in copied)
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"} <= set(copied)
