"""The winning model in MLflow's own format: on its arm's run, and under Models."""

import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.models import infer_signature

import trainables
from study.outputs.export import copy_model
from study.record.summary import Summary
from study.record.trial import Trial
from study.tracking.trial_runs import MlflowView
from study.tracking.values import as_parameters, metric_points
from trainables.config import is_hub_model
from trainables.predict import load_model
from trainables.serving import TableModel

# What the `trainables` package, which is saved with the model, needs for prediction.
REQUIREMENTS = (
    *("charset-normalizer", "filelock", "numpy", "pandas", "pillow", "pillow-heif", "pyarrow", "pydantic"),
    *("python-calamine", "safetensors", "scipy", "timm", "torch", "tqdm"),
)
# In a logged model's name.
FORBIDDEN = str.maketrans(dict.fromkeys("/:.%\"'", "_"))


def log_winner(view: MlflowView, run_id: str, summary: Summary, trial: Trial) -> None:
    client = view.client
    with tempfile.TemporaryDirectory() as scratch:
        packaged = _package(view, summary, trial, Path(scratch))
        client.log_artifacts(run_id, str(packaged), "model")
        model = client.create_logged_model(
            view.experiment_id,
            trial.arm.translate(FORBIDDEN)[:200],
            run_id,
            tags={"claim": summary.label(trial.arm), "trial": trial.name},
            params=as_parameters(view.audience.trial(trial)),
        )
        client.log_model_artifacts(model.model_id, str(packaged))
    client.finalize_logged_model(model.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    # These are one seed's scores, so they go on that seed's run. The arm's has the means.
    scores = metric_points(trial.validation, "validation_", now := time.time(), trial.epoch or 0)
    scores += metric_points(trial.test, "test_", now, trial.epoch or 0)
    if view.is_active(trial.name):
        linked = [Metric(each.key, each.value, each.timestamp, each.step, model.model_id) for each in scores]
        client.log_batch(view.run_ids[trial.name], linked)


def withdraw_models(view: MlflowView, run_id: str) -> None:
    for model in view.client.search_logged_models([view.experiment_id], f"source_run_id = '{run_id}'"):
        view.client.delete_logged_model(model.model_id)


def _package(view: MlflowView, summary: Summary, trial: Trial, scratch: Path) -> Path:
    exported, packaged = scratch / "export", scratch / "model"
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
    return packaged
