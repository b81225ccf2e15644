"""`fairtrial run`: start, resume or extend a study."""

import shlex
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rich.console import Console

from study.commands.display import show_data, show_findings, show_plan
from study.console import say
from study.execution.dispatch import run_trials
from study.findings.summarise import summarise
from study.log import noting_failure, output_captured_in
from study.record.folder import StudyFolder, Workspace, exclusive, sqlite_url
from study.record.journal import Journal, Record
from study.record.launch import require_same_study
from study.record.privacy import Audience
from study.record.second_tries import prepare_second_tries
from study.record.servers import Backends
from study.record.snapshots import on_local_disk, published_workspace
from study.record.summary import Summary
from study.spec.plan import Plan
from study.tracking.background import BackgroundSync
from study.tracking.links import server_link
from trainables.errors import InputError
from trainables.storage.files import write_json
from trainables.storage.location import Location, ObjectPath

if TYPE_CHECKING:
    from study.tracking.optuna_view import OptunaView
    from study.tracking.trial_runs import MlflowView

# These take seconds to import, which a background thread spends while the trials run.
NEEDED_AT_THE_END = ("study.outputs.report.page", "study.tracking.arm_runs")
TRIES_AGAIN = "The same command tries again."


def run_study(plan: Plan, out: Location, address: str | None, servers: dict[str, Any]) -> None:
    """`servers` are changes to the back ends that the study has."""
    folder = StudyFolder.create(out)
    try:
        with _opened(folder, servers, shared=bool(address)) as (record, backends, workspace, console):
            require_same_study(record, plan)
            backends.store(folder)
            prepare_second_tries(record, plan, partial(say, console, style="yellow"))
            for notice in record.notes.notices:
                say(console, notice, "yellow")
            show_data(console, plan, each_class=False)
            show_plan(console, plan)
            problems: list[str] = []
            optuna, mlflow = _views(plan, record, workspace, backends, console)
            with optuna, mlflow:
                summary = summarise(plan, record, folder, run_trials(plan, record, address, console))
                _conclude(record, summary, console, problems)
                optuna.finish(problems)
                if view := mlflow.finish(problems):
                    from study.tracking.arm_runs import publish_findings

                    problems += view.problems[:1]
                    with noting_failure("MLflow lacks the verdicts", problems):
                        publish_findings(view, summary)
            for problem in problems:
                say(console, f"{problem} See {out / workspace.log.name}. {TRIES_AGAIN}", "yellow")
            if _nothing_won(summary):
                raise InputError(_why_nothing_won(record, folder))
            _show_next_steps(folder, console)
    except (OSError, sqlite3.Error) as fault:
        cause = " ".join(str(fault).split()).rstrip(".")
        raise InputError(f"The study had to stop: {cause}. Put that right, and the same command resumes it.") from None


@contextmanager
def _opened(
    folder: StudyFolder, servers: dict[str, Any], shared: bool
) -> Iterator[tuple[Journal, Backends, Workspace, Console]]:
    with ExitStack() as stack:
        lease = stack.enter_context(exclusive(folder.path))
        backends = replace(Backends.of(folder), snapshots=shared or not on_local_disk(folder.path), **servers)
        backends = replace(backends, experiment=None) if "mlflow" in servers else backends
        if backends.snapshots or isinstance(folder.path, ObjectPath):
            workspace = stack.enter_context(published_workspace(folder, lease.require))
        else:
            workspace = Workspace(folder.path)
        console = stack.enter_context(output_captured_in(workspace.log))
        yield Journal(folder, lease.require), backends, workspace, console


def _views(
    plan: Plan, record: Journal, workspace: Workspace, backends: Backends, console: Console
) -> tuple[BackgroundSync["OptunaView"], BackgroundSync["MlflowView"]]:
    folder, tell = record.folder, partial(say, console, style="yellow")
    prefix = f"fairtrial/{backends.id_at(folder)}/" if backends.record else ""

    def optuna() -> "OptunaView":
        from study.tracking.optuna_view import OptunaView

        url = backends.record or sqlite_url(workspace.optuna)
        return OptunaView(record, plan.goal, url, Audience(plan.file, outside=bool(backends.record)), prefix)

    def mlflow() -> "MlflowView":
        from study.tracking.trial_runs import MlflowView

        for module in NEEDED_AT_THE_END:
            import_module(module)
        view = MlflowView(record, folder, workspace, backends, plan)
        if backends.mlflow:
            replace(backends, experiment=view.experiment_id).store(folder)
        return view

    return (
        BackgroundSync("Optuna's database is incomplete", optuna, tell),
        BackgroundSync("MLflow is incomplete", mlflow, tell),
    )


def _conclude(record: Journal, summary: Summary, console: Console, problems: list[str]) -> None:
    from study.outputs.report.evidence import Evidence
    from study.outputs.report.page import write_report

    record.note(summary=summary, set_aside=[])
    write_json(record.folder.summary, summary.model_dump(mode="json"))
    if not _nothing_won(summary):
        show_findings(console, summary)
    with noting_failure("The report could not be written", problems):
        write_report(Evidence(record.folder, record))


def _show_next_steps(folder: StudyFolder, console: Console) -> None:
    place, target = shlex.quote(str(folder.path)), shlex.quote(f"exports/{folder.path.name}")
    report = (
        f"fairtrial report {place}" if isinstance(folder.path, ObjectPath) else f"open {folder.report} in a browser"
    )
    browse = f"open {link}" if (link := server_link(Backends.of(folder))) else f"fairtrial ui {place}"
    say(console, f"\nNext:\n  {report}\n  {browse}\n  fairtrial export {place} --to {target}")


def _nothing_won(summary: Summary) -> bool:
    return summary.winner is None and not summary.infeasible


def _why_nothing_won(record: Record, folder: StudyFolder) -> str:
    failed = [trial for trial in record.trials if trial.outcome == "failed"]
    reason, count = Counter(trial.reason for trial in failed).most_common(1)[0]
    example = next(trial for trial in failed if trial.reason == reason)
    what = "Every trial failed" if len(failed) == len(record.trials) else "No arm completed all its confirm runs"
    return f"{what}. The cause in {count} of {len(failed)}: {reason}\nDetails are in {folder.run(example.key).path}."
