"""`fairtrial status`: how far a study has come, by its folder and its job."""

from collections import Counter

from rich.console import Console

from study.console import make_table, say
from study.execution.jobs import StudyJobs, remembered_address
from study.record.folder import StudyFolder, claimed
from study.record.journal import Record, require_journal
from trainables.errors import InputError
from trainables.storage.location import Location

OUTCOMES = ("running", "complete", "pruned", "failed")


def show_status(console: Console, place: Location, address: str | None) -> None:
    if present := claimed(place, "study"):
        _show_trials(console, StudyFolder(place))
    if address or remembered_address(place):
        try:
            job = StudyJobs(place, address).latest()
            advice = " `logs` shows why." if job.status == "FAILED" else ""
            say(console, f"The job {job.submission_id} is {job.status.value}.{advice}")
        except InputError as error:
            # A study outlives its cluster.
            if address or not present:
                raise
            say(console, f"Nothing is known of its job: {str(error).removeprefix('--address: ')}")
    elif not present:
        StudyFolder.existing(place)


def _show_trials(console: Console, folder: StudyFolder) -> None:
    require_journal(record := Record.read(folder), folder)
    counts: Counter[tuple[str, str]] = Counter(
        (trial.name.rpartition("/")[0], trial.outcome) for trial in record.trials
    )
    table = make_table("trials", "unfinished", *OUTCOMES[1:])
    for group in dict.fromkeys(group for group, _ in counts):
        table.add_row(group, *(str(counts[group, outcome]) for outcome in OUTCOMES))
    console.print(table)
    if summary := record.notes.summary:
        winner = f"{summary.winner} ({summary.winner_label})" if summary.winner else "none"
        say(console, f"The study has finished. Winner on validation: {winner}.")
    else:
        say(console, "The study has not finished.")
