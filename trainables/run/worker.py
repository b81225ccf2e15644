"""One trial of a study, as a worker carries it out."""

import gc
import traceback
from dataclasses import dataclass
from functools import cache, partial

import torch

from trainables import heartbeat, plugins
from trainables.config import RunConfig
from trainables.errors import InputError
from trainables.models.downloads import take_downloads
from trainables.run import faults
from trainables.run.loop import Run
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import write_text
from trainables.storage.location import Location
from trainables.storage.run_folder import Result, RunFolder, write_failure
from trainables.storage.transfer import on_this_machine
from trainables.tasks import TaskData, load_data, parse_config, without_corrections
from trainables.training import team
from trainables.training.hardware import Hardware
from trainables.training.seat import Seat

# The rest is for each process's own CUDA context.
USABLE_GPU_MEMORY = 0.9


@dataclass(frozen=True)
class Job:
    config: ResolvedConfig
    hardware: Hardware
    folder: Location
    # Where the model is trained. Jobs that differ only in their corrections share it; for others it is `folder`.
    training_folder: Location
    fits: Location
    # The study's copy of the user's plug-ins.
    code: Location
    fingerprint: dict[str, str]
    score_test: bool
    # By epoch: the validation score that the run must have reached by then to go on.
    prune_below: dict[str, float]
    # Names this dispatch of the job, which the driver has assigned its folders to.
    attempt: str | None = None
    gpu_share: float = 1.0
    # On a cluster, the pretrained weights that the driver has fetched.
    downloads: Location | None = None


class StudyBlockedError(OSError):
    """A fault of the surroundings, which says nothing about the trial's settings."""


class Worker:
    """Carries out one job after another, and keeps the data between them."""

    def __init__(self) -> None:
        self._data: TaskData | None = None
        self._run: Run | None = None
        self._settled = False

    def start(self, job: Job) -> None:
        self._job, self._run = job, None
        # A run refers to itself, so only the collector frees the last one's memory.
        gc.collect()
        if self._data is not None and not self._settled:
            # The data and all that the first job imported stay, and need not be searched by each collection.
            gc.freeze()
            self._settled = True
        self._folder, self._training = (RunFolder(path, job.attempt) for path in (job.folder, job.training_folder))

    def advance(self) -> bool:
        """Train one epoch, or write a result. Returns whether the job has ended.

        A fault of the machine is raised as an `OSError`. It leaves the checkpoint, and is not the trial's result.
        A trial's own fault is raised too if this process cannot go on after it: in a team, or once CUDA has failed.
        """
        if not team.from_leader(self._folder.result.is_file):
            try:
                self._advance()
            except (Exception, SystemExit) as error:
                if faults.of_the_surroundings(error):
                    raise
                self._fail(error)
        return team.from_leader(self._folder.result.is_file)

    def _advance(self) -> None:
        if self._run is None:
            self._folder.require_assignment()
            if self._data is None:
                self._prepare_process()
            config = parse_config(self._job.config.model_dump())
            trained = team.from_leader(self._training.read_result)
            if trained and trained.outcome == "failed":
                team.from_leader(partial(self._folder.write_result, trained))
                return
            if trained and team.from_leader(self._training.weights.is_file):
                corrected = self._open(config, self._folder)
                corrected.load_trained(self._training)
                corrected.finish(self._job.score_test)
                return
            self._run = self._open(without_corrections(config), self._training)
        run = self._run
        if run.trained:
            run.finish(self._job.score_test)
            self._run = None
        elif pruned := self._pruned(run):
            run.end_with(pruned, self._folder)
        else:
            run.train_epoch()

    def _prepare_process(self) -> None:
        faults.require_sound(self._job.hardware.device)
        if self._job.hardware.device == "cuda" and self._job.gpu_share < 1:
            # Ray's shares are only bookkeeping. With a limit, a trial that takes too much fails alone.
            torch.cuda.set_per_process_memory_fraction(USABLE_GPU_MEMORY * self._job.gpu_share)
        if self._job.downloads:
            with heartbeat.unwatched():
                take_downloads(self._job.downloads)
        if self._job.code.exists():
            plugins.search_in([on_this_machine(self._job.code, "the study's plug-ins")])

    def _fail(self, error: BaseException) -> None:
        cuda_error = faults.cuda_error_behind(error, self._job.hardware.device)
        if cuda_error and faults.of_the_device(cuda_error):
            raise faults.DeviceError.of(cuda_error) from error
        if cuda_error or team.size() > 1:
            raise error
        write_text(self._folder.traceback, traceback.format_exc())
        if self._run:
            self._run.flush()
        write_failure(faults.reason_for(error), self._folder, self._training)

    def _open(self, config: RunConfig, folder: RunFolder) -> Run:
        return Run(config, self._data_for(config), self._job.hardware, folder, self._job.fits, by_time=True)

    def _pruned(self, run: Run) -> Result | None:
        threshold = self._job.prune_below.get(str(len(run.history)))
        if threshold is None:
            return None
        best = run.score_of(run.best_epoch())
        if run.task.metrics[run.config.metric].sign * (best - threshold) >= 0:
            return None
        last = run.history[-1]
        reason = f"{run.config.metric} {best:.4g} was behind the median {threshold:.4g} after epoch {last.number}"
        return Result("pruned", reason, last.number, last.validation)

    def _data_for(self, config: RunConfig) -> TaskData:
        if self._data is None:
            try:
                with heartbeat.unwatched():
                    data = load_data(config, for_user=False)
                    fingerprint = data.fingerprint()
            except (InputError, OSError) as error:
                raise StudyBlockedError(str(error)) from error
            started_with = self._job.fingerprint
            if changed := [
                part for part in started_with | fingerprint if started_with.get(part) != fingerprint.get(part)
            ]:
                raise StudyBlockedError(
                    f"the data at {config.data.path} is not what the study started with ({', '.join(changed)})"
                )
            self._data = data
        return self._data


def carry_out(job: Job, seat: Seat | None) -> None:
    if seat and team.size() == 1:
        team.join(seat, job.hardware.device)
    (worker := _worker_of_this_process()).start(job)
    while not worker.advance():
        pass


_worker_of_this_process = cache(Worker)
