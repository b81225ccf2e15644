"""Writing files so that a crash leaves the old content or the new, never a part."""

import hashlib
import io
import json
import os
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainables.errors import InputError
from trainables.storage.location import Location, ObjectPath, read_if_present

Stamp = tuple[int, int, int]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Location, content: bytes) -> None:
    if isinstance(path, ObjectPath):
        path.write_bytes(content)
    else:
        with atomic(path) as partial:
            partial.write_bytes(content)


def write_text(path: Location, text: str) -> None:
    write_bytes(path, text.encode())


def write_files(folder: Location, contents: Mapping[str, bytes]) -> None:
    for name, content in contents.items():
        write_bytes(folder / name, content)


def write_state(path: Location, state: Any) -> None:
    write_bytes(path, encode_state(state))


def encode_state(state: Any) -> bytes:
    """In memory, since on a full disk `torch.save` raises an error that looks like a fault of the run."""
    import torch

    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def write_json(path: Location, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_state(content: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def read_json(path: Location) -> Any:
    return json.loads(path.read_bytes())


def read_json_if_present(path: Location) -> Any:
    return json.loads(read_if_present(path) or "null")


def digest(content: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def stamp_of(file: Path | str | int) -> Stamp:
    """Any write changes it, since a program cannot set the time of the last change back."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_folder() -> Path:
    """Where decoded images and downloads are kept, closed to other users. It can be deleted whenever nothing runs."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("FAIRTRIAL_CACHE") or user_cache / "fairtrial").expanduser().absolute()
    if not _closed_to_others(folder) and os.access(folder, os.W_OK):
        folder /= f"fairtrial-{os.getuid()}"
        if not _closed_to_others(folder):
            raise InputError(f"The cache {folder} is not yours alone. Set FAIRTRIAL_CACHE to a folder of your own.")
    return folder


def _closed_to_others(folder: Path) -> bool:
    """Make it so, unless it is someone else's, a place for everyone such as /tmp, or on a read-only disk."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # A file server may show a user's own folders under another id.
        if status.st_mode & 0o077:
            if status.st_uid != os.getuid() or status.st_mode & stat.S_ISVTX:
                return False
            folder.chmod(status.st_mode & 0o700)
    except OSError:
        return False
    return True
