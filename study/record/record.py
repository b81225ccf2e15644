"""The record of a study: its notes about itself, and its trials."""

from dataclasses import dataclass
from typing import Any

from study.record.folder import StudyFolder
from study.record.journal import Journal
from study.record.trial import Trial


@dataclass
class Record:
    notes: dict[str, Any]
    # In the order in which they started.
    trials: list[Trial]

    @staticmethod
    def read(folder: StudyFolder) -> "Record":
        """As it is now, without touching the database that a driver may be writing to."""
        journal = Journal(folder)
        notes, entries = journal.read_notes(), journal.read_entries(range(max(journal.positions(), default=-1) + 1))
        return Record(notes, [Trial(**entry["trial"]) for entry in entries])

    def searched(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round is None and trial.arm == arm]

    def confirmed(self, round_number: int, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round == round_number and trial.arm == arm]
