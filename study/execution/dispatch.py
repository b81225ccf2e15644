"""Running the trials that a study still lacks, on this machine or on a cluster."""

import uuid
from contextlib import ExitStack
from functools import partial

from rich.console import Console

from study.console import say
from study.execution.no_node_timeout import NoNodeTimeout
from study.execution.preflight import settle_on_cluster
from study.execution.progress import StudyProgress
from study.execution.ray_session import ray_session
from study.execution.tune_adapter import RecordSearcher, execute
from study.record.journal import Journal
from study.record.launch import note_launch
from study.record.trial import Round, Trial
from study.search.retention import Retention
from study.search.stages import Stages
from study.spec.plan import Plan
from study.spec.resources import DEFAULT_WAIT_MINUTES, allocate, this_machine
from trainables.errors import InputError
from trainables.models.downloads import publish_downloads
from trainables.run.resolved import ResolvedConfig
from trainables.run.worker import Job
from trainables.storage.files import digest
from trainables.storage.location import Location
from trainables.training.hardware import Hardware


def run_trials(plan: Plan, record: Journal, address: str | None, console: Console) -> Round | None:
    """Returns the confirm round that the study ends with."""
    folder, stored = record.folder, record.launch.hardware if record.trials else None
    with ExitStack() as session:
        if address:
            session.enter_context(ray_session(address))
            allocation, hardware = settle_on_cluster(plan, folder, stored, partial(say, console))
        else:
            allocation = allocate(plan.file.resources, [this_machine()])
            hardware = plan.hardware(stored, allocation.cpus, allocation.gpus > 0)
        note_launch(record, plan, hardware)
        stages, retention = Stages(plan, record, allocation.slots), Retention(plan, record, folder)
        progress = StudyProgress(stages, console)

        def on_news(trial_ended: bool) -> None:
            progress.update(trial_ended)
            stages.time_limit.note_time()
            if trial_ended:
                retention.drop_unneeded_weights(study_ended=False)

        if stages.propose():
            record.note(summary=None)
            say(console, f"Running {allocation.slots} trials at a time on {hardware.device}.")
            session.enter_context(progress.bar)
            if address:
                _publish_downloads(plan, hardware, folder.downloads)
            else:
                session.enter_context(ray_session(None))
            minutes = plan.file.resources.wait_minutes
            timeout = NoNodeTimeout(DEFAULT_WAIT_MINUTES if minutes is None else minutes, partial(say, console))
            job_for = partial(make_job, stages, allocation.gpus, downloads=folder.downloads if address else None)
            warn = partial(say, console, style="yellow")
            execute(RecordSearcher(stages, allocation, job_for, on_news, warn, timeout))
            stages.time_limit.note_time(now=True)
            if stages.propose() or not stages.finished:
                raise InputError(
                    f"Ray stopped early; see the log in {folder.path}. The same command resumes the study."
                )
        progress.update(trial_ended=True)
        retention.drop_unneeded_weights(study_ended=True)
    if (cut := record.notes.cut_short) and cut.trials < plan.file.search.trials:
        left = f"{cut.trials} of the {plan.file.search.trials} trials"
        say(console, f"search.hours left time for {left} of each arm. Raise it to search on.", "yellow")
    return stages.round


def _publish_downloads(plan: Plan, hardware: Hardware, to: Location) -> None:
    runs = [ResolvedConfig.of(config, hardware).flat() for arm in plan.arms.values() for config in arm.extremes]
    names = [value for settings in runs for value in settings.values() if isinstance(value, str)]
    publish_downloads(names, any(settings.get("train.scoring.fid") for settings in runs), to)


def make_job(stages: Stages, gpu_share: float, trial: Trial, downloads: Location | None = None) -> Job:
    """It also assigns the folders that the trial writes in to this attempt."""
    folder, file, attempt = stages.folder, stages.plan.file, uuid.uuid4().hex
    for key in {trial.key, trial.training_key} if stages.trains(trial) else {trial.key}:
        folder.run(key).assign(attempt)
    restarts = stages.record.launch.restarts.get(trial.arm)
    return Job(
        config=trial.config.located_by(file.data, file.section("model", trial.arm)),
        hardware=stages.hardware,
        folder=folder.run(trial.key).path,
        training_folder=folder.run(trial.training_key).path,
        code=folder.code,
        # What an arm's earlier code has fitted must not serve its mended code.
        fits=folder.fits / digest([trial.arm, restarts]) if restarts else folder.fits,
        fingerprint=stages.plan.fingerprint,
        score_test=trial.stage == "confirm",
        prune_below=trial.prune_below,
        attempt=attempt,
        gpu_share=gpu_share,
        downloads=downloads,
    )
