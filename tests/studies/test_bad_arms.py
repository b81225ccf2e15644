"""Plug-ins that misbehave, or that use their surroundings, in whole studies."""

import pytest
from mlflow import MlflowClient

from study.record.folder import StudyFolder
from study.record.journal import Record
from tests.helpers import fairtrial, write_study
from tests.outcomes import summary_of

pytestmark = pytest.mark.slow

BAD = """
import ctypes, re
from trainables.regularizers import LogitAdjust

class Raises(LogitAdjust):
    def adjust(self, logits, batch):
        open("prior.npy")

class Hangs(LogitAdjust):
    def adjust(self, logits, batch):
        # It keeps Python's lock, so no other thread of the process could end it.
        re.fullmatch("(a+)+b", "a" * 100)

class Crashes(LogitAdjust):
    def adjust(self, logits, batch):
        ctypes.string_at(0)
"""
AT_HOME = """
from pathlib import Path
from trainables.regularizers import LogitAdjust

class AtHome(LogitAdjust):
    def prepare(self, context):
        import mlflow

        mlflow.start_run()
        mlflow.log_params({"home": (Path.home() / "sign").read_text(), "here": Path("sign").read_text()})
        mlflow.log_param("tau", self.settings.tau)
        return super().prepare(context)
"""


def test_arms_that_raise_hang_and_crash_leave_the_others_their_verdicts(tmp_path):
    (tmp_path / "bad.py").write_text(BAD)
    arms = {name.lower(): {f"bad.py:{name}": {"tau": 1}} for name in ("Raises", "Hangs", "Crashes")}
    changes = {"confirm": {"seeds": 2}, "resources": {"stall_minutes": 0.4}}
    study = write_study(tmp_path / "study.yaml", arms=arms | {"sound": {"logit_adjust": {"tau": 1}}}, **changes)
    printed = " ".join(fairtrial("run", study, "--out", tmp_path / "out").stdout.split())
    assert "hangs/search/0 has made no progress" in printed
    folder = StudyFolder(tmp_path / "out")
    failed = {trial.arm: trial for trial in Record.read(folder).trials if not trial.complete}
    assert {arm: trial.reason.partition(".")[0] for arm, trial in failed.items()} == {
        "raises": "FileNotFoundError: [Errno 2] No such file or directory: 'prior",
        "hangs": "No progress",
        "crashes": "Its worker crashed (Segmentation fault), in each of 3 tries",
    }
    assert all("bad.py" in folder.run(trial.key).traceback.read_text() for trial in failed.values())
    [sound] = [each for each in summary_of(tmp_path / "out")["comparisons"] if each["arm"] == "sound"]
    assert sound["verdict"] in {"better", "worse", "equivalent", "inconclusive"}


def test_a_plug_in_has_the_user_s_home_folder_and_mlflow(tmp_path):
    for name in ("home", "here"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "sign").write_text(name)
    (tmp_path / "at_home.py").write_text(AT_HOME)
    arms = {"mine": {"at_home.py:AtHome": {"tau": {"choice": [1, 2]}}}}
    study = write_study(tmp_path / "study.yaml", arms=arms, confirm={"seeds": 0}, resources={"at_once": 1})
    home = {"HOME": str(tmp_path / "home")}
    fairtrial("run", study, "--out", tmp_path / "out", cwd=tmp_path / "here", environment=home)
    runs = MlflowClient(f"sqlite:///{tmp_path}/here/mlflow.db").search_runs(["0"])
    assert sorted(float(run.data.params.pop("tau")) for run in runs) == [1, 2]
    assert [(run.info.status, run.data.params) for run in runs] == [("FINISHED", {"home": "home", "here": "here"})] * 2
