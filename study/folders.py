"""Output folders. fairtrial overwrites only what it wrote itself."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trainables.errors import InputError
from trainables.files import read_json, write_json
from trainables.results import RunFolder

FORMAT = 1


def claim(folder: Path, kind: str, entries: Iterable[Path]) -> None:
    """Mark `entries` of `folder` as part of a `kind` of output, unless one exists and is someone else's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    owned = set(read_json(_marker(folder, kind))["entries"] if is_claimed(folder, kind) else ())
    names = {entry.relative_to(folder).as_posix() for entry in entries}
    if taken := [name for name in sorted(names - owned) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists and is not part of a fairtrial {kind}. Name another folder.")
    try:
        write_json(_marker(folder, kind), {"format": FORMAT, "entries": sorted(owned | names)})
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None


def is_claimed(folder: Path, kind: str) -> bool:
    marker = _marker(folder, kind)
    if marker.exists() and (version := read_json(marker)["format"]) > FORMAT:
        raise InputError(f"{folder} has format {version}, and this fairtrial reads up to {FORMAT}. Upgrade fairtrial.")
    return marker.exists()


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The operating system releases the lock however its holder ends."""
    lock = FileLock(folder / ".fairtrial.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another fairtrial is already running in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def _marker(folder: Path, kind: str) -> Path:
    return folder / f".fairtrial-{kind}.json"


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.record = self.path / "optuna.db"
        self.mlflow = self.path / "mlflow.db"
        self.artifacts = self.path / "mlflow-artifacts"
        self.trials = self.path / "trials"
        self.code = self.path / "code"
        self.fits = self.path / "fits"
        self.summary = self.path / "summary.json"
        self.report = self.path / "report.html"
        self.verdict_tables = [self.path / f"verdicts.{suffix}" for suffix in ("md", "tex", "csv")]
        self.log = self.path / "fairtrial.log"
        self.tune = self.path / ".tune"

    @classmethod
    def create(cls, path: Path) -> "StudyFolder":
        folder = cls(path)
        claim(
            folder.path,
            "study",
            [
                *(entry for entry in vars(folder).values() if isinstance(entry, Path) and entry != folder.path),
                *folder.verdict_tables,
            ],
        )
        return folder

    @classmethod
    def existing(cls, path: Path) -> "StudyFolder":
        folder = cls(path)
        if not is_claimed(folder.path, "study") or not folder.record.exists():
            raise InputError(f"{folder.path} holds no study. Name the folder that `fairtrial run` had as --out.")
        return folder

    def run(self, key: str) -> RunFolder:
        return RunFolder(self.trials / key)


def sqlite_url(path: Path) -> str:
    """A URL ends its path at `?` and decodes `%`, and a folder's name may hold either."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
