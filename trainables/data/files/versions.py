"""Telling whether a file or a folder has changed, without reading it again."""

import hashlib
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trainables.data.files.threads import in_threads

# A file's inode, size, and times of its last write and its last change. A program cannot set the last one back.
STAMP = struct.Struct("QQqq")
# A file that is younger could be written again within one tick of its file system's clock, and keep its stamp.
SETTLING_NANOSECONDS = 3 * 10**9
# The stamp of such a file. It matches no real one.
UNSETTLED = bytes(STAMP.size)
BLOCK_BYTES = 2**20
ABSENT = b"absent"
OUTPUT_KINDS = ("study", "run", "export", "evaluation", "comparison")

# A file's stamp from just before it was read, and then the SHA-256 of what was read.
Version = bytes


def hash_in(version: Version) -> bytes:
    return version[STAMP.size :]


def read(path: Path) -> tuple[Version, bytes]:
    """With the file's content."""
    with path.open("rb") as file:
        stamp, content = _settled_stamp(file.fileno()), file.read()
    return stamp + hashlib.sha256(content).digest(), content


def versions_of(paths: Sequence[str], known: Mapping[str, Version]) -> Iterator[Version | OSError]:
    """Only a file that no longer has its `known` stamp is read."""

    def version_of(path: str) -> Version | OSError:
        try:
            if (version := known.get(path)) and version.startswith(_stamp(os.stat(path))):  # noqa: PTH116
                return version
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                stamp, content = _settled_stamp(file.fileno()), hashlib.sha256()
                while block := file.read(BLOCK_BYTES):
                    content.update(block)
            return stamp + content.digest()
        except OSError as error:
            return error

    return in_threads(version_of, paths, "Reading")


def state_of(path: str) -> bytes:
    """What a folder lists, or a file's stamp. Some file systems give folders no times, so those are not used."""
    try:
        with os.scandir(path) as entries:
            listed = [entry.name if entry.is_file() else _described(entry) for entry in entries]
        return hashlib.sha256(os.fsencode("\0".join(filter(None, listed)))).digest()
    except (OSError, ValueError) as error:
        if not os.path.exists(path):  # noqa: PTH110
            return ABSENT
        stamp = _settled_stamp(path) if isinstance(error, NotADirectoryError) else UNSETTLED
        # What cannot be vouched for gets a state that never comes again.
        return os.urandom(STAMP.size) if stamp == UNSETTLED else stamp


def is_output(folder: str) -> bool:
    """Whether fairtrial wrote it."""
    return any(map(os.path.exists, (f"{folder}/.fairtrial-{kind}.json" for kind in OUTPUT_KINDS)))


def _described(entry: os.DirEntry[str]) -> str:
    """All that decides whether a reader looks into it."""
    if is_output(entry.path):
        return ""
    target = os.path.realpath(entry) if entry.is_symlink() else ""
    return f"{entry.name}/{entry.is_dir()}/{os.access(entry, os.R_OK | os.X_OK)}/{target}"


def _stamp(status: os.stat_result) -> bytes:
    return STAMP.pack(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _settled_stamp(file: int | str) -> bytes:
    now, status = time.time_ns(), os.stat(file)  # noqa: PTH116
    young = min(now - status.st_ctime_ns, abs(now - status.st_mtime_ns)) < SETTLING_NANOSECONDS
    return UNSETTLED if young else _stamp(status)
