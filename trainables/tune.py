"""The Ray Tune trainable."""

import time
from typing import Any

from ray import tune

from trainables.run.supervisor import Report, Supervisor

# A report is a round trip to the driver, so very short epochs share one.
SECONDS_BETWEEN_REPORTS = 1.0
IDLE_SECONDS = 0.1


class TrialTrainable(tune.Trainable):
    """Runs the pickled `config["job"]`. The job's folder holds its checkpoint and result; Tune stores neither."""

    def setup(self, config: dict[str, Any]) -> None:
        self.supervisor = Supervisor()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.supervisor.start(new_config["job"], new_config["stall_minutes"])
        self.report = Report("running")
        return True

    def step(self) -> dict[str, Any]:
        if self.report.state == "running":
            self.report = self.supervisor.watch(SECONDS_BETWEEN_REPORTS)
        else:
            # The driver has no next job yet. Waiting here keeps the actor, which takes seconds to replace.
            time.sleep(IDLE_SECONDS)
        return {"report": self.report}

    def cleanup(self) -> None:
        self.supervisor.close()
