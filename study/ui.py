"""MLflow's web interface for one study."""

import os
import socket
import sys
from typing import NoReturn

from study.folders import StudyFolder, sqlite_url
from study.mlflow_store import experiment_id, relocate_artifacts
from trainables.errors import InputError

HOST = "127.0.0.1"


def serve(folder: StudyFolder, port: int) -> NoReturn:
    """Become the server. One worker and no job runner take a sixth of the default's memory."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}). Try {port + 1}."
        ) from None
    if not folder.artifacts.exists() or not folder.mlflow.exists():
        raise InputError(f"{folder.path} has no MLflow runs yet. The study's `fairtrial run` command writes them.")
    relocate_artifacts(folder)
    # MLflow's front page is about language models, so the link goes straight to the runs.
    link = f"http://{HOST}:{port}/#/experiments/{experiment_id(folder)}/runs?workflowType=machine_learning"
    print(f"In a few seconds, open {link}\nCtrl-C ends the server. Its log is {folder.log}.", flush=True)
    with folder.log.open("ab") as log:
        for output in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), output.fileno())
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # Keeps the working folder, with the user's own modules, off the import path of the server's processes.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.chdir(folder.path)
    options = ["--backend-store-uri", sqlite_url(folder.mlflow), "--host", HOST, "--port", str(port), "--workers", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options, "--no-serve-artifacts"])
