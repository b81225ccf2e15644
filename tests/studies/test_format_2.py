"""What fairtrial 0.2.0 stored. tests/fixtures/README.md says how each folder was made."""

import tarfile

import pytest

from study import api
from study.commands.report import report
from study.spec.study_file import load_study_file
from tests.helpers import ROOT, fairtrial
from tests.outcomes import summary_of
from tests.predicted import evaluated
from tests.studies.in_process import Study
from trainables.storage.files import read_json
from trainables.storage.location import files_under

pytestmark = pytest.mark.slow


@pytest.fixture
def old(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-2.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


def resumed(old, name, *overrides):
    study = Study(old / name, load_study_file(old / f"{name}.yaml", overrides).model_dump()).run()
    study.record.note(summary=study.findings)
    return study


def test_a_finished_study_shows_the_verdicts_that_it_recorded(old, tmp_path):
    before, recorded, results = files_under(old / "finished"), summary_of(old / "finished"), api.load(old / "finished")
    assert results.summary == recorded
    results.export(tmp_path / "export", "adjusted")
    assert read_json(tmp_path / "export/summary.json") == recorded
    assert files_under(old / "finished") == before

    table = (old / "finished/verdicts.md").read_text().partition("\n\n")[0]
    report([old / "finished"], None, ())
    assert (old / "finished/verdicts.md").read_text().startswith(table)
    assert "the differences have no spread" in (old / "finished/report.html").read_text()
    report([old / "finished-export", old / "finished"], tmp_path / "table.md", ())
    assert (tmp_path / "table.md").read_text().count("| inconclusive |") == 4


def test_its_predictions_can_be_judged_by_todays_rules(old):
    found = api.compare(api.load(old / "finished").predictions, paired=True, margin=0.1)
    assert list(found.verdicts.reason[2:]) == ["no prediction changed"]


def test_running_it_again_keeps_them_and_so_does_a_new_round(old):
    recorded, study = summary_of(old / "finished"), resumed(old, "finished")
    assert (study.trained, study.summary["comparisons"]) == ([], recorded["comparisons"])
    # This changes the file, and so sets the summary aside.
    assert resumed(old, "finished", "resources.at_once=1").summary["comparisons"] == recorded["comparisons"]
    summary = resumed(old, "finished", "confirm.margin=0.2").summary
    assert summary["earlier_rounds"][0]["comparisons"] == recorded["comparisons"]
    assert summary["arms"]["unchanged"]["verdict"] == "equivalent"


def test_an_interrupted_study_resumes_and_its_old_runs_get_the_new_metrics(old):
    summary, unbroken = resumed(old, "interrupted").summary, read_json(old / "unbroken-summary.json")
    assert summary["seeds"] == unbroken["seeds"]
    for name, arm in unbroken["arms"].items():
        found = summary["arms"][name]
        assert found["params"] == arm["params"]
        # The fixture was trained on another CPU, so an image or two may fall the other way.
        assert found["test"]["accuracy"] == pytest.approx(arm["test"]["accuracy"], abs=0.03)
        halves = zip(found["test"]["sensitivity"], found["test"]["specificity"], strict=True)
        assert [sum(pair) / 2 for pair in halves] == pytest.approx(found["test"]["balanced_accuracy"])


@pytest.mark.parametrize("name", ["run", "finished-export"])
def test_a_saved_model_repeats_its_scores(old, tmp_path, name):
    recorded = read_json(old / "run/metrics.json") if name == "run" else read_json(old / name / "model.json")["origin"]
    metrics, audit, _ = evaluated(old / name, old / "finished.yaml", tmp_path / "scored")
    assert metrics["test"] == pytest.approx(metrics["test"] | recorded["test"], abs=1e-5)
    assert audit["positive_class"] == "8"


def test_a_run_folder_opens_without_training(old):
    printed = fairtrial("train", old / "finished.yaml", "--arm", "adjusted", "--out", old / "run").stdout
    assert f"{read_json(old / 'run/metrics.json')['test']['auroc']:.4f}" in printed
    assert "epoch 1/" not in printed
