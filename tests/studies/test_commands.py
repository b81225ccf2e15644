"""The commands as a user runs them, on real Ray, Optuna and MLflow."""

import json
import math
import shutil
import subprocess
import sys
from collections import Counter

import optuna
import pandas
import pyarrow.parquet as pq
import pytest

from study import api
from study.commands.run import TRIES_AGAIN
from study.record.folder import StudyFolder, exclusive, sqlite_url
from tests.helpers import fairtrial, png, write_digits, write_study
from tests.outcomes import summary_of, trial_runs
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.storage.location import files_under
from trainables.testing import same_weights

ODD_ARM = "[b]50+/女"
PREDICT = """
import mlflow, pandas
model = mlflow.pyfunc.load_model("model")
assert model.metadata.signature.inputs.input_names() == ["image"]
print(*model.predict(pandas.read_parquet("images.parquet"))["label"])
"""
STUDY = {
    "task": "classification",
    "data": {"format": "parquet", "path": "digits"},
    "train": {"epochs": 2, "batch_size": 32},
    "arms": {
        "zut": {"zero_input": {}},
        ODD_ARM: {"logit_adjust": {"tau": 1}},
        "diverges": {"zero_input": {"alpha": 1e300}},
    },
    "search": {"trials": 3},
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A working folder with a finished study, and with modules that are named like fairtrial's."""
    home = tmp_path_factory.mktemp("user") / "a b?c%20é"
    home.mkdir()
    for module in ("study", "trainables"):
        (home / f"{module}.py").write_text("raise SystemExit('the user module was imported')")
    write_digits(home / "digits")
    write_study(home / "study.yaml", STUDY)
    (home / "printed.txt").write_text(fairtrial("run", "study.yaml", "--out", "out", cwd=home).stdout)
    return home


def test_the_summary_and_the_terminal(home):
    summary, printed = summary_of(home / "out"), (home / "printed.txt").read_text()
    assert summary["trials"] == {"complete": 5, "pruned": 0, "failed": 1}
    assert summary["arms"]["diverges"]["verdict"] == "inconclusive"
    zut, baseline = (summary["arms"][arm]["test"]["balanced_accuracy"] for arm in ("zut", "baseline"))
    assert summary["arms"]["zut"]["difference"]["mean"] == pytest.approx((sum(zut) - sum(baseline)) / 5)
    assert f"Winner on validation: {summary['winner']} ({summary['winner_label']})" in printed
    assert all(text in printed for text in (ODD_ARM, " left, best in search", "--to exports/out"))
    assert TRIES_AGAIN not in printed
    assert "Ray instance" not in printed
    assert "Ray cluster" in (home / "out/fairtrial.log").read_text()


def test_mlflow_has_exactly_one_run_for_each_trial(home):
    client, runs = trial_runs(home / "out")
    stored = optuna.get_all_study_summaries(sqlite_url(home / "out/optuna.db"))
    assert len({run.info.run_name for run in runs}) == len(runs) == sum(study.n_trials for study in stored) == 21
    assert Counter((run.data.tags["stage"], run.info.status) for run in runs) == {
        ("search", "FINISHED"): 5,
        ("search", "FAILED"): 1,
        ("confirm", "FINISHED"): 15,
    }
    for run in runs:
        assert client.get_run(run.data.tags["mlflow.parentRunId"]).info.run_name == run.data.tags["arm"]
    by_name = {run.info.run_name: run for run in runs}
    failed = by_name["diverges/search/0"]
    assert "not finite" in failed.data.tags["reason"]
    assert "traceback.txt" in {each.path for each in client.list_artifacts(failed.info.run_id)}
    assert {name for name, run in by_name.items() if run.data.tags.get("best")} == {
        arm["search"]["best_trial"] for arm in summary_of(home / "out")["arms"].values()
    } - {None}
    run, zut = by_name["zut/confirm-1/0"], summary_of(home / "out")["arms"]["zut"]
    assert (
        run.data.metrics["zero_input.alpha"]
        == float(run.data.params["zero_input.alpha"])
        == zut["params"]["zero_input.alpha"]
    )
    assert run.data.metrics["test_accuracy"] == zut["test"]["accuracy"][0]
    for curve in ("task_loss", "uniformity_loss", "validation_accuracy"):
        assert [point.step for point in client.get_metric_history(run.info.run_id, f"epoch/{curve}")] == [1, 2]


def test_arm_runs_carry_the_findings_and_the_winner_predicts_through_mlflow(home, tmp_path):
    (client, runs), summary = trial_runs(home / "out"), summary_of(home / "out")
    arms = {run.data.tags["arm"]: client.get_run(run.data.tags["mlflow.parentRunId"]) for run in runs}
    assert arms["zut"].data.tags["verdict"] == summary["arms"]["zut"]["verdict"]
    assert arms["zut"].data.metrics["difference_low"] == summary["arms"]["zut"]["difference"]["low"]
    assert [name for name, run in arms.items() if run.data.tags["winner"] == "true"] == [summary["winner"]]
    assert {name for name, run in arms.items() if run.info.status != "FINISHED"} == {"diverges"}
    assert arms[ODD_ARM].data.tags["settings"] == "Logit adjustment: tau=1"
    winner = arms[summary["winner"]].info
    [model] = client.search_logged_models([winner.experiment_id])
    assert (model.source_run_id, model.params["train.epochs"]) == (winner.run_id, "2")
    assert {each.path for each in client.list_artifacts(winner.run_id)} == {"best.yaml", "model", "report.html"}
    ordered = client.search_runs(
        [winner.experiment_id], "metrics.`zero_input.alpha` < 1e9", order_by=["metrics.`zero_input.alpha`"]
    )
    alphas = [float(run.data.params["zero_input.alpha"]) for run in ordered]
    assert (len(alphas), alphas) == (8, sorted(alphas))

    images, labels = write_digits(tmp_path / "digits")
    pandas.DataFrame({"image": [*map(png, images)]}).to_parquet(tmp_path / "images.parquet")
    shutil.copytree(home / "out/mlflow-artifacts" / winner.run_id / "artifacts/model", tmp_path / "model")
    done = subprocess.run([sys.executable, "-c", PREDICT], cwd=tmp_path, capture_output=True, text=True, check=True)
    accuracy = (labels.astype(str) == done.stdout.split()).mean()
    assert accuracy == summary["arms"][summary["winner"]]["test"]["accuracy"][0]


@pytest.mark.parametrize("arm", ["baseline", "zut"])
def test_training_an_export_repeats_the_recorded_run(home, tmp_path, arm):
    fairtrial("export", "out", "--to", tmp_path / "export", "--arm", arm, cwd=home)
    fairtrial("train", tmp_path / "export/best.yaml", "--out", tmp_path / "again", cwd=home)
    metrics, recorded = json.loads((tmp_path / "again/metrics.json").read_text()), summary_of(home / "out")["arms"][arm]
    for split in ("validation", "test"):
        assert metrics[split] == {name: scores[0] for name, scores in recorded[split].items()}
    assert same_weights(tmp_path / "export", tmp_path / "again")
    assert recorded.get("verdict", "baseline") in (tmp_path / "export/best.yaml").read_text().splitlines()[0]

    images, labels = write_digits(tmp_path / "digits")
    assert (load_model(tmp_path / "export").predict(images) == labels.astype(str)).mean() == metrics["test"]["accuracy"]
    exported, again = (pq.read_table(tmp_path / f"{folder}/predictions.parquet") for folder in ("export", "again"))
    assert exported == again
    assert (exported["item"].to_pylist(), exported["label"].to_pylist()) == ([*range(200)], labels.astype(str).tolist())
    trials = pq.read_table(tmp_path / "export/trials.parquet")
    assert (len(trials), str(trials["params.zero_input.alpha"].type)) == (21, "double")


def test_an_export_says_what_it_replaces_and_keeps_an_edited_file(home, tmp_path):
    results = api.load(home / "out")
    results.export(tmp_path, "baseline")
    assert "in place of baseline" in results.export(tmp_path, "zut")
    (tmp_path / "best.yaml").write_text("mine")
    before = files_under(tmp_path)
    with pytest.raises(InputError, match=r"best\.yaml has been edited"):
        results.export(tmp_path, "baseline")
    assert files_under(tmp_path) == before


@pytest.mark.slow
def test_a_moved_study_extends_and_rebuilds_mlflow(home, tmp_path):
    shutil.copytree(home / "out", tmp_path / "out", ignore=shutil.ignore_patterns("mlflow*"))
    shutil.copytree(home / "digits", tmp_path / "moved")
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/trials").glob("*/metrics.json")}
    command = ["run", home / "study.yaml", "--out", tmp_path / "out", "--set", f"data.path={tmp_path / 'moved'}"]
    fairtrial(*command, "--set", "search.trials=4")
    summary = summary_of(tmp_path / "out")
    assert "Running" not in fairtrial(*command, "--set", "search.trials=4").stdout
    assert summary_of(tmp_path / "out") == summary
    assert summary["trials"]["complete"] == 6
    assert len(trial_runs(tmp_path / "out")[1]) == 7 + 15 * summary["round"]
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(list((tmp_path / "out/trials").glob("*/model.safetensors"))) == 3 + 3 * summary["round"]

    fairtrial("export", tmp_path / "out", "--to", tmp_path / "export")
    fairtrial(*command, "--set", "search.trials=4", "--set", "confirm.seeds=0")
    fairtrial("export", tmp_path / "out", "--to", tmp_path / "export")
    assert not list(tmp_path.glob("*/verdicts.*"))
    client, runs = trial_runs(tmp_path / "out")
    arm = client.get_run(next(run for run in runs if run.data.tags["arm"] == "zut").data.tags["mlflow.parentRunId"])
    assert len(client.search_logged_models([arm.info.experiment_id])) == 1
    assert len([run for run in runs if run.data.tags.get("best")]) == 3
    assert not [run for run in runs if "one seed" in run.data.tags.get("result", "")]
    assert (arm.data.tags["verdict"], math.isnan(arm.data.metrics["difference_mean"])) == ("none", True)


@pytest.mark.slow
def test_if_every_trial_fails_the_cause_is_the_error(tmp_path):
    study = write_study(tmp_path / "study.yaml", train={"lr": 1e30})
    error = fairtrial("run", study, "--out", tmp_path / "out", succeeds=False).stderr
    assert "Every trial failed" in error
    assert "not finite" in error


def test_a_wrong_request_is_refused_before_anything_is_written(home):
    error = fairtrial(
        "run", "study.yaml", "--out", "new", "--set", "resources.gpus=64", cwd=home, succeeds=False
    ).stderr
    assert error.startswith("Error: resources.gpus: each trial asks for 64")
    assert not (home / "new").exists()


def test_other_peoples_files_and_running_studies_are_left_alone(home, tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    assert "summary.json exists" in fairtrial("export", "out", "--to", tmp_path, cwd=home, succeeds=False).stderr
    with pytest.raises(InputError, match=r"summary\.json exists"):
        StudyFolder.create(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with exclusive(home / "out"):
        assert "already running" in fairtrial("run", "study.yaml", "--out", "out", cwd=home, succeeds=False).stderr


def test_train_needs_no_ray_optuna_or_mlflow_and_says_which_defaults_it_takes(home, tmp_path):
    without = "import sys; sys.modules.update(ray=None, optuna=None, mlflow=None); from study.cli import main; main()"
    command = [sys.executable, "-c", without, "train", home / "study.yaml", "--out", tmp_path, "--arm"]
    done = subprocess.run([*command, "zut"], capture_output=True, text=True, check=True)
    assert "zero_input.alpha is a range, so it takes its default: 0.01." in done.stdout
    assert "holds a different run" in subprocess.run([*command, "baseline"], capture_output=True, text=True).stderr
