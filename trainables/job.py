"""One trial of a study, as a worker carries it out."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables import plugins
from trainables.config import RunConfig
from trainables.errors import InputError
from trainables.files import write_text
from trainables.hardware import Hardware
from trainables.loop import Run
from trainables.results import Result, RunFolder
from trainables.tasks import TaskData, parse_config, task_named, without_corrections


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    hardware: Hardware
    folder: Path
    # Where the model is trained. Jobs that differ only in their corrections share it; for others it is `folder`.
    training_folder: Path
    fits: Path
    # The study's copy of the user's plug-ins.
    code: Path
    fingerprint: dict[str, str]
    score_test: bool
    # By epoch: the validation score that the run must have reached by then to go on.
    prune_below: dict[str, float]


class StudyBlockedError(Exception):
    """A fault of the surroundings, which says nothing about the trial's settings."""


class Worker:
    """Carries out one job after another, and keeps the data between them."""

    def __init__(self) -> None:
        self._data: TaskData | None = None
        self._run: Run | None = None

    def start(self, job: Job) -> None:
        self._job, self._run = job, None
        self._folder, self._training = RunFolder(job.folder), RunFolder(job.training_folder)

    def advance(self) -> bool:
        """Train one epoch, or write a result. Returns whether the job has ended."""
        if self._folder.result.exists():
            return True
        try:
            self._advance()
        except StudyBlockedError:
            raise
        except OSError as error:
            raise StudyBlockedError(str(error)) from error
        except Exception as error:
            write_text(self._folder.traceback, traceback.format_exc())
            self._folder.write_result(Result("failed", reason=f"{type(error).__name__}: {error}"))
        return self._folder.result.exists()

    def _advance(self) -> None:
        if self._run is None:
            if self._data is None:
                plugins.search_in([self._job.code])
            config = parse_config(self._job.config)
            if self._training.result.exists() and self._training.weights.exists():
                corrected = self._open(config, self._folder)
                corrected.adopt(self._training)
                corrected.finish(self._job.score_test)
                return
            self._run = self._open(without_corrections(config), self._training)
        run = self._run
        if run.trained:
            run.finish(self._job.score_test)
            self._run = None
        elif pruned := self._pruned(run):
            self._folder.write_result(pruned)
        else:
            run.train_epoch()

    def _open(self, config: RunConfig, folder: RunFolder) -> Run:
        return Run(config, self._data_for(config), self._job.hardware, folder, self._job.fits)

    def _pruned(self, run: Run) -> Result | None:
        bar = self._job.prune_below.get(str(len(run.history)))
        if bar is None:
            return None
        best = run.score_of(run.best_epoch())
        if run.task.metrics[run.config.metric].sign * (best - bar) >= 0:
            return None
        last = run.history[-1]
        reason = f"{run.config.metric} {best:.4g} was behind the median {bar:.4g} after epoch {last.number}"
        return Result("pruned", reason, last.number, last.validation)

    def _data_for(self, config: RunConfig) -> TaskData:
        if self._data is None:
            try:
                data = task_named(config.task).load_data(config.data)
                fingerprint = data.fingerprint()
            except InputError as error:
                raise StudyBlockedError(str(error)) from error
            if fingerprint != self._job.fingerprint:
                raise StudyBlockedError(f"the data at {config.data.path} is not what the study started with")
            self._data = data
        return self._data
