"""The record of a study: a small file for its notes, and one for each trial."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel

from study.record.folder import StudyFolder, claimed
from study.record.notes import Launch, Notes
from study.record.trial import Ending, Trial
from trainables.errors import InputError
from trainables.storage.files import read_json_if_present, write_json
from trainables.storage.location import Location, files_under
from trainables.storage.migration import FORMAT, migrate_notes, migrate_trial
from trainables.storage.transfer import PARALLEL_REQUESTS

NOTES = "notes.json"


@dataclass
class Record:
    notes: Notes
    # In the order in which they started, which is how their files are numbered.
    trials: list[Trial]

    @staticmethod
    def read(folder: StudyFolder) -> "Record":
        """As it is now. A driver may be writing to it."""
        if not (folder.journal / NOTES).exists() and not _count_trials(folder):
            return Record(Notes(), [])
        notes = Notes(**migrate_notes(_read(folder.journal / NOTES), folder.journal / NOTES))
        if notes.launch is None:
            return Record(notes, [])
        hardware = asdict(notes.launch.hardware)
        # Listed after the notes were read, so that a summary never speaks of a trial that is not here.
        paths = [folder.journal / f"{position}.json" for position in range(_count_trials(folder))]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return Record(
                notes, list(pool.map(lambda path: Trial(**migrate_trial(_read(path), hardware, path)), paths))
            )

    @property
    def launch(self) -> Launch:
        """Every record with a trial has one."""
        assert self.notes.launch is not None
        return self.notes.launch

    def searched(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round is None and trial.arm == arm]

    def confirmed(self, round_number: int, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.round == round_number and trial.arm == arm]


def require_journal(record: Record, folder: StudyFolder) -> None:
    """For commands that only read. `run` starts a new one."""
    if not record.trials and folder.summary.is_file():
        raise InputError(
            f"{folder.journal} is missing, though the study had finished. Copy it again, or run the study again."
        )


def data_defaults_of_study(place: Location) -> dict[str, Any]:
    notes = StudyFolder(place).journal / NOTES
    return (
        migrate_notes(_read(notes), notes).get("data_defaults", {})
        if claimed(place, "study") and notes.exists()
        else {}
    )


class Journal(Record):
    """The record as its driver holds it. Each change is written before it takes effect."""

    def __init__(self, folder: StudyFolder, before_writing: Callable[[], None] = lambda: None) -> None:
        stored = Record.read(folder)
        super().__init__(stored.notes, stored.trials)
        self.folder, self.before_writing = folder, before_writing

    def note(self, **changes: Any) -> None:
        """`changes` are fields of `Notes`."""
        if (notes := self.notes.model_copy(update=changes)) != self.notes:
            self._write(NOTES, notes)
            self.notes = notes

    def start(self, trial: Trial) -> None:
        self._write(f"{len(self.trials)}.json", trial)
        self.trials.append(trial)

    def end(self, trial: Trial, ending: Ending) -> None:
        self.change(trial, **vars(ending))

    def change(self, trial: Trial, **changes: Any) -> None:
        position = next(place for place in reversed(range(len(self.trials))) if self.trials[place] is trial)
        self._write(f"{position}.json", trial.model_copy(update=changes))
        # In one step, because the views read trials from their own threads.
        vars(trial).update(changes)

    def _write(self, name: str, document: BaseModel) -> None:
        self.before_writing()
        write_json(self.folder.journal / name, {"format": FORMAT, **document.model_dump(mode="json")})


def _count_trials(folder: StudyFolder) -> int:
    stems = (name.removesuffix(".json") for name in files_under(folder.journal))
    return 1 + max((int(stem) for stem in stems if stem.isdecimal()), default=-1)


def _read(path: Location) -> dict[str, Any]:
    try:
        document = read_json_if_present(path)
    except ValueError:
        document = None
    if document is None:
        lost = f"all of {path.parent}" if path.name == NOTES else "it and the files with higher numbers"
        raise InputError(
            f"{path} is missing or cut off. Copy it again. Without a copy, delete {lost}, and run the study again to "
            "repeat those trials."
        )
    return document
