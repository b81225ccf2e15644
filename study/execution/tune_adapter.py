"""Running trials on Ray Tune. Tune's own state is thrown away, and never restored from."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.search import Searcher, SearchGenerator

from study.execution.no_node_timeout import NoNodeTimeout
from study.record.trial import Trial
from study.search.stages import Stages
from study.spec.resources import Allocation
from trainables.run.reports import KILLED, LOST, Death, Report
from trainables.run.worker import Job, carry_out
from trainables.tune import TrialTrainable

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}
# The share of `resources.stall_minutes` after which a trial without progress is named.
QUIET_SHARE = 1 / 6
NOT_STARTED = Death(
    "Ray cannot start a worker. Every node needs fairtrial's dependencies; the log has more", of_machine=True
)


class RecordSearcher(Searcher):
    """Hands Tune the trials that the stages propose, and tells the stages how each went."""

    def __init__(
        self,
        stages: Stages,
        allocation: Allocation,
        make_job: Callable[[Trial], Job],
        on_news: Callable[[bool], None],
        warn: Callable[[str], None],
        timeout: NoNodeTimeout,
    ) -> None:
        super().__init__()
        self.stages, self.allocation, self.timeout = stages, allocation, timeout
        self.make_job, self.on_news, self.warn = make_job, on_news, warn
        self.stall_minutes = stages.plan.file.resources.stall_minutes
        self.blocked: BaseException | None = None
        # Whether no trial is to come, unless a worker dies.
        self.winding_down = False
        # All by Tune's ids.
        self.dispatched: dict[str, Trial] = {}
        self.started: set[str] = set()
        self.named_as_quiet: set[str] = set()
        # Those that take up a slot, with a trial or waiting for one.
        self.in_slots: set[str] = set()
        # Those whose actor holds on to a faulty GPU, so that Ray gives it to no other.
        self.left_out: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        with self._stopping_on_faults():
            if not self.blocked and len(self.in_slots) < self.allocation.slots and (trial := self.stages.take()):
                self.dispatched[trial_id] = trial
                self.in_slots.add(trial_id)
                work = pickle.dumps(partial(carry_out, self.make_job(trial)))
                return {"work": work, "stall_minutes": self.stall_minutes}
            if not self.blocked and not self.stages.finished:
                return None
        return Searcher.FINISHED

    def on_report(self, trial_id: str, report: Report) -> bool:
        """Returns whether to free the trial's actor.

        Tune destroys an actor that it has no next trial for, so an ended trial holds its own while one may come.
        """
        with self._stopping_on_faults():
            if report.state == "running":
                self._note_progress(trial_id, report.quiet_seconds)
                return False
            if report.state == "bad device" and trial_id not in self.left_out:
                self._leave_out(trial_id, report.message)
            self._return(trial_id, report.death)
            if trial_id in self.left_out:
                return bool(self.blocked) or self.stages.finished
            # A trial that Ray has no room for yet needs the actor too.
            queued = self.dispatched.keys() - self.started
            self.winding_down = self.stages.all_taken
            return bool(self.blocked or queued) or self.winding_down or self.stages.propose()
        return True

    def on_lost_actor(self, trial_id: str, error: str) -> None:
        with self._stopping_on_faults():
            # Ray's own guard ends an actor when its node's memory is nearly full.
            for_memory = "low on memory" in error
            if trial_id in self.started:
                self._return(trial_id, KILLED if for_memory else LOST)
            else:
                self._return(trial_id, LOST if for_memory else NOT_STARTED)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self.in_slots.discard(trial_id)
        self.left_out.discard(trial_id)

    def _return(self, trial_id: str, death: Death) -> None:
        if (trial := self.dispatched.pop(trial_id, None)) and not self.blocked:
            self.stages.returned(trial, death)
            self.started.discard(trial_id)
            self.winding_down = False
            self.on_news(True)

    def _leave_out(self, trial_id: str, fault: str) -> None:
        self.in_slots.discard(trial_id)
        self.left_out.add(trial_id)
        if len(self.left_out) == self.allocation.slots + self.allocation.spare:
            raise OSError(f"no worker is left. {fault}")
        self.warn(f"{fault}. Its worker is left out, and {self.dispatched[trial_id].name} goes on elsewhere.")

    def _note_progress(self, trial_id: str, quiet_seconds: float) -> None:
        self.on_news(False)
        if (minutes := quiet_seconds / 60) > QUIET_SHARE * self.stall_minutes and trial_id not in self.named_as_quiet:
            self.named_as_quiet.add(trial_id)
            self.warn(
                f"{self.dispatched[trial_id].name} has made no progress for {minutes:.2g} minutes. "
                f"It fails after {self.stall_minutes:g} (resources.stall_minutes)."
            )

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


class _Suggestions(SearchGenerator):
    """Tune keeps a spare actor, and so a node, until its search has finished. A searcher could not take that back."""

    def is_finished(self) -> bool:
        return super().is_finished() or cast(RecordSearcher, self.searcher).winding_down


class _ActorWatcher(tune.Callback):
    def __init__(self, searcher: RecordSearcher) -> None:
        self.searcher = searcher

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.searcher.started.add(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # `get_error` looks in the storage, which Tune fills only later.
        self.searcher.on_lost_actor(trial.trial_id, Path(trial.error_file).read_text())

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Stopper(tune.Stopper):
    def __init__(self, searcher: RecordSearcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.searcher.on_report(trial_id, result["report"])

    def stop_all(self) -> bool:
        return self.searcher.must_stop()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its stopper into snapshots, which nothing reads."""
        return {}


@contextmanager
def _every_loss_as_a_dead_actor() -> Iterator[None]:
    """Tune itself would end at any other of Ray's errors, such as the one for an actor killed to free memory."""
    original = RayActorManager._actor_task_failed

    def on_failure(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        known = isinstance(exception, RayActorError | RayTaskError)
        original(manager, tracked_actor_task, exception if known else RayActorError(error_msg=str(exception)))

    with patch.object(RayActorManager, original.__name__, on_failure):
        yield


def execute(searcher: RecordSearcher) -> None:
    allocation = searcher.allocation
    bundle = {"CPU": allocation.cpus, "GPU": allocation.gpus}
    os.environ.update(TUNE_SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(allocation.slots))
    # It would warn, for each trial, that the loggers turned off above wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    with (
        tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True) as scratch,
        _every_loss_as_a_dead_actor(),
    ):
        tune.run(
            TrialTrainable,
            name="trials",
            search_alg=_Suggestions(searcher),
            stop=_Stopper(searcher),
            callbacks=[_ActorWatcher(searcher)],
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([bundle] * allocation.workers),
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
    if searcher.blocked:
        raise searcher.blocked
