"""MLflow's web interface for one study."""

import os
import socket
import sys
from typing import NoReturn

from study.folders import StudyFolder, sqlite_url
from study.mlflow_store import relocate_artifacts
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
    relocate_artifacts(folder)
    print(f"MLflow is starting at http://{HOST}:{port}. Ctrl-C ends it.", flush=True)
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # Keeps the working folder, with the user's own modules, off the import path of the server's processes.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.chdir(folder.path)
    options = ["--backend-store-uri", sqlite_url(folder.mlflow), "--host", HOST, "--port", str(port), "--workers", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options, "--no-serve-artifacts"])
