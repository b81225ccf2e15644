"""When a run is checkpointed, and writing it while training goes on."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trainables.storage.files import encode_state
from trainables.storage.run_folder import Epoch, RunFolder

LEAST_SECONDS_APART, MOST_SECONDS_APART = 2.0, 300.0
# Training lasts this many times as long as the last checkpoint took, before the next one.
TRAINING_TO_WRITING = 50


class Checkpointer:
    def __init__(self, folder: RunFolder, by_time: bool) -> None:
        """Unless `by_time`, every epoch is written before the next begins."""
        self.folder, self.by_time = folder, by_time
        self.due = time.monotonic() + LEAST_SECONDS_APART
        self.writing: Future[None] | None = None

    def after_epoch(self, state: Callable[[], dict[str, Any]], history: list[Epoch]) -> None:
        if self.writing and not self.writing.done():
            return
        self.wait()
        if self.by_time and time.monotonic() < self.due:
            return
        started, history = time.monotonic(), list(history)
        # Encoded here, since the next step changes the tensors.
        content = encode_state(state() | {"history": [vars(epoch) for epoch in history]})

        def write() -> None:
            self.folder.write_checkpoint(content, history)
            apart = TRAINING_TO_WRITING * (time.monotonic() - started)
            self.due = started + min(max(apart, LEAST_SECONDS_APART), MOST_SECONDS_APART)

        pool = ThreadPoolExecutor(1)
        self.writing = pool.submit(write)
        pool.shutdown(wait=False)
        if not self.by_time:
            self.wait()

    def wait(self) -> None:
        """For the write in progress, whose fault is raised here."""
        if writing := self.writing:
            self.writing = None
            writing.result()
