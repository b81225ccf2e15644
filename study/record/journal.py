"""Each change to the record as a small file in the study's folder, written before the database gets it.

A database that lags behind, as a snapshot does after a crash, catches up from these files. They also let a study be
read where its database is out of reach.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from study.record.folder import StudyFolder
from trainables.errors import InputError
from trainables.storage.files import read_json_if_present, write_json
from trainables.storage.location import files_under
from trainables.storage.transfer import PARALLEL_REQUESTS

# A trial under "trial", beside what Optuna needs to store it.
Entry = dict[str, Any]


class Journal:
    def __init__(self, folder: StudyFolder, before_writing: Callable[[], None] = lambda: None) -> None:
        self.folder, self.before_writing = folder.journal, before_writing

    def positions(self) -> set[int]:
        """Trials count from 0, in the order in which they started."""
        return {int(stem) for name in files_under(self.folder) if (stem := name.removesuffix(".json")).isdecimal()}

    def read_entries(self, positions: Iterable[int]) -> list[Entry]:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(self._read_entry, positions))

    def write_entry(self, position: int, entry: Entry) -> None:
        self.before_writing()
        write_json(self.folder / f"{position}.json", entry)

    def read_notes(self) -> dict[str, Any]:
        return read_json_if_present(self.folder / "notes.json") or {}

    def write_notes(self, notes: dict[str, Any]) -> None:
        self.before_writing()
        write_json(self.folder / "notes.json", notes)

    def _read_entry(self, position: int) -> Entry:
        path = self.folder / f"{position}.json"
        try:
            entry = read_json_if_present(path)
        except ValueError:
            entry = None
        if entry is None:
            raise InputError(
                f"{path} is missing or cut off. Copy it again. Without a copy, delete it and resume the study, which "
                "restores it from the database. If that lacks it too, delete the entries with higher numbers as well."
            )
        return entry
