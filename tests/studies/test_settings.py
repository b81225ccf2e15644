"""Settings are resolved once, and stored with their defaults."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.space import Space
from study.outputs.export import export_study
from study.outputs.report.evidence import Evidence
from study.outputs.report.page import write_report
from study.outputs.trials_table import trials_table
from study.record.journal import Record
from study.spec.arms import build_arms
from study.spec.study_file import StudyFile, load_study_file
from study.spec.yaml_io import read_yaml
from study.tracking.values import all_settings
from tests.helpers import CPU, DIGITS, merged, plan_of, start_run, write_study
from tests.studies.in_process import Study
from trainables.errors import InputError
from trainables.regularizers import ZeroInput
from trainables.run.resolved import ResolvedConfig
from trainables.tasks import parse_config
from trainables.testing import finish

ONE_ARM = merged(DIGITS, {"arms": {"zut": {"zero_input": {"alpha": 1}}}, "confirm": {"seeds": 1}})


def test_a_changed_default_is_refused_and_the_outputs_keep_what_ran(tmp_path, monkeypatch):
    study = Study(tmp_path / "out", ONE_ARM).run()
    study.record.note(summary=study.findings)

    class Later(ZeroInput.Settings):
        loss: str = "entropy"

    monkeypatch.setattr(ZeroInput, "Settings", Later)
    with pytest.raises(InputError, match=r"arms\.zut\.zero_input\.loss was std and is now entropy"):
        Study(tmp_path / "out", ONE_ARM)
    export_study(study.folder, tmp_path / "export", "zut")
    trials = Record.read(study.folder).trials
    assert read_yaml(tmp_path / "export/best.yaml")["arms"]["zut"]["zero_input"]["loss"] == "std"
    assert all_settings(trials[1])["zero_input.loss"] == "std"
    assert trials_table(trials)["params.zero_input.loss"].to_pylist() == [None, "std", None, "std"]


def test_a_setting_added_later_resumes_at_its_default_and_trains_nothing_again(tmp_path, monkeypatch):
    Study(tmp_path, ONE_ARM, confirm={"seeds": 0}).run()

    class Later(ZeroInput.Settings):
        rows: int = 1

    monkeypatch.setattr(ZeroInput, "Settings", Later)
    twin = Study(tmp_path, ONE_ARM, confirm={"seeds": 0}, arms={"twin": {"zero_input": {"alpha": 1}}}).run()
    assert (twin.trained, len(twin.record.trials)) == ([], 3)
    with pytest.raises(InputError, match="rows was 1 and is now 2"):
        Study(tmp_path, ONE_ARM, arms={"zut": {"zero_input": {"rows": 2}}})


def test_settings_without_effect_are_recorded_only_if_they_were_changed():
    def recorded(**changes):
        return ResolvedConfig.of(parse_config(merged(DIGITS, changes)), CPU).flat()

    assert not recorded().keys() & {"data.attributes", "data.group_column", "train.gamma", "train.power"}
    assert (recorded()["train.lr"], recorded()["train.precision"]) == (0.05, "float32")
    assert recorded(train={"schedule": "step"})["train.gamma"] == 0.1
    assert recorded(train={"gamma": 0.5})["train.gamma"] == 0.5
    assert recorded(data={"format": "celeba"})["data.attributes"] == ["Male"]


@given(st.lists(st.none() | st.integers(2, 999) | st.floats(1e-9, 0.9) | st.text("ab1", min_size=1), min_size=1))
def test_cases_mean_the_same_after_a_trip_through_json(values):
    values = list({str(value): value for value in values}.values())
    train = {"a": {"choice": values}, "b": {"by": "a", "cases": {value: place for place, value in enumerate(values)}}}
    expected = [{"a": value, "b": place} for place, value in enumerate(values)]
    stored = StudyFile(name="test", task="any", data={}, train=train).model_dump(mode="json")["train"]
    assert Space(stored).grid() == Space(json.loads(json.dumps(train))).grid() == Space(train).grid() == expected


def test_an_override_replaces_a_case_with_a_number_as_its_key(tmp_path):
    file = write_study(tmp_path / "study.yaml", train={"lr": {"by": "batch_size", "cases": {32: 0.01}}})
    assert build_arms(load_study_file(file, ["train.lr.cases.32=0.2"]))["baseline"].extremes[0].train.lr == 0.2


SUBCLASSES = """
from trainables.regularizers import LogitAdjust, ZeroInput
from trainables.tasks.multilabel import Multilabel
from trainables.validation import Section

class Tags(Multilabel):
    pass

class Heir(ZeroInput):
    pass

class Narrow(ZeroInput):
    search_space = {"alpha": {"low": 1, "high": 2}}

class Fixed(LogitAdjust):
    Settings = Section
"""


def test_subclasses_inherit_default_spaces(tmp_path):
    def ranges(task, method):
        base = {"task": task, "data": {"format": "table"}, "arms": {"a": {method: {}}}}
        space = build_arms(load_study_file(write_study(tmp_path / "study.yaml", base)))["a"].space
        return {path[-1]: str(setting) for path, setting in space.varying.items()}

    (tmp_path / "mine.py").write_text(SUBCLASSES)
    assert ranges("mine.py:Tags", "mine.py:Heir") == ranges("multilabel", "zero_input")
    assert ranges("mine.py:Tags", "zero_input")["alpha"].startswith("0.01 to 2000 (log) for std")
    assert ranges("classification", "mine.py:Heir")["alpha"].startswith("0.001 to 10 (log) for std")
    assert ranges("multilabel", "mine.py:Narrow") == {"alpha": "1 to 2"}
    assert ranges("classification", "mine.py:Fixed") == {}


def test_the_report_and_the_export_import_no_method(tmp_path):
    (tmp_path / "mine.py").write_text(SUBCLASSES)
    file = load_study_file(write_study(tmp_path / "study.yaml", ONE_ARM, arms={"mine": {"mine.py:Fixed": {}}}))
    study = Study(tmp_path / "out", file.model_dump(), arms={"mine": {"mine.py:Fixed": {}}}).run()
    study.record.note(summary=study.findings)
    (study.folder.code / "mine.py").write_text("raise SystemExit")
    write_report(Evidence(study.folder, Record.read(study.folder)))
    assert '<td data-heading="method" class="">Fixed (mine)</td>' in study.folder.report.read_text()
    assert export_study(study.folder, tmp_path / "export", "zut").startswith("zut")


def test_status_needs_no_torch(tmp_path):
    Study(tmp_path, ONE_ARM).run()
    without = "import sys; sys.modules.update(torch=None); from study.cli import main; main()"
    assert "zut/confirm-1" in subprocess.check_output([sys.executable, "-c", without, "status", tmp_path], text=True)


def test_every_weights_file_of_a_choice_is_checked_on_the_nodes(tmp_path):
    files = [tmp_path / name / "model.safetensors" for name in "ab"]
    for file in files:
        finish(start_run(file.parent))
    plan = plan_of(model={"weights": {"choice": [*map(str, files)]}})
    assert plan.locations == [("model.weights", file) for file in files]
