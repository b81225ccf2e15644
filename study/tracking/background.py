"""Keeping a view of the record up to date in the background, so that it can neither slow a study nor end it."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, Self, TypeVar

from study.log import noting_failure

# Until then the driver is starting the workers, which a busy thread would hold up.
SECONDS_TO_FIRST_SYNC = 2
SECONDS_BETWEEN_SYNCS = 5
# When the study is interrupted. The next run adds what is missing.
SECONDS_TO_WIND_UP = 1
# A server that holds a connection open and never answers is given up after this long.
SECONDS_WITHOUT_PROGRESS = 90

# Optuna and MLflow both set their databases up with Alembic, which is not safe in two threads at once.
_connecting = threading.Lock()


class View(Protocol):
    def sync(self) -> Iterator[None]:
        """Send what the view lacks, pausing after each trial."""


ViewT = TypeVar("ViewT", bound=View)


class BackgroundSync(Generic[ViewT]):
    def __init__(self, failure: str, connect: Callable[[], ViewT], tell: Callable[[str], None]) -> None:
        """`failure` starts the message for a fault. `tell` gets the first such message, while trials go on."""
        self.failure, self.connect, self.tell = failure, connect, tell
        self.view: ViewT | None = None
        # Of the latest sync.
        self.problems: list[str] = []
        self.told, self.cancelled, self.last_progress = False, False, time.monotonic()
        self.finishing = threading.Event()
        self.thread = threading.Thread(target=self._keep_up, name="view", daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled = True
        self.finishing.set()
        self.thread.join(SECONDS_TO_WIND_UP)

    def finish(self, problems: list[str]) -> ViewT | None:
        """Wait for one more sync. Returns the view if it is now up to date, and adds to `problems` if not."""
        self.finishing.set()
        while self.thread.is_alive():
            if time.monotonic() - self.last_progress > SECONDS_WITHOUT_PROGRESS:
                problems.append(f"{self.failure}: its server does not answer.")
                return None
            self.thread.join(0.1)
        problems += self.problems
        return self.view

    def _keep_up(self) -> None:
        self.finishing.wait(SECONDS_TO_FIRST_SYNC)
        while not self.finishing.is_set():
            self._sync()
            if self.problems and not self.told and not self.finishing.is_set():
                self.tell(f"{self.problems[0]} The trials go on.")
                self.told = True
            self.finishing.wait(SECONDS_BETWEEN_SYNCS)
        if not self.cancelled:
            self._sync()

    def _sync(self) -> None:
        # A write that failed may have gone through, so after a fault the view is read afresh.
        view, self.view, self.problems = self.view, None, []
        self.last_progress = time.monotonic()
        with noting_failure(self.failure, self.problems):
            if view is None:
                with _connecting:
                    view = self.connect()
            for _ in view.sync():
                self.last_progress = time.monotonic()
                if self.cancelled:
                    return
            self.view = view
