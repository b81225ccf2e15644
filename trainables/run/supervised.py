"""A supervisor's child: supervised.py CONNECTION COUNTS STACKS, each the number of an open file."""

import faulthandler
import gc
import os
import pickle
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from trainables import heartbeat
from trainables.run.supervisor import LAST_WORDS, Report


def serve(connection: Connection) -> None:
    # Importing the libraries makes millions of objects that live on. Searching them for garbage costs seconds.
    gc.set_threshold(100_000)
    from trainables.run.faults import DeviceError
    from trainables.run.worker import Worker

    worker = Worker()
    while True:
        job, report = pickle.loads(connection.recv_bytes()), Report("ended")
        heartbeat.beat()
        try:
            worker.start(job)
            while not worker.advance():
                pass
        except OSError as error:
            report = Report("bad device" if isinstance(error, DeviceError) else "blocked", str(error))
        _end_mlflow_runs()
        connection.send((report, report.state == "ended" and not worker.cuda_failed))


def _end_mlflow_runs() -> None:
    """Those that a plug-in has left open, as the end of a script would."""
    while (mlflow := sys.modules.get("mlflow")) and mlflow.active_run():
        # The run is off MLflow's stack before its server is asked.
        with suppress(Exception):
            mlflow.end_run()


def _end_with_the_supervisor() -> None:
    # Not through `sys.stdin`, whose lock a forked process would find taken.
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    connection, counts, stacks = map(int, sys.argv[1:])
    threading.Thread(target=_end_with_the_supervisor, daemon=True).start()
    faulthandler.enable(stacks)
    faulthandler.register(LAST_WORDS, stacks, chain=True)
    with open(counts, "r+b") as file:
        heartbeat.beat_into(file)
    serve(Connection(connection))
