"""`fairtrial status`: how far a study has come, by its folder."""

from collections import Counter

from rich.console import Console

from study.console import make_table, say
from study.record.folder import StudyFolder
from study.record.record import Record

OUTCOMES = ("running", "complete", "pruned", "failed")


def show_status(console: Console, folder: StudyFolder) -> None:
    record = Record.read(folder)
    counts: Counter[tuple[str, str]] = Counter(
        (trial.name.rpartition("/")[0], trial.outcome) for trial in record.trials
    )
    table = make_table("trials", "unfinished", *OUTCOMES[1:])
    for group in dict.fromkeys(group for group, _ in counts):
        table.add_row(group, *(str(counts[group, outcome]) for outcome in OUTCOMES))
    console.print(table)
    if summary := record.notes.get("summary"):
        winner = f"{summary['winner']} ({summary['winner_label']})" if summary["winner"] else "none"
        say(console, f"The study has finished. Winner on validation: {winner}.")
    else:
        say(console, "The study has not finished.")
