"""Whose fault a failure is, and what a later launch tries again."""

import errno
import socket
from dataclasses import replace
from urllib.error import URLError

import pytest
import torch

from study.execution.dispatch import make_job
from study.outputs.export import export_study
from study.outputs.report.evidence import Evidence
from study.outputs.report.page import write_report
from study.record.folder import StudyFolder, Workspace
from study.record.servers import Backends
from study.spec.study_file import load_study_file
from study.tracking.trial_runs import MlflowView
from tests.helpers import write_study
from tests.outcomes import trial_runs
from tests.studies.in_process import Study
from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.models.acceleration import choose_hardware
from trainables.run import checkpoints
from trainables.run.faults import DeviceError
from trainables.run.worker import Worker

FRAGILE = """
import errno, os, sys, torch
from urllib.error import URLError
from trainables.regularizers import LogitAdjust
from shared import STRENGTH

class Fragile(LogitAdjust):
    def prepare(self, context):
        self.fitted = context.helper_models.get("strength", {}, lambda: {"strength": torch.tensor(STRENGTH)})
        return super().prepare(context)

    def adjust(self, logits, batch):
        if batch.epoch >= 1:
            exec(os.environ.get("FAULT", "MISTAKE"))
        return super().adjust(logits, batch)

    def curve_points(self):
        return {"strength": self.fitted["strength"], "undefined": float("nan")}
"""
STEADY = "from trainables.regularizers import LogitAdjust\nclass Steady(LogitAdjust): pass\n"
ARMS = {"fragile": {"fragile.py:Fragile": {"tau": 1}}, "steady": {"steady.py:Steady": {"tau": 2}}}


def study_with(folder, mistake="pass", strength=1, **changes):
    (folder / "fragile.py").write_text(FRAGILE.replace("MISTAKE", mistake))
    (folder / "shared.py").write_text(f"STRENGTH = {strength}{' ' * strength}")
    (folder / "steady.py").write_text(STEADY)
    file = write_study(folder / "study.yaml", **{"arms": ARMS, "confirm": {"seeds": 1}} | changes)
    return Study(folder / "out", load_study_file(file).model_dump())


def in_mlflow(study):
    list(MlflowView(study.record, study.folder, Workspace(study.folder.path), Backends("id"), study.plan).sync())
    return {run.info.run_name: run for run in trial_runs(study.folder.path)[1]}


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ("open('prior.npy')", "FileNotFoundError: [Errno 2] No such file or directory: 'prior.npy'"),
        ("torch.load('prior.pt')", "FileNotFoundError"),
        ("sys.exit('no prior')", "Its code called sys.exit('no prior')."),
        ("raise torch.AcceleratorError('CUDA error: device-side assert triggered')", "AcceleratorError"),
        ("raise torch.AcceleratorError('CUDA error: out of memory')", "Out of memory. Raise resources.gpus"),
    ],
)
def test_a_plug_in_s_mistake_fails_its_own_trial(tmp_path, mistake, reason):
    study = study_with(tmp_path, mistake).run()
    [failed] = [trial for trial in study.record.trials if not trial.complete]
    assert failed.arm == "fragile"
    assert failed.reason.startswith(reason)
    assert "fragile.py" in study.folder.run(failed.key).traceback.read_text()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        ("raise torch.AcceleratorError('CUDA error: uncorrectable ECC error encountered')", DeviceError),
        ("raise URLError('no route')", URLError),
        (f"raise OSError({errno.ENOSPC}, 'No space left on device')", OSError),
    ],
)
def test_a_fault_of_the_machine_is_no_result_and_keeps_the_checkpoint(tmp_path, monkeypatch, fault, raised):
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS_APART", 0)
    study, worker = study_with(tmp_path), Worker()
    trial = next(trial for trial in iter(study.stages.take, None) if trial.arm == "fragile")
    worker.start(make_job(study.stages, 0, trial))
    worker.advance()
    worker.advance()
    worker._run.checkpoints.wait()
    with monkeypatch.context() as faulty:
        faulty.setenv("FAULT", fault)
        worker.start(make_job(study.stages, 0, trial))
        with pytest.raises(raised):
            while not worker.advance():
                pass
    assert study.folder.run(trial.key).read_result() is None
    assert study.folder.run(trial.key).read_checkpoint()
    assert {trial.outcome for trial in study_with(tmp_path).run().record.trials} == {"complete"}


def test_a_finished_study_without_its_journal_is_not_called_unfinished(tmp_path):
    (folder := StudyFolder.create(tmp_path / "out")).summary.write_text("{}")
    with pytest.raises(InputError, match="journal is missing, though the study had finished"):
        export_study(folder, tmp_path / "export", None)


def test_lost_nodes_fail_no_trial(tmp_path):
    stages = Study(tmp_path).stages
    for _ in range(9):
        stages.returned(stages.take())
    with pytest.raises(OSError, match="baseline/search/0, 10 nodes or workers in a row were lost"):
        stages.returned(stages.take())
    assert [trial.outcome for trial in stages.record.trials] == ["running"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a machine without a usable GPU.")
def test_a_gpu_that_cannot_be_used_is_an_error_and_is_left_out(tmp_path):
    with pytest.raises(InputError, match=f"{socket.gethostname()} counts a GPU that PyTorch cannot use"):
        choose_hardware(TrainSettings(), 1, use_gpu=True)
    study, worker = Study(tmp_path), Worker()
    job = make_job(study.stages, 0, study.stages.take())
    worker.start(replace(job, hardware=replace(job.hardware, device="cuda")))
    with pytest.raises(DeviceError, match="is faulty"):
        worker.advance()


def test_a_removed_arm_s_unfinished_trial_waits_for_its_return(tmp_path):
    stages = study_with(tmp_path).stages
    assert "fragile" in {trial.arm for trial in iter(stages.take, None)}
    without = study_with(tmp_path, arms={"steady": ARMS["steady"]}).run()
    assert [trial.name for trial in without.record.trials if trial.running] == ["fragile/search/0"]
    without.record.note(summary=without.findings)
    write_report(Evidence(without.folder, without.record))
    assert not [trial for trial in study_with(tmp_path).run().record.trials if trial.running]


def test_mending_an_arm_s_code_restarts_that_arm_alone(tmp_path):
    broken = study_with(tmp_path, "open('prior.npy')").run()
    kept = [trial.key for trial in broken.record.trials if trial.round is None and trial.arm != "fragile"]
    in_mlflow(broken)
    mended = study_with(tmp_path).run()
    assert "The code of fragile has changed" in mended.told[0]
    assert not {*kept} & {*mended.trained}
    assert [trial.outcome for trial in mended.record.searched("fragile (code 1)")] == ["failed"]
    assert [trial.outcome for trial in mended.record.searched("fragile")] == ["complete"]
    assert {each["arm"] for each in mended.summary["comparisons"]} == {"fragile", "steady"}
    assert in_mlflow(mended)["fragile/search/0"].info.status == "FINISHED"
    assert not study_with(tmp_path).run().trained

    # A module that it imports counts too, and what it had fitted is fitted again.
    stronger = study_with(tmp_path, strength=2).run()
    earlier = stronger.summary["earlier_rounds"][1]["arms"]
    assert earlier["fragile (code 2)"]["test"] == mended.summary["arms"]["fragile"]["test"]
    metrics = in_mlflow(stronger)["fragile/search/0"].data.metrics
    assert metrics["epoch/strength"] == 2
    assert "epoch/undefined" not in metrics
    stronger.record.note(summary=stronger.findings)
    write_report(Evidence(stronger.folder, stronger.record))


def test_an_arm_that_is_away_while_its_code_changes_keeps_no_old_trial(tmp_path):
    twins = {"first": ARMS["fragile"], "second": {"fragile.py:Fragile": {"tau": 3}}}
    study_with(tmp_path, arms=twins).run()
    study_with(tmp_path, strength=2, arms={"first": twins["first"]}).run()
    again = study_with(tmp_path, strength=2, arms=twins).run()
    assert again.record.searched("second")[0].key in again.trained


def test_a_trial_that_lacked_memory_is_tried_again_with_other_resources(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "raise MemoryError")
    starved = study_with(tmp_path).run()
    assert in_mlflow(starved)["fragile/search/0"].info.status == "FAILED"
    assert starved.in_optuna("search/fragile").trials[0].state.name == "FAIL"
    monkeypatch.delenv("FAULT")
    assert not study_with(tmp_path).run().trained
    roomy = study_with(tmp_path, resources={"at_once": 1}).run()
    assert {trial.outcome for trial in roomy.record.trials} == {"complete"}
    assert "fragile" in {each["arm"] for each in roomy.summary["comparisons"]}
    assert in_mlflow(roomy)["fragile/search/0"].info.status == "FINISHED"
    assert roomy.in_optuna("search/fragile").trials[0].state.name == "COMPLETE"
