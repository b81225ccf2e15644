"""Copying the record to MLflow, which is only a view: it can lag behind, or be deleted and rebuilt."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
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
from study.record.privacy import Audience
from study.record.servers import Backends
from study.record.trial import Trial
from study.spec.design import Design
from study.tracking.links import SORT_KEY, VIEW_TAG, saved_view
from study.tracking.values import (
    LAST_CURVE,
    LONGEST_TAG,
    as_parameters,
    curve_points,
    finding_points,
    metric_points,
    milliseconds,
    settings_tag,
    telling_settings,
)
from trainables.storage.files import atomic, cache_folder, write_json, write_text
from trainables.storage.location import files_under, read_if_present
from trainables.storage.transfer import copy_files

ARTIFACTS_TAG = "fairtrial.artifacts"
MARKS = ("result", "best", "pareto_front")
STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class MlflowView:
    def __init__(
        self, record: Record, folder: StudyFolder, workspace: Workspace, backends: Backends, design: Design
    ) -> None:
        self.record, self.folder, self.design, name = record, folder, design, design.file.name
        self.audience = Audience(design.file, outside=bool(backends.mlflow))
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
        # What the store has: each run's `MARKS`, each arm's status and end, and the saved view.
        self.marks: dict[str, dict[str, str]] = defaultdict(dict)
        self.states: dict[str, tuple[str, int | None]] = {}
        self.view: str | None = None
        self.deleted: set[str] = set()
        self.problems: list[str] = []
        self._read_store()

    def sync(self) -> Iterator[None]:
        """Repeating any of this adds nothing, since MLflow ignores a point that it has with the same timestamp."""
        for trial in list(self.record.trials):
            if trial.name not in self.settled:
                self._sync_trial(self.audience.trial(trial))
                yield
        self._sync_arms()
        self.save_view()

    def is_active(self, name: str) -> bool:
        return name in self.run_ids and name not in self.deleted

    def set_marks(self, name: str, marks: dict[str, str]) -> None:
        """Tags that may come and go. An empty one is removed."""
        for key, value in marks.items():
            if self.is_active(name) and self.marks[name].get(key, "") != value:
                if value:
                    self.client.set_tag(self.run_ids[name], key, value)
                else:
                    self.client.delete_tag(self.run_ids[name], key)
                self.marks[name][key] = value

    def save_view(self) -> None:
        summary = self.record.notes.summary
        view = saved_view(self.design.search_metric, summary.metric if summary and summary.round else None)
        if view != self.view:
            self.client.set_experiment_tag(self.experiment_id, VIEW_TAG, view)
            self.view = view

    def arm_runs(self) -> dict[str, str]:
        """The run ids by arm, without those that the user has deleted."""
        ids = {trial.arm: self._arm_run(trial) for trial in self.record.trials}
        return {arm: run for arm, run in ids.items() if self.client.get_run(run).info.lifecycle_stage == "active"}

    def _sync_arms(self) -> None:
        """An arm runs until the study ends. It has failed if none of its trials completed, or a confirm run failed."""
        summary, by_arm = self.record.notes.summary, defaultdict(list)
        for trial in list(self.record.trials):
            by_arm[f"arm {trial.arm}"].append(trial)
        for name, trials in by_arm.items():
            state: tuple[str, int | None] = ("RUNNING", None)
            if summary:
                judged = [trial for trial in trials if trial.round and trial.round == summary.round]
                sound = all(trial.complete for trial in judged) and any(trial.complete for trial in trials)
                ended = max(trial.ended or trial.started for trial in trials)
                state = ("FINISHED" if sound else "FAILED", milliseconds(ended))
            if self.is_active(name) and self.states.get(name, ("RUNNING", None)) != state:
                if summary:
                    self.client.set_terminated(self.run_ids[name], *state)
                else:
                    self.client.update_run(self.run_ids[name], "RUNNING")
                self.states[name] = state

    def _sync_trial(self, trial: Trial) -> None:
        tags = {"stage": trial.stage, "arm": trial.arm, "mlflow.parentRunId": self._arm_run(trial)}
        tags["settings"] = settings_tag(trial)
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
        params = [Param(key, value) for key, value in as_parameters(trial).items()]
        # MLflow sorts parameters as text, so a method's numbers and the searched ones are metrics too.
        numbers = {key: value for key, value in telling_settings(trial).items() if type(value) in (int, float)}
        self.client.log_batch(run_id, params=params, metrics=metric_points(numbers, "", trial.started, 0))

    def _close(self, run_id: str, trial: Trial, ended: float) -> None:
        scores = {"validation_": trial.validation, "test_": trial.test}
        points = [
            point
            for prefix, metrics in scores.items()
            for point in metric_points(metrics, prefix, ended, trial.epoch or 0)
        ]
        if trial.complete:
            sign = self.design.task.metrics[trial.config.metric].sign
            points += metric_points({SORT_KEY: sign * trial.score}, "", ended, 0)
        run, faults = self.folder.run(trial.key), list[str]()
        if result := run.read_result():
            points += finding_points(result, self.design.task.breakdowns, ended)
        # A server may take runs while its artifact store is out of reach. The next launch tries those again.
        with noting_failure("MLflow lacks the trials' artifacts", faults), tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, "config.json"), trial.config.model_dump())
            if result:
                write_json(Path(scratch, run.result.name), asdict(result) | {"reason": trial.reason})
            # A correction of a model that failed to train has that run's traceback.
            tracebacks = (read_if_present(each.traceback) for each in (run, self.folder.run(trial.training_key)))
            if trial.outcome == "failed" and (traceback := next(filter(None, tracebacks), None)):
                write_text(Path(scratch, run.traceback.name), self.audience.text(traceback.decode()))
            if self.audience.sees_images:
                copy_files(run.pictures, Path(scratch), files_under(run.pictures))
            self.client.log_artifacts(run_id, scratch)
        self.problems += faults
        tags = {"outcome": trial.outcome, "epochs": self.epochs_sent[trial.name], "reason": trial.reason}
        tags["result"] = None if trial.complete else trial.outcome
        tags[ARTIFACTS_TAG] = "missing" if faults else "stored"
        self.client.log_batch(
            run_id, points, tags=[RunTag(key, str(value)[:LONGEST_TAG]) for key, value in tags.items() if value]
        )
        self.client.set_terminated(run_id, STATUSES[trial.outcome], milliseconds(ended))
        self.settled.add(trial.name)

    def _arm_run(self, trial: Trial) -> str:
        return self._run(f"arm {trial.arm}", trial.arm, trial.started, {})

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
            tried_again = run.info.status == STATUSES["failed"] and "stage" in run.data.tags and name not in failed
            if name and (started.get(name) != run.info.start_time or tried_again):
                # It shows another record, such as one whose journal was deleted, or an earlier try.
                if active:
                    self.client.delete_run(run.info.run_id)
            elif name in self.run_ids and active:
                # A duplicate: a request timed out and was repeated, and the server then carried out both.
                self.client.delete_run(run.info.run_id)
            elif name and name not in self.run_ids:
                self.run_ids[name] = run.info.run_id
                self.marks[name] = {key: value for key, value in run.data.tags.items() if key in MARKS}
                self.states[name] = run.info.status, None if run.info.status == "RUNNING" else run.info.end_time
                self.deleted |= set() if active else {name}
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
