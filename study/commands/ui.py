"""MLflow's web interface for one study."""

import os
import secrets
import shutil
import socket
from pathlib import Path

from study.console import plain
from study.log import output_captured_in
from study.record.folder import StudyFolder, Workspace
from study.record.mlflow_file import experiment_id, relocate_artifacts
from study.record.servers import Backends
from study.record.snapshots import fetch, on_local_disk
from study.tracking.links import VIEW_TAG, runs_link, server_link
from trainables.errors import InputError
from trainables.storage.files import cache_folder, digest

HOST = "127.0.0.1"


def serve(folder: StudyFolder, port: int) -> None:
    backends = Backends.of(folder)
    if backends.mlflow:
        where = server_link(backends) or f"{backends.mlflow}, in the experiment tagged {backends.id_at(folder)}"
        print(plain(f"This study's runs are at {where}"))
        return
    try:
        listening = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"--port: cannot listen on {port} ({os.strerror(error.errno or 0)}). Try {port + 1}."
        ) from None
    workspace = _workspace(folder, backends, port)
    if not workspace.mlflow.exists() or not (experiment := experiment_id(workspace.mlflow)):
        raise InputError(f"{folder.path} has no MLflow runs yet. The study's `fairtrial run` command writes them.")
    relocate_artifacts(workspace.mlflow, workspace.artifacts)
    token = secrets.token_urlsafe(24)
    runs = runs_link(experiment, has_view=bool(experiment_id(workspace.mlflow, VIEW_TAG)))
    print(f"Open http://{HOST}:{port}/?token={token}{runs}")
    print(f"Whoever has this link can read and change the runs. Ctrl-C ends the server. Its log is {workspace.log}.")
    with output_captured_in(workspace.log):
        from study.tracking.server import serve_runs

        serve_runs(workspace, listening, token)


def _workspace(folder: StudyFolder, backends: Backends, port: int) -> Workspace:
    if isinstance(folder.path, Path) and on_local_disk(folder.path) and not backends.snapshots:
        own = Workspace(folder.path)
        if all(os.access(path, os.W_OK) for path in (own.path, own.mlflow, own.log) if path.exists()):
            return own
    # The port is ours, so no other server is using this copy.
    copy = Workspace(cache_folder() / "ui" / digest([socket.gethostname(), port]))
    shutil.rmtree(copy.path, ignore_errors=True)
    fetch(folder, copy)
    print("This shows a copy of the study's latest snapshot. Start it again for a newer one; edits are not kept.")
    return copy
