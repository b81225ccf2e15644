"""`fairtrial run`: start, resume or extend a study."""

import shlex
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from study.executor import RecordSearcher, execute
from study.findings_display import show_findings
from study.folders import StudyFolder, exclusive
from study.mirror import Mirror, mirrored
from study.mlflow_findings import publish_findings
from study.plan import Plan
from study.plan_display import show_data, show_plan
from study.progress import StudyProgress
from study.provenance import note_launch
from study.ray_runtime import cluster_nodes, hardware_of_a_worker, ray_session
from study.record import Record
from study.report.evidence import Evidence
from study.report.page import write_report
from study.resources import Allocation, allocate, this_machine
from study.resume import adopt
from study.retention import drop_unneeded_weights
from study.stages import Stages
from study.summary import Summary, summarise
from study.terminal import chatter_to, noting_failure, say
from study.trial import Trial
from trainables.errors import InputError
from trainables.files import write_json
from trainables.hardware import Hardware, choose_hardware
from trainables.job import Job


def run_study(plan: Plan, out: Path, address: str | None) -> Summary:
    folder = StudyFolder.create(out)
    problems: list[str] = []
    with exclusive(folder.path), chatter_to(folder.log) as console:
        record = Record(folder)
        adopt(record, plan)
        show_data(console, plan, each_class=False)
        show_plan(console, plan)
        with mirrored(record, folder, plan.file.name, problems):
            stages = _run_trials(plan, record, folder, address, console)
            summary = summarise(plan, record, stages.round)
            record.note("summary", summary)
            write_json(folder.summary, summary)
            failed = summary["winner"] is None and not summary["infeasible"]
            if not failed:
                show_findings(console, summary)
            with noting_failure("The report could not be written", problems):
                write_report(Evidence(folder, record))
        with noting_failure("MLflow lacks the verdicts", problems):
            publish_findings(Mirror(record, folder, plan.file.name), summary)
        for problem in problems:
            say(console, f"{problem} See {folder.log}. The same command tries again.", "yellow")
        if failed:
            raise InputError(_why_nothing_won(record, folder))
        place, target = shlex.quote(str(out)), shlex.quote(f"exports/{folder.path.name}")
        say(console, f"\nNext:\n  open {out / folder.report.name} in a browser")
        say(console, f"  fairtrial ui {place}\n  fairtrial export {place} --to {target}")
    return summary


def _run_trials(plan: Plan, record: Record, folder: StudyFolder, address: str | None, console: Console) -> Stages:
    with ExitStack() as session:
        if address:
            session.enter_context(ray_session(address))
        allocation = allocate(plan.file.resources, cluster_nodes() if address else [this_machine()])
        hardware = _settle_hardware(plan, record, allocation, remote=bool(address))
        note_launch(record, folder, plan)
        stages = Stages(plan, record, folder, allocation.slots)
        progress = StudyProgress(stages, console)

        corrects = any(arm.corrects for arm in plan.arms.values())

        def make_job(trial: Trial) -> Job:
            return Job(
                config=trial.located_by(record.notes["file"]),
                hardware=hardware,
                folder=folder.run(trial.key).path,
                training_folder=folder.run(trial.training_key).path,
                code=folder.code,
                fits=folder.fits,
                fingerprint=plan.data.fingerprint(),
                score_test=trial.stage == "confirm",
                prune_below=trial.prune_below,
            )

        def on_news(ended: bool = False) -> None:
            progress.update()
            drop_unneeded_weights(record, folder, plan.goal, corrects and not ended)

        if not stages.finished:
            record.note("summary", None)
            say(console, f"Running {allocation.slots} trials at a time on {hardware.device}. The log is {folder.log}.")
            session.enter_context(progress.bar)
            if not address:
                session.enter_context(ray_session(None))
            execute(RecordSearcher(stages, make_job, on_news), allocation, folder.tune)
            if not stages.finished:
                raise InputError(f"Ray stopped before the study ended; see {folder.log}. The same command resumes it.")
            on_news(ended=True)
    return stages


def _settle_hardware(plan: Plan, record: Record, allocation: Allocation, remote: bool) -> Hardware:
    """Precision and threads change results, so they are chosen once for a study."""
    if not record.trials:
        train = plan.base_config.train
        chosen = (
            hardware_of_a_worker(train, allocation)
            if remote
            else choose_hardware(train, allocation.cpus, allocation.gpus > 0)
        )
        record.note("hardware", asdict(chosen))
    hardware = Hardware(**record.notes["hardware"])
    if (hardware.device == "cuda") != (allocation.gpus > 0):
        raise InputError(
            f"resources.gpus: this study's trials ran on {hardware.device}, and the rest must too. "
            f"Use {int(hardware.device == 'cuda')}, or give a new --out folder."
        )
    return hardware


def _why_nothing_won(record: Record, folder: StudyFolder) -> str:
    failed = [trial for trial in record.trials if trial.outcome == "failed"]
    reason, count = Counter(trial.reason for trial in failed).most_common(1)[0]
    example = next(trial for trial in failed if trial.reason == reason)
    what = "Every trial failed" if len(failed) == len(record.trials) else "No arm completed all its confirm runs"
    return f"{what}. The cause in {count} of {len(failed)}: {reason}\nDetails are in {folder.run(example.key).path}."
