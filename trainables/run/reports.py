"""What a worker's supervisor says of its job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trainables.storage.run_folder import NO_PROGRESS, OUT_OF_MEMORY


@dataclass(frozen=True)
class Death:
    """Why a job stopped without a result."""

    reason: str
    # After so many without a new checkpoint, the trial fails. If the machine is at fault, the study stops instead.
    attempts: int = 3
    of_machine: bool = False
    stack: str = ""


# Nodes get pre-empted, and a run goes on elsewhere. Only a cluster that can never keep one stops the study.
LOST = Death("10 nodes or workers in a row were lost before a new checkpoint", attempts=10, of_machine=True)
KILLED = Death(
    f"{OUT_OF_MEMORY} Its worker was killed 3 times before a new checkpoint, which is how a system frees memory. "
    "Lower resources.at_once, and it is tried again."
)


def stalled(minutes: float, stack: str) -> Death:
    advice = "If it is only slow, raise resources.stall_minutes, and it is tried again."
    return Death(f"{NO_PROGRESS} It took no step for {minutes:g} minutes. {advice}", attempts=1, stack=stack)


@dataclass(frozen=True)
class Report:
    # `cut off` is how the rest of a team learns of the first two.
    state: Literal["bad device", "died", "cut off", "running", "ended"]
    message: str = ""
    death: Death = LOST
    # Since the last sign of progress.
    quiet_seconds: float = 0.0

    @property
    def sound(self) -> bool:
        return self.state in ("running", "ended")


def of_team(reports: Sequence[Report]) -> Report:
    """A cause goes before its effects. A team runs while any worker does, and is quiet only while all are."""
    order = ("bad device", "died", "cut off", "running", "ended")
    return min(reports, key=lambda report: (order.index(report.state), report.quiet_seconds))
