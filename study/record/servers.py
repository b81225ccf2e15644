"""Where a study's views in Optuna and MLflow are. Passwords stay in the environment, and are never stored."""

import os
import re
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import unquote

from study.record.folder import StudyFolder
from trainables.errors import InputError
from trainables.storage.files import digest, read_json_if_present, write_json

# As an option's value: back to the SQLite file in the study's folder.
LOCAL = "local"
SCHEMES = {"record": r"postgres(ql)?(\+\w+)?://", "mlflow": r"https?://"}
EXAMPLES = {"record": "postgresql://user@host/database", "mlflow": "https://mlflow.example.org"}


@dataclass(frozen=True)
class Backends:
    # Tells the study from others on the same servers.
    id: str
    # Each a URL, or None for SQLite.
    record: str | None = None
    mlflow: str | None = None
    # Whether the folder's databases are snapshots of those on the driver's disk.
    snapshots: bool = False
    # The study's experiment on the MLflow server, once it has one.
    experiment: str | None = None

    @classmethod
    def of(cls, folder: StudyFolder) -> "Backends":
        return cls(**read_json_if_present(folder.backends) or {"id": uuid.uuid4().hex})

    def id_at(self, folder: StudyFolder) -> str:
        """The id includes the folder's path, so that a copy of a study does not overwrite the original's runs."""
        return digest([self.id, str(folder.path.resolve() if isinstance(folder.path, Path) else folder.path)])

    def store(self, folder: StudyFolder) -> None:
        write_json(folder.backends, asdict(self))


def chosen_servers(record: str | None, mlflow: str | None) -> dict[str, str | None]:
    """The changes to `Backends` that the options ask for. Any password moves to the variable that its client reads."""
    chosen: dict[str, str | None] = {}
    for option, url in {"record": record, "mlflow": mlflow}.items():
        if url == LOCAL:
            chosen[option] = None
        elif url is not None:
            public, user, password = split_password(url)
            _require_plain(option, url, public)
            chosen[option] = public
            if password and option == "record":
                os.environ["PGPASSWORD"] = password
            elif password:
                os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)
    return chosen


def _require_plain(option: str, url: str, public: str) -> None:
    """The messages never repeat the URL."""
    host = r"(\[[\da-f:]+\]|[\w.%-]*)(:\d+)?"
    if not re.fullmatch(rf"{SCHEMES[option]}([^:/]+@)?{host}([/?].*)?", public):
        raise InputError(f"--{option}: expected a URL such as {EXAMPLES[option]}, or '{LOCAL}'.")
    if re.search(r"://[^:/]*:\d+[/?].*@", url):
        raise InputError(
            f"--{option}: it is unclear where the host begins. Write any other `@` as %40, and `/` as %2F."
        )
    if re.search(r"[?&]\w*(password|token|secret|api_?key)\w*=", public, re.IGNORECASE) or (
        option == "mlflow" and "@" in public
    ):
        raise InputError(f"--{option}: the study would store the secret in this URL. Give it in the environment.")


def split_password(text: str) -> tuple[str, str, str]:
    """`text` without the password of the URL in it, then the user and the password."""
    password = user = ""
    if found := re.search(r"(?<=[?&])password=([^&]*)&?", text):
        password, text = found[1], text.replace(found[0], "").rstrip("?&")
    # Up to the last `@`, since people paste passwords without escaping them.
    if found := re.search(r"(\w+)[\w+]*://([^:/]*):(.*)@", text, re.DOTALL):
        user, password = found[2], found[3]
        # An HTTP client would send a user without a password as the whole login.
        kept = "" if found[1].startswith("http") else f"{user}@"
        text = text[: found.start(2)] + kept + text[found.end() :]
    return text, unquote(user), unquote(password)
