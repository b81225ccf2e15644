"""The adapter on a real local Ray, since it rests on behaviour of Tune that a new version may change."""

import os
from dataclasses import replace
from functools import partial

import psutil
import pytest

from study.execution.dispatch import make_job
from study.execution.no_node_timeout import NoNodeTimeout
from study.execution.ray_session import ray_session
from study.execution.tune_adapter import RecordSearcher, execute
from study.record.folder import Workspace
from study.record.servers import Backends
from study.spec.resources import Allocation
from study.spec.study_file import load_study_file
from study.tracking.trial_runs import MlflowView
from tests.helpers import DIGITS, merged, write_study
from tests.outcomes import trial_runs
from tests.processes import alive
from tests.studies.in_process import Study

pytestmark = pytest.mark.slow

WITNESS = """
import os, re, signal, time
from pathlib import Path
import psutil, torch
from trainables.regularizers import LogitAdjust

class Witness(LogitAdjust):
    class Settings(LogitAdjust.Settings):
        signs: str = ""
        dies: bool = False
        faulty_workers: int = 0
        outlasts_others: bool = False

    def prepare(self, context):
        signs = Path(self.settings.signs)
        (signs / f"{os.getpid()}.pid").touch()
        if self.settings.dies and not (signs / "died").exists():
            (signs / "died").write_text(str(os.getpid()))
            os.kill(os.getppid(), signal.SIGKILL)
            # It keeps Python's lock.
            re.fullmatch("(a+)+b", "a" * 100)
        for number in range(self.settings.faulty_workers):
            if not (sign := signs / f"faulty-{number}").exists():
                sign.write_text(str(os.getppid()))
            if sign.read_text() == str(os.getppid()):
                raise torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered")
        if self.settings.outlasts_others and context.seed:
            raylet, deadline = psutil.Process().parent().parent(), time.monotonic() + 30
            while sum(bool(actor.children()) for actor in raylet.children() if "Trial" in actor.name()) > 1:
                assert time.monotonic() < deadline
                time.sleep(0.1)
        return super().prepare(context)
"""


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    before = dict(os.environ)
    with ray_session(None):
        yield
    os.environ.clear()
    os.environ.update(before)


def on_tune(study, make=None, slots=2):
    make, allocation = make or partial(make_job, study.stages, 0), Allocation(1, 0, slots, spare=2 - slots)
    timeout = NoNodeTimeout(1, print)
    execute(RecordSearcher(study.stages, allocation, make, lambda ended: None, study.told.append, timeout))
    return study


def witnessed(folder, seeds=2, **settings):
    (folder / "witness.py").write_text(WITNESS)
    arms = {"seen": {"witness.py:Witness": {"signs": str(folder), **settings}}}
    file = load_study_file(write_study(folder / "study.yaml", arms=arms, confirm={"seeds": seeds}))
    return Study(folder / "out", file.model_dump())


def test_tune_prunes_the_same_trials_as_a_plain_loop_and_the_views_show_it(tmp_path):
    arms = {"adjusted": {"logit_adjust": {"tau": {"low": 0, "high": 8}}}}
    sizes = {"train": {"epochs": 4}, "search": {"trials": 10, "prune": True}, "confirm": {"seeds": 1}}
    base = merged(DIGITS, {"arms": arms, **sizes})
    study = on_tune(Study(tmp_path / "tune", base))
    assert study.stages.finished
    assert study.results == Study(tmp_path / "loop", base).run().results
    pruned = [trial for trial in study.record.trials if trial.outcome == "pruned"]
    assert pruned
    assert all(len(trial.curve) < 4 for trial in pruned)

    list(MlflowView(study.record, study.folder, Workspace(study.folder.path), Backends("id"), study.plan).sync())
    killed = {run.info.run_name for run in trial_runs(study.folder.path)[1] if run.info.status == "KILLED"}
    assert killed == {trial.name for trial in pruned}


def test_actors_are_reused_from_the_search_to_the_confirm_runs(tmp_path):
    study = on_tune(witnessed(tmp_path, tau={"choice": [1, 2, 3]}))
    assert [trial.outcome for trial in study.record.trials] == ["complete"] * 8
    assert 1 <= len(list(tmp_path.glob("*.pid"))) <= 2


def test_a_trial_whose_actor_dies_runs_again(tmp_path):
    study = on_tune(witnessed(tmp_path, tau=1, dies=True))
    orphan = int((tmp_path / "died").read_text())
    assert not alive(each for each in psutil.process_iter() if each.pid == orphan)
    assert [trial.outcome for trial in study.record.trials] == ["complete"] * 6


@pytest.mark.parametrize("slots", [2, 1])
def test_a_worker_with_a_faulty_gpu_is_left_out_and_no_trial_fails(tmp_path, slots):
    study = on_tune(witnessed(tmp_path, tau={"choice": [1, 2, 3]}, faulty_workers=1), slots=slots)
    assert [trial.outcome for trial in study.record.trials] == ["complete"] * 8
    [told] = study.told
    assert "uncorrectable ECC error encountered). Its worker is left out" in told


def test_a_study_stops_when_all_its_gpus_are_faulty(tmp_path):
    study = witnessed(tmp_path, tau=1, faulty_workers=2)
    with pytest.raises(OSError, match="no worker is left"):
        on_tune(study)
    assert "failed" not in {trial.outcome for trial in study.record.trials}


def test_an_idle_worker_goes_while_the_last_run_trains(tmp_path):
    study = on_tune(witnessed(tmp_path, seeds=1, tau=1, outlasts_others=True))
    assert [trial.outcome for trial in study.record.trials] == ["complete"] * 4


def test_a_fault_of_the_surroundings_or_of_the_driver_stops_tune_and_fails_no_trial(tmp_path):
    study = Study(tmp_path / "data")
    with pytest.raises(OSError, match="not what the study started with"):
        on_tune(study, lambda trial: replace(make_job(study.stages, 0, trial), fingerprint={}))
    assert {trial.outcome for trial in study.record.trials} == {"running"}
    with pytest.raises(ZeroDivisionError):
        on_tune(Study(tmp_path / "driver"), lambda trial: 1 / 0)
