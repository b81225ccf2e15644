"""Places that hold files: a path on a disk or a shared mount, or an object in S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from trainables.errors import InputError

S3 = "s3://"


@dataclass(frozen=True)
class ObjectPath:
    """The part of `Path` that studies need, for `s3://bucket/key`. A write appears whole or not at all."""

    key: PurePosixPath

    def __str__(self) -> str:
        return f"{S3}{self.key}"

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parent(self) -> "ObjectPath":
        return ObjectPath(self.key.parent)

    @property
    def store(self) -> Any:
        return _bucket(self.key.parts[0])

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.store.get_file_info(str(self.key)).is_file

    def is_dir(self) -> bool:
        return self.store.get_file_info(str(self.key)).type.name == "Directory"

    def read_bytes(self) -> bytes:
        # Arrow asks for the length and then for that many bytes, so a write in between would cut the content short.
        while True:
            try:
                with self.store.open_input_file(str(self.key)) as file:
                    content = file.read()
            except OSError as error:
                # If the object is deleted in between, Arrow's error does not say so.
                if isinstance(error, FileNotFoundError) or self.is_file():
                    raise
                raise FileNotFoundError(f"{self} does not exist") from None
            if self.store.get_file_info(str(self.key)).size == len(content):
                return content

    def write_bytes(self, content: bytes) -> None:
        def upload() -> None:
            with self.store.open_output_stream(str(self.key), compression=None) as stream:
                stream.write(content)

        # Ctrl-C interrupts only the main thread. There it would close the stream early, and store a partial object.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(upload).result()

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self.store.delete_file(str(self.key))


Location = Path | ObjectPath


def locate(written: str | Path) -> Location:
    """What a user typed, as an absolute place."""
    text = str(written)
    # As a Path, a URL has lost its second slash.
    if text.startswith(S3[:-1]):
        if "@" in text or "?" in text:
            raise InputError("An S3 address is s3://bucket/folder. Give keys and the endpoint in the AWS_ variables.")
        if not (key := PurePosixPath(text.removeprefix("s3:").lstrip("/"))).parts or ".." in key.parts:
            raise InputError(f"{text} is not of the form s3://bucket/folder.")
        return ObjectPath(key)
    if "://" in text:
        raise InputError(f"{text.partition('://')[0]}:// is not supported. Name a folder, or s3://bucket/folder.")
    return absolute(Path(text), Path.cwd())


def absolute(path: Path, start: Path) -> Path:
    """An absolute path stays as it is written, since its links may lead elsewhere on other machines."""
    path = path.expanduser()
    return path if path.is_absolute() and ".." not in path.parts else (start / path).resolve()


def files_under(folder: Location) -> dict[str, list[int]]:
    """By their path from `folder`, the size and time of change of all files in it and below it."""
    from pyarrow import fs

    store, root = (
        (folder.store, str(folder.key)) if isinstance(folder, ObjectPath) else (fs.LocalFileSystem(), str(folder))
    )
    found = store.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    return {each.path.removeprefix(f"{root}/"): [each.size, each.mtime_ns] for each in found if each.is_file}


def read_if_present(file: Location) -> bytes | None:
    try:
        if isinstance(file, Path) and not file.exists():
            # NFS remembers for a while that a file was missing. Opening its folder makes it ask again.
            os.scandir(file.parent.parent).close()
            os.scandir(file.parent).close()
        return file.read_bytes()
    except FileNotFoundError:
        return None


@cache
def _bucket(name: str) -> Any:
    """Keys, the region and any endpoint come from AWS's usual variables, files and roles."""
    from pyarrow import fs

    # With this, a small object is written in one request and not in three.
    return fs.FileSystem.from_uri(f"{S3}{name}?allow_delayed_open=true")[0]
