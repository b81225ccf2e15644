"""MLflow's web interface for one study."""

import os
import shutil
import socket
import sys
from pathlib import Path

from study.console import plain
from study.record.folder import StudyFolder, Workspace, sqlite_url
from study.record.mlflow_file import experiment_id, relocate_artifacts
from study.record.servers import Backends
from study.record.snapshots import fetch, on_local_disk
from trainables.errors import InputError
from trainables.storage.files import cache_folder, digest

HOST = "127.0.0.1"


def serve(folder: StudyFolder, port: int) -> None:
    """Replace this process with MLflow's server. With one worker and no job runner it needs a sixth of the memory."""
    backends = Backends.of(folder)
    if backends.mlflow:
        print(plain(f"This study's runs are at {backends.mlflow}, in the experiment tagged {backends.id_at(folder)}."))
        return
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}). Try {port + 1}."
        ) from None
    workspace = _workspace(folder, backends, port)
    if not workspace.mlflow.exists() or not (experiment := experiment_id(workspace.mlflow)):
        raise InputError(f"{folder.path} has no MLflow runs yet. The study's `fairtrial run` command writes them.")
    relocate_artifacts(workspace.mlflow, workspace.artifacts)
    # MLflow's front page is about language models, so the link goes straight to the runs.
    link = f"http://{HOST}:{port}/#/experiments/{experiment}/runs?workflowType=machine_learning"
    print(f"In a few seconds, open {link}\nCtrl-C ends the server. Its log is {workspace.log}.", flush=True)
    with workspace.log.open("ab") as log:
        for output in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), output.fileno())
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    # Keeps the working folder, with the user's own modules, off the import path of the server's processes.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.chdir(workspace.path)
    options = ["--backend-store-uri", sqlite_url(workspace.mlflow), "--host", HOST, "--port", str(port)]
    os.execv(
        sys.executable, [sys.executable, "-m", "mlflow", "server", *options, "--workers", "1", "--no-serve-artifacts"]
    )


def _workspace(folder: StudyFolder, backends: Backends, port: int) -> Workspace:
    if isinstance(folder.path, Path) and on_local_disk(folder.path) and not backends.snapshots:
        own = Workspace(folder.path)
        if all(os.access(path, os.W_OK) for path in (own.path, own.mlflow, own.log) if path.exists()):
            return own
    # The port is free, so no other server is using this copy.
    copy = Workspace(cache_folder() / "ui" / digest([socket.gethostname(), port]))
    shutil.rmtree(copy.path, ignore_errors=True)
    fetch(folder, copy)
    print("This shows a copy of the study's latest snapshot. Start it again for a newer one; edits are not kept.")
    return copy
