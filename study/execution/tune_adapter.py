"""Running trials on Ray Tune. Tune's own state is thrown away, and never restored from."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from ray import tune
from ray.tune.search import Searcher

from study.execution.no_node_timeout import NoNodeTimeout
from study.record.trial import Trial
from study.search.stages import Stages
from study.spec.resources import Allocation
from trainables.run.worker import Job
from trainables.tune import StepReport, TrialTrainable

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}


class RecordSearcher(Searcher):
    """Hands Tune the trials that the stages propose, and tells the stages how each went."""

    def __init__(
        self, stages: Stages, make_job: Callable[[Trial], Job], on_news: Callable[[bool], None], timeout: NoNodeTimeout
    ) -> None:
        super().__init__()
        self.timeout = timeout
        self.stages, self.make_job, self.on_news = stages, make_job, on_news
        self.dispatched: dict[str, Trial] = {}
        self.started: set[str] = set()
        self.blocked: BaseException | None = None

    def suggest(self, trial_id: str) -> Any:
        with self._stopping_on_faults():
            if not self.blocked and (trial := self.stages.take()):
                self.dispatched[trial_id] = trial
                return {"job": self.make_job(trial)}
            if not self.blocked and not self.stages.finished:
                return None
        return Searcher.FINISHED

    def on_report(self, trial_id: str, report: StepReport) -> bool:
        """Returns whether to free the trial's actor.

        Tune destroys an actor that it has no next trial for, so an ended trial holds its own until there is one.
        """
        with self._stopping_on_faults():
            if report["blocked"]:
                raise OSError(report["blocked"])
            if not report["ended"]:
                self.on_news(False)
                return False
            self.on_trial_complete(trial_id)
            # A trial that Ray has no room for yet needs the actor too.
            queued = self.dispatched.keys() - self.started
            return bool(self.blocked or queued) or self.stages.propose() or self.stages.finished
        return True

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        with self._stopping_on_faults():
            if (trial := self.dispatched.pop(trial_id, None)) and not self.blocked:
                self.stages.returned(trial, trial_id in self.started)
                self.started.discard(trial_id)
                self.on_news(True)

    def must_stop(self) -> bool:
        with self._stopping_on_faults():
            self.timeout.note(idle=not self.dispatched.keys() & self.started)
        return self.blocked is not None

    @contextmanager
    def _stopping_on_faults(self) -> Iterator[None]:
        """Tune would take the driver's fault for the trial's, or bury it in an error of its own."""
        try:
            yield
        except Exception as fault:
            self.blocked = self.blocked or fault

    def save(self, checkpoint_path: str) -> None:
        """The record holds everything."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _StartWatcher(tune.Callback):
    def __init__(self, started: set[str]) -> None:
        self.started = started

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.started.add(trial.trial_id)


class _Stopper(tune.Stopper):
    def __init__(self, searcher: RecordSearcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.searcher.on_report(trial_id, cast(StepReport, result))

    def stop_all(self) -> bool:
        return self.searcher.must_stop()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its stopper into snapshots, which nothing reads."""
        return {}


def execute(searcher: RecordSearcher, allocation: Allocation) -> None:
    os.environ.update(TUNE_SETTINGS)
    # It would warn, for each trial, that the loggers turned off above wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True) as scratch:
        tune.run(
            TrialTrainable,
            name="trials",
            search_alg=searcher,
            stop=_Stopper(searcher),
            callbacks=[_StartWatcher(searcher.started)],
            num_samples=-1,
            resources_per_trial={"cpu": allocation.cpus, "gpu": allocation.gpus},
            max_concurrent_trials=allocation.slots,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
    if searcher.blocked:
        raise searcher.blocked
