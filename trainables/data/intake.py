"""What comes up while a data set is read: faults, rows that are left out, notes, and the files that it came from."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from trainables.data.files import versions
from trainables.data.files.versions import Version, hash_in, state_of, versions_of
from trainables.errors import MOST_NAMED, InputError, UnreachableError


class DataError(InputError):
    """Its `answers` may mend some of the faults. See `Intake.answers`."""

    def __init__(self, message: str, answers: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.answers = dict(answers or {})


class NoTrainingSplitError(InputError):
    """Such data can still be read `for_scoring_only`."""


class DataChangedError(UnreachableError):
    @classmethod
    def of(cls, name: object) -> "DataChangedError":
        return cls(f"{name} has changed since the data was first read. Results on different data cannot be mixed.")


class Intake:
    def __init__(self, paths: Sequence[Path] = ()) -> None:
        # Those that the settings name.
        self.paths = paths
        # Whether all the images are to be the test split. They then stand in for the other splits too.
        self.for_scoring_only = False
        self.notes: list[str] = []
        # Those of the notes that bear on what a verdict means.
        self.caveats: list[str] = []
        # The number of rows, by why they are in no split.
        self.left_out: Counter[str] = Counter()
        # Each file's stamp and hash when it was read.
        self.files: dict[str, Version] = {}
        # The same from earlier readings, and the surveys in the cache that those and this one have used.
        self.known: Mapping[str, Version] = {}
        self.surveys: list[str] = []
        # The state of each other file or folder that the result depends on. None if it is not to be remembered.
        self.watched: dict[str, bytes] | None = None
        # The files of the cache that images lie in.
        self.in_cache: dict[str, np.ndarray] = {}
        # The notes on files that were not used, once they have been looked for.
        self.unused: list[str] | None = None
        self._faults: dict[str, list[str]] = defaultdict(list)
        # The settings, by dotted name, that the data plainly calls for. `fairtrial init` takes them.
        self.answers: dict[str, Any] = {}

    def note(self, text: str, caveat: bool = False) -> None:
        for said in (self.notes, self.caveats) if caveat else (self.notes,):
            if text not in said:
                said.append(text)

    def leave_out(self, count: int, why: str, examples: str = "") -> None:
        """`why` completes "Left out: 3 ...", as in "rows of unknown label"."""
        if count:
            self.left_out[why] += int(count)
            self.notes.append(f"Left out: {count:,} {why}{examples and f' ({examples})'}.")

    def fault(self, text: str, heading: str = "", answers: Mapping[str, Any] | None = None) -> None:
        """Reading goes on until `settle`. A `heading` completes "3 ...", over all the faults that have it."""
        self._faults[heading].append(text)
        self.answers |= answers or {}

    def settle(self, last: InputError | None = None) -> None:
        """Raise all the faults so far as one error."""
        if not self._faults:
            return
        lines: list[str] = []
        for heading, faults in self._faults.items():
            if not heading:
                lines += dict.fromkeys(faults)
                continue
            lines += [f"{len(faults):,} {heading}", *(f"  {fault}" for fault in faults[:MOST_NAMED])]
            lines += [f"  and {len(faults) - MOST_NAMED:,} more."] if faults[MOST_NAMED:] else []
        self._faults.clear()
        answers = self.answers | (last.answers if isinstance(last, DataError) else {})
        raise DataError("\n".join([*lines, str(last)] if last else lines), answers) from None

    def read(self, path: Path) -> bytes:
        self.files[str(path)], content = versions.read(path)
        return content

    def hash(self, path: Path) -> bytes:
        """As `read`, for a file that may not fit in memory."""
        [found] = self.hashes([str(path)])
        if isinstance(found, OSError):
            raise found
        return found

    def hashes(self, paths: Sequence[str]) -> list[bytes | OSError]:
        found = list(versions_of(paths, self.known))
        for path, version in zip(paths, found, strict=True):
            if isinstance(version, bytes):
                self.files[path] = version
            elif isinstance(version, FileNotFoundError) and self.watched is not None:
                self.watched.setdefault(path, versions.ABSENT)
            else:
                self.watched = None
        return [hash_in(each) if isinstance(each, bytes) else each for each in found]

    def watch(self, path: Path | str) -> None:
        """Call this before going by what a folder holds, or by a file that does not pass through here."""
        if self.watched is not None and str(path) not in self.watched:
            self.watched[str(path)] = state_of(str(path))

    def require_unchanged(self) -> bool:
        """Only a file with a new stamp is read again. One that was merely touched passes. Returns whether any was."""
        touched = {}
        for (path, before), now in zip(self.files.items(), versions_of(list(self.files), self.files), strict=True):
            if now != before:
                if isinstance(now, OSError) and not isinstance(now, FileNotFoundError):
                    raise now
                if isinstance(now, OSError) or hash_in(now) != hash_in(before):
                    raise DataChangedError.of(path)
                touched[path] = now
        self.files |= touched
        return bool(touched)


_current: ContextVar[Intake | None] = ContextVar("intake", default=None)


def intake() -> Intake:
    """That of the data set which is being read. At any other time it is a new one, which nobody else sees."""
    return _current.get() or Intake()


@contextmanager
def new_intake(paths: Sequence[Path] = ()) -> Iterator[Intake]:
    token = _current.set(log := Intake(paths))
    try:
        yield log
    except InputError as error:
        log.settle(error)
        raise
    finally:
        _current.reset(token)
    log.settle()
