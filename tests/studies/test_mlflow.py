"""The view in MLflow, of studies that run in this process."""

import io
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas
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

PREDICT = """
import pickle, mlflow, pandas
models, images = pickle.load(open("asked", "rb"))
for task, store, model in models:
    mlflow.set_tracking_uri(store)
    inputs = pandas.DataFrame({"seed": [4, 5]} if task == "generation" else {"image": images})
    mlflow.pyfunc.load_model(model).predict(inputs).to_pickle(f"{task}.pickle")
"""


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


def test_each_tasks_winner_predicts_through_pyfunc(tmp_path):
    images, own, models = [noise(seed, 40, 32) for seed in range(3)], {}, []
    for task, run in task_runs(tmp_path).items():
        located = {"path": str(path)} if (path := run["data"].get("path")) else {}
        run = merged(run, {"data": located, "train": {"epochs": 1}, "confirm": {"seeds": 1}})
        view = synced(study := Study(tmp_path / f"{task} study", run).run())
        [logged] = view.client.search_logged_models([view.experiment_id])
        models.append((task, sqlite_url(study.folder.path / "mlflow.db"), logged.model_uri))
        own[task] = load_model(study.folder.run(study.record.trials[-1].key).path)
    (tmp_path / "asked").write_bytes(pickle.dumps((models, [*map(png, images)])))
    # Loading a model puts its own copy of the code in place of the imported one.
    subprocess.run([sys.executable, "-c", PREDICT], cwd=tmp_path, check=True)
    answers = {task: pandas.read_pickle(tmp_path / f"{task}.pickle") for task in own}

    def pictures(column):
        return [Image.open(io.BytesIO(content)) for content in column]

    assert list(answers["classification"]["label"]) == own["classification"].predict(images)
    tagger = own["multilabel"]
    np.testing.assert_allclose(answers["multilabel"][tagger.classes], tagger.probabilities(images), atol=1e-6)
    np.testing.assert_array_equal(pictures(answers["segmentation"]["mask"]), own["segmentation"].predict(images))
    np.testing.assert_allclose(list(answers["reid"]["embedding"]), own["reid"].embed(images), atol=1e-6)
    samples = [own["generation"].sample(1, seed)[0] for seed in (4, 5)]
    np.testing.assert_array_equal(pictures(answers["generation"]["image"]), samples)
