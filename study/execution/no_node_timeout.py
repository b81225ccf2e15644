"""A cluster may lose its last node in the middle of a study. Tune would then wait for ever, in silence."""

import time
from collections.abc import Callable

# Starting a worker may take this long on a node that is there.
QUIET_MINUTES = 2


class NoNodeTimeout:
    def __init__(
        self, minutes: float, tell: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.minutes, self.tell, self.clock = minutes, tell, clock
        self.last_work, self.told = clock(), False

    def note(self, idle: bool) -> None:
        if not idle:
            self.last_work, self.told = self.clock(), False
        waited = (self.clock() - self.last_work) / 60 - QUIET_MINUTES
        if waited > self.minutes:
            raise OSError(f"no node has taken a trial for over {self.minutes:g} minutes (resources.wait_minutes)")
        if waited > 0 and not self.told:
            self.tell(f"No node is free for a trial. Waiting up to {self.minutes:g} minutes for one.")
            self.told = True
