"""Copying the record to MLflow, which is only a view: it can lag behind, or be deleted and rebuilt."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param, RunTag, ViewType
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from study.log import noting_failure
from study.record.folder import StudyFolder, Workspace, sqlite_url
from study.record.journal import Record
from study.record.mlflow_file import ID_TAG, relocate_artifacts
from study.record.servers import Backends
from study.record.trial import Trial
from study.tracking.values import (
    LAST_CURVE,
    all_settings,
    as_text,
    curve_points,
    finding_points,
    metric_points,
    milliseconds,
    safe_name,
)
from trainables.metrics import Breakdown
from trainables.storage.files import atomic, cache_folder, write_json
from trainables.storage.location import files_under
from trainables.storage.transfer import copy_files

ARTIFACTS_TAG = "fairtrial.artifacts"
LONGEST_PARAMETER = 6000
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class MlflowView:
    def __init__(
        self,
        record: Record,
        folder: StudyFolder,
        workspace: Workspace,
        backends: Backends,
        name: str,
        breakdowns: Mapping[str, Breakdown],
    ) -> None:
        self.record, self.folder, self.breakdowns = record, folder, breakdowns
        # MLflow's own retries take minutes, and one that repeats a call which got through makes a second run.
        os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        if backends.mlflow:
            self.client = MlflowClient(backends.mlflow)
            self.experiment_id = self._experiment(backends.id_at(folder), name, None)
        else:
            if not workspace.mlflow.exists():
                _create_store(workspace.mlflow)
            relocate_artifacts(workspace.mlflow, workspace.artifacts)
            self.client = MlflowClient(sqlite_url(workspace.mlflow))
            self._hide_default_experiment()
            self.experiment_id = self._experiment("study", name, workspace.artifacts.as_uri())
        self.run_ids: dict[str, str] = {}
        # Runs that need no more writes: the closed ones, and those that the user has deleted.
        self.settled: set[str] = set()
        self.epochs_sent: dict[str, int] = {}
        self.problems: list[str] = []
        self._read_store()

    def sync(self) -> Iterator[None]:
        """Repeating any of this adds nothing, since MLflow ignores a point that it has with the same timestamp."""
        for trial in list(self.record.trials):
            if trial.name not in self.settled:
                self._sync_trial(trial.model_copy())
                yield

    def arm_runs(self) -> dict[str, str]:
        """The run ids by arm, without those that the user has deleted."""
        ids = {trial.arm: self._arm_run(trial) for trial in self.record.trials}
        return {arm: run for arm, run in ids.items() if self.client.get_run(run).info.lifecycle_stage == "active"}

    def _sync_trial(self, trial: Trial) -> None:
        tags = {"stage": trial.stage, "arm": trial.arm, "mlflow.parentRunId": self._arm_run(trial)}
        if trial.round is not None:
            tags["round"] = str(trial.round)
        resumed = trial.name in self.run_ids
        run_id = self._run(trial.name, trial.name, trial.started, tags)
        if trial.name not in self.epochs_sent:
            # MLflow refuses to change a parameter, and an earlier release may have spelt one otherwise.
            if not resumed or not self.client.get_run(run_id).data.params:
                self._log_settings(run_id, trial)
            # An epoch that was trained again has a new timestamp, so MLflow would show it twice.
            sent = self.client.get_metric_history(run_id, LAST_CURVE) if resumed else []
            self.epochs_sent[trial.name] = max((point.step for point in sent), default=0)
        history = self.folder.run(trial.key).read_history() or self.folder.run(trial.training_key).read_history()
        points = [point for epoch in history[self.epochs_sent[trial.name] :] for point in curve_points(epoch)]
        if points:
            self.client.log_batch(run_id, metrics=points)
        self.epochs_sent[trial.name] = max(self.epochs_sent[trial.name], len(history))
        if trial.ended is not None:
            self._close(run_id, trial, trial.ended)

    def _log_settings(self, run_id: str, trial: Trial) -> None:
        settings = all_settings(trial)
        params = [Param(safe_name(key), as_text(value)[:LONGEST_PARAMETER]) for key, value in settings.items()]
        # MLflow sorts parameters as text, so a method's numbers and the searched ones are metrics too.
        numbers = {
            key: value
            for key, value in settings.items()
            if type(value) in (int, float) and (key in trial.params or key.startswith(tuple(trial.config.regularizers)))
        }
        self.client.log_batch(run_id, params=params, metrics=metric_points(numbers, "", trial.started, 0))

    def _close(self, run_id: str, trial: Trial, ended: float) -> None:
        scores = {"validation_": trial.validation, "test_": trial.test}
        points = [
            point
            for prefix, metrics in scores.items()
            for point in metric_points(metrics, prefix, ended, trial.epoch or 0)
        ]
        run, faults = self.folder.run(trial.key), list[str]()
        if result := run.read_result():
            points += finding_points(result, self.breakdowns, ended)
        # A server may take runs while its artifact store is out of reach. The next launch tries those again.
        with noting_failure("MLflow lacks the trials' artifacts", faults), tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, "config.json"), trial.config.model_dump())
            copy_files(run.path, Path(scratch), [run.result.name] if result else [])
            copy_files(run.pictures, Path(scratch), files_under(run.pictures))
            self.client.log_artifacts(run_id, scratch)
        self.problems += faults
        tags = {"outcome": trial.outcome, "epochs": self.epochs_sent[trial.name], "reason": trial.reason}
        tags[ARTIFACTS_TAG] = "missing" if faults else "stored"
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

    def _experiment(self, study: str, name: str, artifacts: str | None) -> str:
        for experiment in self.client.search_experiments(ViewType.ALL, filter_string=f"tags.`{ID_TAG}` = '{study}'"):
            if experiment.lifecycle_stage != "active":
                self.client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        if self.client.get_experiment_by_name(name):
            name = f"{name} {study}"
        return self.client.create_experiment(
            name, artifacts, {ID_TAG: study, "mlflow.experimentKind": "custom_model_development"}
        )

    def _hide_default_experiment(self) -> None:
        """In a study's own store it only gets in the way."""
        if self.client.get_experiment("0").lifecycle_stage == "active":
            self.client.rename_experiment("0", "unused default experiment")
            self.client.delete_experiment("0")

    def _read_store(self) -> None:
        # An arm's run starts with its first trial.
        started = {
            name: milliseconds(trial.started)
            for trial in reversed(list(self.record.trials))
            for name in (trial.name, f"arm {trial.arm}")
        }
        failed = {trial.name for trial in list(self.record.trials) if trial.outcome == "failed"}
        # Active runs come first, and of those the closed ones.
        for run in sorted(
            self._stored_runs(), key=lambda run: (run.info.lifecycle_stage, run.info.status == "RUNNING")
        ):
            name, active = run.data.tags.get(ID_TAG), run.info.lifecycle_stage == "active"
            tried_again = run.info.status == STATUSES["failed"] and name not in failed
            if name and (started.get(name) != run.info.start_time or tried_again):
                # It shows another record, such as one whose journal was deleted, or an earlier try.
                if active:
                    self.client.delete_run(run.info.run_id)
            elif name in self.run_ids and active:
                # A duplicate: a request timed out and was repeated, and the server then carried out both.
                self.client.delete_run(run.info.run_id)
            elif name and name not in self.run_ids:
                self.run_ids[name] = run.info.run_id
                if (run.info.status != "RUNNING" and run.data.tags.get(ARTIFACTS_TAG) != "missing") or not active:
                    self.settled.add(name)

    def _stored_runs(self) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _create_store(store: Path) -> None:
    """Copy an empty store from the cache: MLflow's migrations take seconds, and a kill would leave them half done."""
    empty = cache_folder() / "mlflow" / f"{version('mlflow')}.db"
    if not empty.exists():
        with atomic(empty) as partial:
            SqlAlchemyStore(sqlite_url(partial), str(empty.parent)).engine.dispose()
    with atomic(store) as partial:
        shutil.copyfile(empty, partial)
