"""A supervisor's child: supervised.py PARENT CONNECTION COUNTS STACKS. The last three are open files' numbers.

It is sent its seat, and then one pickled function after another, each of which it calls with the seat.
"""

import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import sys
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from trainables import heartbeat
from trainables.run.supervisor import LAST_WORDS


def serve(connection: Connection) -> None:
    # Importing the libraries makes millions of objects that live on. Searching them for garbage costs seconds.
    gc.set_threshold(100_000)
    from trainables.run.faults import report_of

    seat = connection.recv()
    while True:
        work = pickle.loads(connection.recv_bytes())
        heartbeat.beat()
        report = report_of(partial(work, seat))
        _end_mlflow_runs()
        connection.send(report)
        if not report.sound:
            # At once, so that its team stops waiting for it.
            os._exit(1)


def _end_mlflow_runs() -> None:
    """Those that a plug-in has left open, as the end of a script would."""
    while (mlflow := sys.modules.get("mlflow")) and mlflow.active_run():
        # The run is off MLflow's stack before its server is asked.
        with suppress(Exception):
            mlflow.end_run()


def _end_with(supervisor: int) -> None:
    """By the kernel, since a thread could not end a call that keeps Python's lock."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    if os.getppid() != supervisor:
        sys.exit(1)


if __name__ == "__main__":
    supervisor, connection, counts, stacks = map(int, sys.argv[1:])
    _end_with(supervisor)
    faulthandler.enable(stacks)
    faulthandler.register(LAST_WORDS, stacks, chain=True)
    with os.fdopen(counts, "r+b") as file:
        heartbeat.beat_into(file)
    # The supervisor has gone.
    with suppress(EOFError, ConnectionError):
        serve(Connection(connection))
