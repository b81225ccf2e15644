"""A study's log: what libraries print, and faults that do not end the study."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from study.console import make_console
from trainables.errors import InputError

_logged: set[tuple[str, type]] = set()


@contextmanager
def noting_failure(what: str, problems: list[str]) -> Iterator[None]:
    """For work on a view of the study, which must never end the study itself."""
    try:
        yield
    except Exception as error:
        # An outage repeats its fault every few seconds.
        if (what, type(error)) not in _logged:
            _logged.add((what, type(error)))
            logging.getLogger(__name__).exception(what)
        problems.append(f"{what}: {_explanation(error)}")


def root_cause(error: BaseException) -> BaseException:
    return root_cause(error.__cause__) if error.__cause__ else error


def _explanation(error: Exception) -> str:
    if getattr(root_cause(error), "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
        return "its .db file is damaged. Delete it, and the next run rebuilds it."
    # A library's message may quote a secret, so only our own is shown.
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}."


@contextmanager
def output_captured_in(log: Path) -> Iterator[Console]:
    """Send all that libraries and child processes print to `log`. Yields a console on the real output."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file, os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as screen:
        try:
            _point_outputs_at(dict.fromkeys(saved, file.fileno()))
            yield make_console(screen)
        finally:
            _point_outputs_at(saved)
            for copy in saved.values():
                os.close(copy)


def _point_outputs_at(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
