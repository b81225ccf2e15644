"""Running jobs in a child process, so that one which crashes or hangs can be named, ended and replaced.

This side imports no PyTorch, and holds a job only as bytes.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe

from trainables import heartbeat
from trainables.run.reports import KILLED, Death, Report
from trainables.storage.run_folder import DIED
from trainables.training.seat import Seat

# A local study's Ray has a home and a working folder of its own, and these name the user's.
USER_HOME, USER_FOLDER = "FAIRTRIAL_USER_HOME", "FAIRTRIAL_USER_FOLDER"
# A process that gets it writes where each of its threads is, and ends.
LAST_WORDS = signal.SIGUSR1
SECONDS_FOR_LAST_WORDS = 5
SECONDS_TO_POLL = 0.1


class Supervisor:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def is_alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def spawn(self, seat: Seat | None, changes: Mapping[str, str] | None = None) -> None:
        """In place of any earlier process. It ends with the calling thread. `changes` are to its environment."""
        self.close()
        self.connection, its_end = Pipe()
        self.stacks = tempfile.TemporaryFile("w+")  # noqa: SIM115
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **(changes or {})}
        if home := variables.pop(USER_HOME, None):
            variables["HOME"] = home
        listeners = [seat.listener] if seat and seat.listener is not None else []
        self.connection.send(seat)
        with its_end, tempfile.TemporaryFile() as counts:
            self.counts = heartbeat.shared_counts(counts)
            files = [each.fileno() for each in (its_end, counts, self.stacks)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "trainables.run.supervised", *map(str, [os.getpid(), *files])],
                cwd=variables.pop(USER_FOLDER, None),
                env=variables,
                stdin=subprocess.DEVNULL,
                pass_fds=files + listeners,
            )
        for listener in listeners:
            os.close(listener)

    def start(self, work: bytes) -> None:
        self.report = Report("running")
        # `watch` finds out why.
        with suppress(ConnectionError):
            self.connection.send_bytes(work)

    def watch(self, seconds: float) -> Report:
        """Returns as soon as the job has stopped."""
        for _ in range(round(seconds / SECONDS_TO_POLL)):
            if self.report.state == "running":
                self.report = self._poll()
        return self.report

    def last_words(self) -> str:
        """End the process, and return where it was."""
        assert self.process is not None
        self.process.send_signal(LAST_WORDS)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SECONDS_FOR_LAST_WORDS)
        self.stacks.seek(0)
        return self.stacks.read()

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.stacks.close()
            self.process = None

    def _poll(self) -> Report:
        assert self.process is not None
        # Asked first, so that a report which was sent just before the end is not missed.
        beats, code = self.counts[heartbeat.BEATS], self.process.poll()
        try:
            if self.connection.poll(SECONDS_TO_POLL):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.process.wait()
        if code is not None:
            how = f"exited with the code {code}" if code >= 0 else f"crashed ({signal.strsignal(-code)})"
            return Report("died", f"it {how}", KILLED if code == -signal.SIGKILL else self._death(how))
        # Counted in polls, so that the time for which a scheduler suspends both processes is left out.
        quiet = beats and beats == self.counts[heartbeat.BEATS] and not self.counts[heartbeat.UNWATCHED]
        return Report("running", quiet_seconds=self.report.quiet_seconds + SECONDS_TO_POLL if quiet else 0.0)

    def _death(self, how: str) -> Death:
        if not self.counts[heartbeat.BEATS]:
            advice = "Every node needs fairtrial's dependencies; the log has more"
            return Death(f"a worker {how} as it started. {advice}", of_machine=True)
        return Death(f"{DIED} {how}, in each of 3 tries.", stack=self.last_words())
