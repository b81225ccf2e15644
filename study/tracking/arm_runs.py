"""A finished study's verdicts, best configs, report and winning model, on the arms' MLflow runs."""

import math
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas
from mlflow.entities import RunTag
from mlflow.models import infer_signature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

import trainables
from study.console import describe_point
from study.findings.summarise import Summary, label, shown_trial
from study.outputs.export import best_config, copy_model
from study.record.stored_code import use_stored_code
from study.record.trial import Trial
from study.tracking.trial_runs import Mirror
from study.tracking.values import metric_points
from trainables.pictures import png_bytes
from trainables.predict import load_model
from trainables.serving import TableModel
from trainables.storage.files import digest
from trainables.storage.location import read_if_present
from trainables.tasks.generation.predictor import ImageSampler

# What the `trainables` package, which is saved with the model, needs for prediction.
REQUIREMENTS = ("filelock", "numpy", "pandas", "pillow", "pyarrow", "pydantic", "safetensors", "timm", "torch")


def publish_findings(mirror: Mirror, summary: Summary) -> None:
    client, record = mirror.client, mirror.record
    for arm, run_id in mirror.arm_runs().items():
        found = summary["arms"].get(arm)
        trial = shown_trial(record, summary, arm) if found else None
        state = digest([found, summary["winner"], trial and trial.key])
        run, report = client.get_run(run_id), read_if_present(mirror.folder.report)
        artifacts = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
        present = {each.path for each in artifacts.list_artifacts()}
        if run.data.tags.get("fairtrial.published") != state:
            for outdated in present & {"model", "best.yaml"}:
                artifacts.delete_artifacts(outdated)
            _describe_arm(mirror, run_id, summary, arm)
            if trial:
                client.log_text(run_id, best_config(record, summary, trial), "best.yaml")
            if trial and arm == summary["winner"]:
                _log_model(mirror, run_id, summary, trial)
            client.set_tag(run_id, "fairtrial.published", state)
        if report:
            client.log_text(run_id, report.decode(), mirror.folder.report.name)
        elif mirror.folder.report.name in present:
            artifacts.delete_artifacts(mirror.folder.report.name)


def _describe_arm(mirror: Mirror, run_id: str, summary: Summary, arm: str) -> None:
    found = summary["arms"].get(arm, {})
    tags = {
        "verdict": found.get("verdict", "none"),
        "winner": str(arm == summary["winner"]).lower(),
        "best_setting": describe_point(found.get("params") or {})[:5000],
        "claim": label(summary, arm) if found else "no longer in the study",
    }
    numbers = {f"difference_{key}": value for key, value in (found.get("difference") or {}).items()}
    numbers |= {
        f"mean_test_{name}": np.mean(own) for name, own in found.get("test", {}).items() if own and None not in own
    }
    # MLflow shows a metric's latest value and cannot delete one, so NaN hides what no longer holds.
    earlier = dict.fromkeys(mirror.client.get_run(run_id).data.metrics, math.nan)
    points = metric_points(
        earlier | {name: value for name, value in numbers.items() if value is not None}, "", time.time(), 0
    )
    mirror.client.log_batch(run_id, points, tags=[RunTag(key, value) for key, value in tags.items()])


def _log_model(mirror: Mirror, run_id: str, summary: Summary, trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        exported, packaged = Path(scratch, "export"), Path(scratch, "model")
        copy_model(mirror.folder, mirror.record, summary, trial, exported)
        predictor = load_model(exported, code=use_stored_code(mirror.folder))
        blank = png_bytes(np.zeros((*predictor.preprocessing.size, 3)))
        example = pandas.DataFrame({"seed": [0]} if isinstance(predictor, ImageSampler) else {"image": [blank]})
        mlflow.pyfunc.save_model(
            packaged,
            loader_module=TableModel.__module__,
            data_path=str(exported),
            code_paths=list(trainables.__path__),
            signature=infer_signature(example, TableModel(predictor).predict(example)),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
        )
        mirror.client.log_artifacts(run_id, str(packaged), "model")
