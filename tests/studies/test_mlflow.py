"""The view in MLflow, of studies that run in this process."""

import io
import re

import mlflow
import numpy as np
import pandas
import pytest
from PIL import Image

from study.record.folder import Workspace, sqlite_url
from study.record.servers import Backends
from study.tracking.arm_runs import publish_findings
from study.tracking.trial_runs import MlflowView
from tests.device_cases import task_runs
from tests.helpers import ROOT, merged, noise, png
from tests.studies.in_process import Study
from trainables.predict import load_model
from trainables.testing import CLASSIFICATION


def synced(study, finished=True):
    study.record.note(summary=study.findings if finished else None)
    view = MlflowView(study.record, study.folder, Workspace(study.folder.path), Backends("id"), study.plan)
    list(view.sync())
    if finished:
        publish_findings(view, study.findings)
    assert view.problems == []
    return view


def arm_runs(view):
    return {arm: view.client.get_run(run) for arm, run in view.arm_runs().items()}


def test_an_arm_runs_until_the_study_ends_and_fails_with_its_trials(tmp_path):
    study = Study(tmp_path).run(stop_after=3)
    assert {run.info.status for run in arm_runs(synced(study, finished=False)).values()} == {"RUNNING"}
    study = Study(tmp_path).run(loses_worker=lambda trial: trial.name == "zut/confirm-1/1")
    arms = arm_runs(synced(study))
    assert {arm: run.info.status for arm, run in arms.items()} == {
        "baseline": "FINISHED",
        "zut": "FAILED",
        "adjusted": "FINISHED",
    }
    assert arms["baseline"].info.end_time == int(1000 * study.record.confirmed(1, "baseline")[-1].ended)
    # A failed arm is not taken for an earlier try, and a longer search sets it running again.
    again = arm_runs(synced(Study(tmp_path, search={"trials": 3}), finished=False))
    assert [(run.info.run_id, run.info.status) for run in again.values()] == [
        (run.info.run_id, "RUNNING") for run in arms.values()
    ]


def test_the_front_is_tagged_groups_need_no_hash_and_the_documented_filters_work(tmp_path):
    search = {"trials": 4, "objectives": ["accuracy", "brier"], "pick": "accuracy"}
    arms = {"zut": {"zero_input": {"alpha": {"low": 0.2, "high": 2}}}, "diverges": {"zero_input": {"alpha": 1e300}}}
    study = Study(tmp_path, CLASSIFICATION, arms=arms, search=search, confirm={"seeds": 1}).run()
    view = synced(study)

    def found(query, **more):
        return view.client.search_runs([view.experiment_id], query, **more)

    front = {each.trial for each in study.findings.pareto_front}
    assert {run.info.run_name for run in found("tags.pareto_front = 'true'")} == front != set()
    names = [name for name in found("tags.stage = 'confirm'")[0].data.metrics if "/group_accuracy/" in name]
    assert names and all(re.fullmatch(r"(test|validation)/group_accuracy/\d in hue \d+", name) for name in names)
    assert found("", order_by=["metrics.sort_key DESC"])[0].info.run_name == study.findings.winner
    filters = re.findall(r"^\| `+(tags.*?)`+ \|", (ROOT / "docs/mlflow.md").read_text(), re.MULTILINE)
    assert [len(found(query)) for query in filters] == [2, 5, 1]


@pytest.mark.parametrize("task", ["classification", "multilabel", "segmentation", "reid", "generation"])
def test_each_tasks_winner_predicts_through_pyfunc(tmp_path, task):
    run = task_runs(tmp_path)[task]
    run = merged(
        run, {"data": {"path": str(path)} if (path := run["data"].get("path")) else {}, "train": {"epochs": 1}}
    )
    view = synced(study := Study(tmp_path / "out", run, confirm={"seeds": 1}).run())
    [logged] = view.client.search_logged_models([view.experiment_id])
    mlflow.set_tracking_uri(sqlite_url(tmp_path / "out/mlflow.db"))
    try:
        model = mlflow.pyfunc.load_model(logged.model_uri)
    finally:
        mlflow.set_tracking_uri(None)
    own, images = (
        load_model(study.folder.run(study.record.trials[-1].key).path),
        [noise(seed, 40, 32) for seed in range(3)],
    )
    answers = model.predict(
        pandas.DataFrame({"seed": [4, 5]} if task == "generation" else {"image": [*map(png, images)]})
    )

    def pictures(column):
        return [Image.open(io.BytesIO(content)) for content in answers[column]]

    match task:
        case "classification":
            assert list(answers["label"]) == own.predict(images)
        case "multilabel":
            np.testing.assert_allclose(answers[own.classes], own.probabilities(images))
        case "segmentation":
            np.testing.assert_array_equal(pictures("mask"), own.predict(images))
        case "reid":
            np.testing.assert_allclose(list(answers["embedding"]), own.embed(images))
        case "generation":
            np.testing.assert_array_equal(pictures("image"), [own.sample(1, seed)[0] for seed in (4, 5)])
