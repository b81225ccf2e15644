"""`fairtrial run`: start, resume or extend a study."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from optuna.exceptions import StorageInternalError
from rich.console import Console
from sqlalchemy.exc import DBAPIError

from study.commands.findings_display import show_findings
from study.commands.plan_display import show_data, show_plan
from study.console import say
from study.execution.dispatch import run_trials
from study.findings.summarise import Summary, summarise
from study.log import noting_failure, output_captured_in
from study.outputs.report.evidence import Evidence
from study.outputs.report.page import write_report
from study.record.folder import StudyFolder, Workspace, exclusive, sqlite_url
from study.record.journal import Journal
from study.record.live_record import LiveRecord
from study.record.record import Record
from study.record.resume import adopt
from study.record.servers import Backends
from study.record.snapshots import on_local_disk, published_workspace
from study.spec.plan import Plan
from study.tracking.background import Mirroring
from trainables.errors import InputError
from trainables.storage.files import write_json
from trainables.storage.location import Location, ObjectPath


def run_study(plan: Plan, out: Location, address: str | None, servers: dict[str, Any]) -> None:
    """`servers` are changes to the back ends that the study has."""
    folder = StudyFolder.create(out)
    try:
        with _opened(folder, servers, shared=bool(address)) as (record, backends, workspace, console):
            adopt(record, plan)
            backends.store(folder)
            show_data(console, plan, each_class=False)
            show_plan(console, plan)
            problems: list[str] = []
            with Mirroring(record, folder, workspace, backends, plan.file.name, problems) as mirroring:
                summary = summarise(plan, record, run_trials(plan, record, folder, address, console))
                _conclude(record, folder, summary, console, problems)
                mirroring.complete(summary)
            for problem in problems:
                say(console, f"{problem} See {out / workspace.log.name}. The same command tries again.", "yellow")
            if _nothing_won(summary):
                raise InputError(_why_nothing_won(record, folder))
            _show_next_steps(folder, console)
    except (OSError, DBAPIError, StorageInternalError) as fault:
        raise _stopped_by(fault) from None


def _stopped_by(fault: BaseException) -> InputError:
    while fault.__cause__ and not isinstance(fault, OSError):
        fault = fault.__cause__
    cause = " ".join(str(fault).split()).rstrip(".")
    damaged = getattr(fault, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
    remedy = "Delete optuna.db, which the journal restores" if damaged else "Put that right"
    return InputError(f"The study had to stop: {cause}. {remedy}, and the same command resumes it.")


@contextmanager
def _opened(
    folder: StudyFolder, servers: dict[str, Any], shared: bool
) -> Iterator[tuple[LiveRecord, Backends, Workspace, Console]]:
    with ExitStack() as stack:
        lease = stack.enter_context(exclusive(folder.path))
        backends = replace(Backends.of(folder), snapshots=shared or not on_local_disk(folder.path), **servers)
        if backends.snapshots or isinstance(folder.path, ObjectPath):
            workspace = stack.enter_context(published_workspace(folder, lease.require))
        else:
            workspace = Workspace(folder.path)
        console = stack.enter_context(output_captured_in(workspace.log))
        prefix = f"fairtrial/{backends.id_at(folder)}/" if backends.record else ""
        record = LiveRecord(backends.record or sqlite_url(workspace.record), Journal(folder, lease.require), prefix)
        yield record, backends, workspace, console


def _conclude(record: LiveRecord, folder: StudyFolder, summary: Summary, console: Console, problems: list[str]) -> None:
    record.note("summary", summary)
    write_json(folder.summary, summary)
    if not _nothing_won(summary):
        show_findings(console, summary)
    with noting_failure("The report could not be written", problems):
        write_report(Evidence(folder, record))


def _show_next_steps(folder: StudyFolder, console: Console) -> None:
    place, target = shlex.quote(str(folder.path)), shlex.quote(f"exports/{folder.path.name}")
    report = (
        f"fairtrial report {place}" if isinstance(folder.path, ObjectPath) else f"open {folder.report} in a browser"
    )
    say(console, f"\nNext:\n  {report}\n  fairtrial ui {place}\n  fairtrial export {place} --to {target}")


def _nothing_won(summary: Summary) -> bool:
    return summary["winner"] is None and not summary["infeasible"]


def _why_nothing_won(record: Record, folder: StudyFolder) -> str:
    failed = [trial for trial in record.trials if trial.outcome == "failed"]
    reason, count = Counter(trial.reason for trial in failed).most_common(1)[0]
    example = next(trial for trial in failed if trial.reason == reason)
    what = "Every trial failed" if len(failed) == len(record.trials) else "No arm completed all its confirm runs"
    return f"{what}. The cause in {count} of {len(failed)}: {reason}\nDetails are in {folder.run(example.key).path}."
