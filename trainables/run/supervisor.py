"""Running jobs in a child process, so that one which crashes or hangs can be named, ended and replaced.

This side imports no PyTorch, and holds a job only as bytes.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Literal

from trainables import heartbeat
from trainables.storage.run_folder import NO_PROGRESS, OUT_OF_MEMORY

# A local study's Ray has a home and a working folder of its own, and these name the user's.
USER_HOME, USER_FOLDER = "FAIRTRIAL_USER_HOME", "FAIRTRIAL_USER_FOLDER"
# A process that gets it writes where each of its threads is, and ends.
LAST_WORDS = signal.SIGUSR1
SECONDS_FOR_LAST_WORDS = 5
SECONDS_TO_POLL = 0.1


@dataclass(frozen=True)
class Death:
    """Why a job stopped without a result."""

    reason: str
    # After so many without a new checkpoint, the trial fails. If the machine is at fault, the study stops instead.
    attempts: int = 3
    of_machine: bool = False
    stack: str = ""


KILLED = Death(
    f"{OUT_OF_MEMORY} Its worker was killed 3 times before a new checkpoint, which is how a system frees memory. "
    "Lower resources.at_once, and it is tried again."
)


@dataclass(frozen=True)
class Report:
    # `blocked` is a fault of the surroundings, which stops the study. `bad device` is one of this worker alone.
    state: Literal["running", "ended", "died", "blocked", "bad device"]
    message: str = ""
    death: Death | None = None
    # Since the last sign of progress.
    quiet_seconds: float = 0.0


class Supervisor:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, job: bytes, stall_minutes: float) -> None:
        if self.process is None or self.process.poll() is not None:
            self._spawn()
        self.stall_minutes, self.quiet_seconds = stall_minutes, 0.0
        # `watch` finds out why.
        with suppress(ConnectionError):
            self.connection.send_bytes(job)

    def watch(self, seconds: float) -> Report:
        """Returns as soon as the job has stopped."""
        assert self.process is not None
        for _ in range(round(seconds / SECONDS_TO_POLL)):
            beats = self.counts[heartbeat.BEATS]
            try:
                if self.connection.poll(SECONDS_TO_POLL):
                    return self._received()
            except (EOFError, ConnectionError):
                self.process.wait()
            if self.process.poll() is not None:
                return self._died(self.process.returncode)
            # Counted in polls, so that the time for which a scheduler suspends both processes is left out.
            quiet = beats and beats == self.counts[heartbeat.BEATS] and not self.counts[heartbeat.UNWATCHED]
            self.quiet_seconds = self.quiet_seconds + SECONDS_TO_POLL if quiet else 0.0
            if self.quiet_seconds > 60 * self.stall_minutes:
                return self._stalled()
        return Report("running", quiet_seconds=self.quiet_seconds)

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _spawn(self) -> None:
        self.close()
        self.connection, its_end = Pipe()
        self.stacks = tempfile.TemporaryFile("w+")  # noqa: SIM115
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        if home := variables.pop(USER_HOME, None):
            variables["HOME"] = home
        with its_end, tempfile.TemporaryFile() as counts:
            self.counts = heartbeat.shared_counts(counts)
            files = [each.fileno() for each in (its_end, counts, self.stacks)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "trainables.run.supervised", *map(str, files)],
                cwd=variables.pop(USER_FOLDER, None),
                env=variables,
                stdin=subprocess.PIPE,
                pass_fds=files,
            )

    def _received(self) -> Report:
        report, reusable = self.connection.recv()
        if not reusable:
            self.close()
        return report

    def _died(self, code: int) -> Report:
        if code == -signal.SIGKILL:
            return Report("died", death=KILLED)
        how = f"exited with the code {code}" if code >= 0 else f"crashed ({signal.strsignal(-code)})"
        if not self.counts[heartbeat.BEATS]:
            reason = f"a worker {how} as it started. Every node needs fairtrial's dependencies; the log has more"
            return Report("died", death=Death(reason, of_machine=True))
        return Report("died", death=Death(f"Its worker {how} 3 times before a new checkpoint.", stack=self._stack()))

    def _stalled(self) -> Report:
        assert self.process is not None
        self.process.send_signal(LAST_WORDS)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SECONDS_FOR_LAST_WORDS)
        self.close()
        reason = (
            f"{NO_PROGRESS} It took no step for {self.stall_minutes:g} minutes. "
            "If it is only slow, raise resources.stall_minutes, and it is tried again."
        )
        return Report("died", death=Death(reason, attempts=1, stack=self._stack()))

    def _stack(self) -> str:
        self.stacks.seek(0)
        return self.stacks.read()
