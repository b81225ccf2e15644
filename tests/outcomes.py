"""Reading and judging what a study has left."""

from collections import Counter

import optuna
from mlflow import MlflowClient

from study.record.folder import StudyFolder, sqlite_url
from study.record.journal import Record
from trainables.run.loop import Run
from trainables.storage.files import read_json
from trainables.storage.location import files_under
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config
from trainables.testing import finish


def summary_of(folder):
    return read_json(folder / "summary.json")


def ended_trials(folder):
    return sum(name.endswith("/metrics.json") for name in files_under(folder / "trials"))


def trial_runs(folder, server=None, name=None):
    client = MlflowClient(server or sqlite_url(folder / "mlflow.db"))
    [experiment] = client.search_experiments(filter_string=name and f"name = '{name}'")
    return client, [run for run in client.search_runs([experiment.experiment_id]) if "stage" in run.data.tags]


def assert_all_trials_once(folder, count, epochs, record=None, mlflow=None, name=None):
    """In Optuna's storage and in MLflow, each complete and with each epoch once."""
    url = record or sqlite_url(folder / "optuna.db")
    studies = (optuna.load_study(study_name=study, storage=url) for study in optuna.get_all_study_names(url))
    stored = [trial for study in studies for trial in study.trials]
    assert [trial.state.name for trial in stored] == ["COMPLETE"] * count
    starts = [trial.user_attrs["start"] for trial in stored]
    client, runs = trial_runs(folder, mlflow, name)
    assert len({run.info.run_name for run in runs}) == count
    assert Counter((run.data.tags["arm"], run.data.tags["stage"], run.info.status) for run in runs) == Counter(
        (start["arm"], start["stage"], "FINISHED") for start in starts
    )
    for run in runs:
        for curve in ("epoch/task_loss", "epoch/validation_accuracy"):
            steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, curve))
            assert steps == list(range(1, epochs + 1))


def assert_same_as_unbroken(folder, scratch):
    """Every trial has the scores of the same run made here in one go."""
    record = Record.read(StudyFolder(folder))
    StudyFolder(folder).use_stored_code()
    file = record.launch.file
    configs = [parse_config(trial.config.located_by(file.data, file.model).model_dump()) for trial in record.trials]
    data = load_data(configs[0])
    for trial, config in zip(record.trials, configs, strict=True):
        result = finish(Run(config, data, record.launch.hardware, RunFolder(scratch / "unbroken" / trial.key), scratch))
        assert trial.validation == result.validation
        assert trial.test == (result.test if trial.stage == "confirm" else {})
