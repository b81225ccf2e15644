"""Copying the record to MLflow, which is only a view: it can lag behind, or be deleted and rebuilt."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param, RunTag, ViewType

from study.folders import StudyFolder, sqlite_url
from study.mlflow_store import ID_TAG, relocate_artifacts
from study.mlflow_values import (
    all_settings,
    as_text,
    curve_points,
    finding_points,
    metric_points,
    milliseconds,
    safe_name,
)
from study.record import Record
from study.terminal import noting_failure
from study.trial import Trial

SECONDS_BETWEEN_SYNCS = 5
LONGEST_PARAMETER = 6000
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class Mirror:
    def __init__(self, record: Record, folder: StudyFolder, name: str) -> None:
        self.record, self.folder = record, folder
        relocate_artifacts(folder)
        self.client = MlflowClient(sqlite_url(folder.mlflow))
        self.experiment_id = self._experiment(name)
        self.run_ids: dict[str, str] = {}
        # Runs that need no more writes: the closed ones, and those that the user has deleted.
        self.settled: set[str] = set()
        self.epochs_sent: dict[str, int] = {}
        for run in self._stored_runs():
            if name := run.data.tags.get(ID_TAG, ""):
                self.run_ids[name] = run.info.run_id
                if run.info.status != "RUNNING" or run.info.lifecycle_stage != "active":
                    self.settled.add(name)

    def sync(self) -> None:
        """Repeating any of this adds nothing, since MLflow ignores a point that it has with the same timestamp."""
        for trial in list(self.record.trials):
            if trial.name not in self.settled:
                self._sync_trial(Trial(**vars(trial).copy()))

    def arm_runs(self) -> dict[str, str]:
        """The run ids by arm, without those that the user has deleted."""
        ids = {trial.arm: self._arm_run(trial) for trial in self.record.trials}
        return {arm: own for arm, own in ids.items() if self.client.get_run(own).info.lifecycle_stage == "active"}

    def _sync_trial(self, trial: Trial) -> None:
        tags = {"stage": trial.stage, "arm": trial.arm, "mlflow.parentRunId": self._arm_run(trial)}
        if trial.round is not None:
            tags["round"] = str(trial.round)
        run_id = self._run(trial.name, trial.name, trial.started, tags)
        if trial.name not in self.epochs_sent:
            self._log_settings(run_id, trial)
        history = self.folder.run(trial.key).read_history() or self.folder.run(trial.training_key).read_history()
        points = [point for epoch in history[self.epochs_sent.get(trial.name, 0) :] for point in curve_points(epoch)]
        if points:
            self.client.log_batch(run_id, metrics=points)
        self.epochs_sent[trial.name] = len(history)
        if trial.ended is not None:
            self._close(run_id, trial, trial.ended)

    def _log_settings(self, run_id: str, trial: Trial) -> None:
        settings = all_settings(trial)
        params = [Param(safe_name(key), as_text(value)[:LONGEST_PARAMETER]) for key, value in settings.items()]
        # MLflow sorts parameters as text, so a method's numbers and the searched ones are metrics too.
        numbers = {
            key: value
            for key, value in settings.items()
            if type(value) in (int, float)
            and (key in trial.params or key.startswith(tuple(trial.config["regularizers"])))
        }
        self.client.log_batch(run_id, params=params, metrics=metric_points(numbers, "", trial.started, 0))
        self.client.log_dict(run_id, trial.config, "config.json")

    def _close(self, run_id: str, trial: Trial, ended: float) -> None:
        scores = {"validation_": trial.validation, "test_": trial.test}
        points = [
            point for prefix, own in scores.items() for point in metric_points(own, prefix, ended, trial.epoch or 0)
        ]
        run = self.folder.run(trial.key)
        if result := run.read_result():
            self.client.log_artifact(run_id, str(run.result))
            points += finding_points(result, ended)
        if run.pictures.exists():
            self.client.log_artifacts(run_id, str(run.pictures))
        tags = {"outcome": trial.outcome, "epochs": len(trial.curve), "reason": trial.reason}
        self.client.log_batch(
            run_id, points, tags=[RunTag(key, str(value)[:LONGEST_PARAMETER]) for key, value in tags.items() if value]
        )
        self.client.set_terminated(run_id, STATUSES[trial.outcome], milliseconds(ended))
        self.settled.add(trial.name)

    def _arm_run(self, trial: Trial) -> str:
        name = f"arm {trial.arm}"
        run_id = self._run(name, trial.arm, trial.started, {})
        if name not in self.settled:
            self.client.set_terminated(run_id, end_time=milliseconds(trial.started))
            self.settled.add(name)
        return run_id

    def _run(self, name: str, title: str, started: float, tags: dict[str, str]) -> str:
        if name not in self.run_ids:
            run = self.client.create_run(self.experiment_id, milliseconds(started), {ID_TAG: name, **tags}, title)
            self.run_ids[name] = run.info.run_id
        return self.run_ids[name]

    def _experiment(self, name: str) -> str:
        for experiment in self.client.search_experiments(ViewType.ALL, filter_string=f"tags.`{ID_TAG}` = 'study'"):
            if experiment.lifecycle_stage != "active":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        # The store is this study's own, so its empty default experiment only gets in the way.
        default = self.client.get_experiment("0")
        if default.lifecycle_stage == "active":
            self.client.rename_experiment("0", "unused default experiment")
            self.client.delete_experiment("0")
        return self.client.create_experiment(
            name, self.folder.artifacts.as_uri(), {ID_TAG: "study", "mlflow.experimentKind": "custom_model_development"}
        )

    def _stored_runs(self) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return


@contextmanager
def mirrored(record: Record, folder: StudyFolder, name: str, problems: list[str]) -> Iterator[None]:
    """Mirror in the background, so that MLflow can neither slow a study nor end it."""
    stop = threading.Event()

    def keep_up() -> None:
        mirror = None
        while True:
            last = stop.is_set()
            failures: list[str] = []
            with noting_failure("MLflow is incomplete", failures):
                mirror = mirror or Mirror(record, folder, name)
                mirror.sync()
            if failures:
                # A write may have gone through unseen, so the next attempt reads the store again.
                mirror = None
            if last:
                problems.extend(failures)
                return
            stop.wait(SECONDS_BETWEEN_SYNCS)

    thread = threading.Thread(target=keep_up, name="mlflow-mirror", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
