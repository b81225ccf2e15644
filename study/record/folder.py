"""Output folders. fairtrial overwrites only what it wrote itself."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from trainables import plugins
from trainables.errors import InputError
from trainables.storage.files import (
    atomic,
    cache_folder,
    digest,
    file_digest,
    read_json,
    read_json_if_present,
    write_json,
)
from trainables.storage.lease import Lease, LockTakenError, held
from trainables.storage.location import Location
from trainables.storage.migration import FORMAT, require_format
from trainables.storage.run_folder import RunFolder
from trainables.storage.transfer import on_this_machine


def claim(folder: Location, kind: str, entries: Iterable[Location]) -> None:
    """Mark `entries` of `folder` as part of a `kind` of output, unless one exists and is someone else's."""
    try:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Name a folder.")
        owned = set(claimed(folder, kind) or ())
        names = {Path(str(entry)).relative_to(str(folder)).as_posix() for entry in entries}
        if taken := [name for name in sorted(names - owned) if (folder / name).exists()]:
            raise InputError(f"{folder / taken[0]} exists and is not part of a fairtrial {kind}. Name another folder.")
        if names - owned:
            marker = read_json_if_present(_marker(folder, kind)) or {"format": FORMAT}
            write_json(_marker(folder, kind), marker | {"entries": sorted(owned | names)})
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None


@contextmanager
def replacing(folder: Path, kind: str, names: Iterable[str]) -> Iterator[Path]:
    """Yields a folder to write some of `names` to. They then replace all of an earlier output of this `kind`."""
    claim(folder, kind, [folder / name for name in names])
    with TemporaryDirectory(prefix=".", dir=folder) as staged:
        yield Path(staged)
        _replace_unedited(folder, kind, Path(staged))


def _replace_unedited(folder: Path, kind: str, staged: Path) -> None:
    marker = read_json(_marker(folder, kind))
    written = {name: file_digest(staged / name) for name in marker["entries"] if (staged / name).exists()}
    present = {name: file_digest(folder / name) for name in marker["entries"] if (folder / name).exists()}
    known = marker.get("digests", {})
    for name, content in present.items():
        if content not in (*known.get(name, ()), written.get(name)):
            state = "has been edited" if name in known else "may have been edited"
            raise InputError(f"{folder / name} {state}, and would be replaced. Move it away, or name another folder.")
    # While files are moved, either version of each is fairtrial's own.
    versions = {name: [each[name] for each in (present, written) if name in each] for name in present | written}
    write_json(_marker(folder, kind), marker | {"format": FORMAT, "digests": versions})
    for name in versions:
        if name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)
        else:
            (folder / name).unlink()


def require_free(file: Path) -> None:
    """A single file has no folder of ours to be marked in, so the cache remembers what was written to it."""
    if file.exists() and (file.is_dir() or read_json_if_present(_receipt(file)) != file_digest(file)):
        raise InputError(f"--to: {file} exists, and is not as fairtrial wrote it. Move it away, or name another file.")


@contextmanager
def replacing_file(file: Path) -> Iterator[Path]:
    """Yields a path to write to."""
    require_free(file)
    with atomic(file) as partial:
        yield partial
        require_free(file)
    # The cache may be read-only.
    with suppress(OSError):
        write_json(_receipt(file), file_digest(file))


def _receipt(file: Path) -> Path:
    return cache_folder() / "written" / digest(os.fsencode(file.resolve()).hex())


def raise_format(folder: Location, kind: str) -> None:
    """Call before writing to a claimed folder. From then on, an earlier fairtrial refuses to open it."""
    if (marker := read_json(_marker(folder, kind)))["format"] < FORMAT:
        write_json(_marker(folder, kind), marker | {"format": FORMAT})


def claimed(folder: Location, kind: str) -> list[str] | None:
    marker = read_json_if_present(_marker(folder, kind)) if folder.is_dir() else None
    if marker:
        require_format(folder, marker["format"])
    return marker and marker["entries"]


@contextmanager
def exclusive(folder: Location) -> Iterator[Lease]:
    with ExitStack() as holding:
        try:
            lease = holding.enter_context(held(folder / ".fairtrial-lock", wait=False))
        except LockTakenError as error:
            raise InputError(str(error)) from None
        yield lease


def _marker(folder: Location, kind: str) -> Location:
    return folder / f".fairtrial-{kind}.json"


class StudyFolder:
    def __init__(self, path: Location) -> None:
        self.path = path
        self.backends = path / "backends.json"
        self.journal = path / "journal"
        self.trials = path / "trials"
        self.code = path / "code"
        self.fits = path / "fits"
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self.tables = [path / f"{name}.{kind}" for name in ("verdicts", "paper-table") for kind in ("md", "tex", "csv")]
        self.preflight = path / ".preflight"

    @classmethod
    def create(cls, path: Location) -> "StudyFolder":
        folder = cls(path)
        entries = (entry for entry in vars(folder).values() if isinstance(entry, Location) and entry != path)
        claim(path, "study", [*entries, *folder.tables, *(path / name for name in Workspace.NAMES)])
        return folder

    @classmethod
    def existing(cls, path: Location) -> "StudyFolder":
        if not claimed(path, "study"):
            raise InputError(f"{path} holds no study. Name the folder that `fairtrial run` had as --out.")
        return cls(path)

    @property
    def downloads(self) -> Location:
        return self.fits / "downloads"

    def run(self, key: str) -> RunFolder:
        return RunFolder(self.trials / key)

    def use_stored_code(self) -> Path | None:
        """Import plug-ins from the study's copy from now on. Returns where it is on this machine, if there is one."""
        code = on_this_machine(self.code, "the study's plug-ins") if self.code.exists() else None
        plugins.search_in([code] if code else [])
        return code


class Workspace:
    """A study's files that need a local disk. They lie in its folder, or are published to it."""

    NAMES = ("optuna.db", "mlflow.db", "mlflow-artifacts", "fairtrial.log")

    def __init__(self, path: Path) -> None:
        self.path = path
        self.optuna, self.mlflow, self.artifacts, self.log = (path / name for name in self.NAMES)


def sqlite_url(path: Path) -> str:
    """A URL ends its path at `?` and decodes `%`, and a folder's name may hold either."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
