"""Running the trials that a study still lacks, on this machine or on a cluster."""

import uuid
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial

from rich.console import Console

from study.console import say
from study.execution.no_node_timeout import NoNodeTimeout
from study.execution.preflight import settle_on_cluster
from study.execution.progress import StudyProgress
from study.execution.ray_session import ray_session
from study.execution.tune_adapter import RecordSearcher, execute
from study.record.folder import StudyFolder
from study.record.launch import note_launch
from study.record.live_record import LiveRecord
from study.record.rounds import Round
from study.record.trial import Trial
from study.search.retention import Retention
from study.search.stages import Stages
from study.spec.plan import Plan
from study.spec.resources import DEFAULT_WAIT_MINUTES, Allocation, allocate, this_machine
from trainables.errors import InputError
from trainables.models.acceleration import choose_hardware
from trainables.run.worker import Job
from trainables.training.hardware import Hardware


def run_trials(
    plan: Plan, record: LiveRecord, folder: StudyFolder, address: str | None, console: Console
) -> Round | None:
    """Returns the confirm round that the study ends with."""
    with ExitStack() as session:
        if address:
            session.enter_context(ray_session(address))
            allocation, available = settle_on_cluster(plan, folder, partial(say, console))
        else:
            allocation = allocate(plan.file.resources, [this_machine()])
            available = choose_hardware(plan.base_config, plan.steps, allocation.cpus, allocation.gpus > 0)
        hardware = _settle_hardware(record, available)
        if allocation.gpus and hardware.device == "cpu":
            say(console, "Ray counts GPUs that PyTorch cannot use, so the trials run on CPUs.", "yellow")
        note_launch(record, folder, plan)
        stages, retention = Stages(plan, record, folder, allocation.slots), Retention(plan, record, folder)
        progress = StudyProgress(stages, console)
        make_job = partial(_job, plan, record, folder, hardware, allocation)

        def on_news(trial_ended: bool) -> None:
            progress.update(trial_ended)
            if trial_ended:
                retention.drop_unneeded_weights(study_ended=False)

        if not stages.finished:
            record.note("summary", None)
            say(console, f"Running {allocation.slots} trials at a time on {hardware.device}.")
            session.enter_context(progress.bar)
            if not address:
                session.enter_context(ray_session(None))
            timeout = NoNodeTimeout(plan.file.resources.wait_minutes or DEFAULT_WAIT_MINUTES, partial(say, console))
            execute(RecordSearcher(stages, make_job, on_news, timeout), allocation)
            if not stages.finished:
                raise InputError(
                    f"Ray stopped early; see the log in {folder.path}. The same command resumes the study."
                )
        progress.update(trial_ended=True)
        retention.drop_unneeded_weights(study_ended=True)
    return stages.round


def _settle_hardware(record: LiveRecord, available: Hardware) -> Hardware:
    """Precision, threads and kernels change results, so they are chosen once for a study."""
    if not record.trials:
        record.note("hardware", asdict(available))
    hardware = Hardware(**record.notes["hardware"])
    if hardware.device != available.device:
        raise InputError(
            f"resources.gpus: this study's trials ran on {hardware.device}, and the rest must too. "
            f"Use {int(hardware.device == 'cuda')}, or give a new --out folder."
        )
    return hardware


def _job(
    plan: Plan, record: LiveRecord, folder: StudyFolder, hardware: Hardware, allocation: Allocation, trial: Trial
) -> Job:
    attempt = uuid.uuid4().hex
    for key in {trial.key, trial.training_key}:
        folder.run(key).assign(attempt)
    return Job(
        config=trial.located_by(record.notes["file"]),
        hardware=hardware,
        folder=folder.run(trial.key).path,
        training_folder=folder.run(trial.training_key).path,
        code=folder.code,
        fits=folder.fits,
        fingerprint=plan.fingerprint,
        score_test=trial.stage == "confirm",
        prune_below=trial.prune_below,
        attempt=attempt,
        gpu_share=allocation.gpus,
    )
