"""MLflow's web interface, for those who have the token. Any user of a machine can reach its ports."""

import os
import secrets
import socket
from typing import Any

import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from study.record.folder import Workspace, sqlite_url

REFUSAL = "Open the whole link that `fairtrial ui` printed, with its token.\n"
# Takes the token out of the address bar. On a first visit MLflow would also open a chat panel over the scores.
WELCOME = """<script>
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
location.replace("/" + location.hash);
</script>"""


class RequireToken:
    """A browser gives it once, in the link, and then has a cookie. MLflow's client sends `MLFLOW_TRACKING_TOKEN`."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        # Cookies do not tell ports apart.
        self.app, self.token, self.cookie = app, token, f"fairtrial-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp | None = None if scope["type"] == "lifespan" else self._own_answer(HTTPConnection(scope))
        await (answer or self.app)(scope, receive, send)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        in_link = self._is_token(request.query_params.get("token"))
        if in_link and request.url.path == "/":
            (response := HTMLResponse(WELCOME)).set_cookie(self.cookie, self.token, httponly=True, samesite="lax")
            return response
        offered = (request.cookies.get(self.cookie), request.headers.get("authorization", "").partition(" ")[2])
        return None if in_link or any(map(self._is_token, offered)) else PlainTextResponse(REFUSAL, 403)

    def _is_token(self, offered: str | None) -> bool:
        return secrets.compare_digest((offered or "").encode(), self.token.encode())


def serve_runs(workspace: Workspace, listening: socket.socket, token: str) -> None:
    """In this process. With one worker and no job runner, it needs a sixth of the memory of `mlflow server`."""
    from mlflow.server import constants

    store = sqlite_url(workspace.mlflow)
    # What `mlflow server` hands to its workers.
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = workspace.artifacts.as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server.fastapi_app import app

    guarded: Any = RequireToken(app, token, listening.getsockname()[1])
    # A log of requests would hold the token.
    uvicorn.Server(uvicorn.Config(guarded, access_log=False, ws="none")).run([listening])
