"""A finished study's verdicts, best configs, report and winning model, on the arms' MLflow runs."""

import math
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas
from mlflow.entities import RunTag
from mlflow.models import infer_signature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

import trainables
from study.console import describe_point
from study.findings.summarise import shown_trial
from study.findings.tables import describe_harm
from study.findings.verdict import mean_score
from study.outputs.export import best_config, copy_model
from study.record.summary import ArmFindings, Summary
from study.record.trial import Trial
from study.tracking.trial_runs import MlflowView
from study.tracking.values import metric_points
from trainables.config import is_hub_model
from trainables.predict import load_model
from trainables.serving import TableModel
from trainables.storage.files import digest
from trainables.storage.location import read_if_present

# What the `trainables` package, which is saved with the model, needs for prediction.
REQUIREMENTS = (
    *("charset-normalizer", "filelock", "numpy", "pandas", "pillow", "pillow-heif", "pyarrow", "pydantic"),
    *("python-calamine", "safetensors", "scipy", "timm", "torch", "tqdm"),
)


def publish_findings(view: MlflowView, summary: Summary) -> None:
    client, record = view.client, view.record
    for arm, run_id in view.arm_runs().items():
        found = summary.arms.get(arm)
        trial = shown_trial(record, summary, arm) if found else None
        state = digest([found and found.model_dump(), summary.winner, trial and trial.key])
        run, report = client.get_run(run_id), read_if_present(view.folder.report)
        artifacts = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
        present = {each.path for each in artifacts.list_artifacts()}
        if run.data.tags.get("fairtrial.published") != state:
            for outdated in present & {"model", "best.yaml"}:
                artifacts.delete_artifacts(outdated)
            _describe_arm(view, run_id, summary, arm)
            if trial:
                client.log_text(run_id, best_config(record, summary, trial), "best.yaml")
            if trial and arm == summary.winner:
                _log_model(view, run_id, summary, trial)
            client.set_tag(run_id, "fairtrial.published", state)
        if report:
            client.log_text(run_id, report.decode(), view.folder.report.name)
        elif view.folder.report.name in present:
            artifacts.delete_artifacts(view.folder.report.name)


def _describe_arm(view: MlflowView, run_id: str, summary: Summary, arm: str) -> None:
    found = summary.arms.get(arm) or ArmFindings(params=None)
    tags = {
        "verdict": found.verdict or "none",
        "winner": str(arm == summary.winner).lower(),
        "best_setting": describe_point(found.params or {})[:5000],
        "harmed": next((describe_harm(each.harmed) for each in summary.comparisons if each.arm == arm), "")[:5000],
        "claim": summary.label(arm) if arm in summary.arms else "no longer in the study",
    }
    numbers = {f"difference_{key}": value for key, value in found.difference or ()}
    numbers |= {f"mean_test_{name}": mean_score(scores) for name, scores in found.test.items()}
    # MLflow shows a metric's latest value and cannot delete one, so NaN hides what no longer holds.
    earlier = dict.fromkeys(view.client.get_run(run_id).data.metrics, math.nan)
    points = metric_points(
        earlier | {name: value for name, value in numbers.items() if value is not None}, "", time.time(), 0
    )
    view.client.log_batch(run_id, points, tags=[RunTag(key, value) for key, value in tags.items()])


def _log_model(view: MlflowView, run_id: str, summary: Summary, trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        exported, packaged = Path(scratch, "export"), Path(scratch, "model")
        copy_model(view.folder, view.record, summary, trial, exported)
        predictor = load_model(exported, code=view.folder.use_stored_code())
        example = pandas.DataFrame({predictor.input_column: [predictor.example_input()]})
        needed = [*REQUIREMENTS, "transformers"] if is_hub_model(trial.config.model.get("name", "")) else REQUIREMENTS
        mlflow.pyfunc.save_model(
            packaged,
            loader_module=TableModel.__module__,
            data_path=str(exported),
            code_paths=list(trainables.__path__),
            signature=infer_signature(example, TableModel(predictor).predict(example)),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
        )
        view.client.log_artifacts(run_id, str(packaged), "model")
