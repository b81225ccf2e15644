"""The Ray Tune trainable."""

import gc
import os
import time
from typing import Any, TypedDict

from ray import tune

# A report is a round trip to the driver, so very short epochs share one.
SECONDS_BETWEEN_REPORTS = 1.0
IDLE_SECONDS = 0.1


class StepReport(TypedDict):
    """What a step tells the driver."""

    ended: bool
    # A fault of the surroundings, which stops the study.
    blocked: str | None


class TrialTrainable(tune.Trainable):
    """Runs `config["job"]`. The job's folder holds its checkpoint and result; Tune stores neither."""

    def setup(self, config: dict[str, Any]) -> None:
        # Importing the libraries makes millions of objects that live on. Searching them for garbage costs seconds.
        gc.set_threshold(100_000)
        from trainables.run.worker import Worker

        self.worker = Worker()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.worker.start(new_config["job"])
        self.ended = False
        return True

    def step(self) -> StepReport:  # type: ignore[override]
        if self.ended:
            # The driver has no next job yet. Waiting here keeps the actor, which takes seconds to replace.
            time.sleep(IDLE_SECONDS)
        report_at = time.monotonic() + SECONDS_BETWEEN_REPORTS
        try:
            while not self.ended and time.monotonic() < report_at:
                self.ended = self.worker.advance()
        except OSError as error:
            return {"ended": False, "blocked": str(error)}
        if self.worker.cuda_failed:
            # The result is written, and Tune starts another worker.
            os._exit(1)
        return {"ended": self.ended, "blocked": None}
