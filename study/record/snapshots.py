"""SQLite's locks cannot be trusted on network storage. So there, the driver works on its own disk and publishes."""

import logging
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from study.record.folder import StudyFolder, Workspace
from study.record.mlflow_file import relocate_artifacts
from trainables.storage.files import digest
from trainables.storage.location import Location, files_under
from trainables.storage.transfer import bring_up_to_date, copy_file, copy_files

LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
SHORTEST_PAUSE = 10.0
# Large databases are published less often, so that it takes at most this share of the time.
PUBLISHING_SHARE = 0.05


def on_local_disk(place: Location) -> bool:
    """A file system that is not known to be local counts as shared."""
    if not isinstance(place, Path):
        return False
    place = place.resolve()
    mounts = [mount for mount in reversed(psutil.disk_partitions(all=True)) if place.is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda mount: len(mount.mountpoint)).fstype in LOCAL_FILE_SYSTEMS


def fetch(folder: StudyFolder, workspace: Workspace) -> None:
    """Copy what was last published."""
    copy_files(folder.path, workspace.path, [name for name in Workspace.NAMES if (folder.path / name).is_file()])
    bring_up_to_date(folder.path / workspace.artifacts.name, workspace.artifacts, {})


@contextmanager
def published_workspace(folder: StudyFolder, before_writing: Callable[[], None]) -> Iterator[Workspace]:
    """The caller must hold the study's lock."""
    prefix = f"fairtrial-{digest(str(folder.path))}-"
    for left_by_a_crash in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(Path(scratch))
        _roll_back_cut_off_writes(folder.path)
        fetch(folder, workspace)
        publisher = _Publisher(workspace, folder.path, before_writing)
        publisher.start()
        try:
            yield workspace
        except BaseException:
            publisher.finish(quietly=True)
            raise
        publisher.finish(quietly=False)


def _roll_back_cut_off_writes(folder: Location) -> None:
    """A driver that worked in the folder itself may have died in a transaction. Reading makes SQLite undo it."""
    for name in Workspace.NAMES:
        if isinstance(folder, Path) and (folder / f"{name}-journal").exists():
            with closing(sqlite3.connect(folder / name)) as database:
                database.execute("SELECT * FROM sqlite_master")


class _Publisher(threading.Thread):
    def __init__(self, workspace: Workspace, target: Location, before_writing: Callable[[], None]) -> None:
        super().__init__(name="snapshots", daemon=True)
        self.workspace, self.target, self.before_writing = workspace, target, before_writing
        self.artifacts = files_under(workspace.artifacts)
        self.published: dict[Path, tuple[int, int]] = {}
        self.ended = threading.Event()

    def run(self) -> None:
        pause = SHORTEST_PAUSE
        while not self.ended.wait(pause):
            started = time.monotonic()
            self._try_to_publish()
            pause = max(SHORTEST_PAUSE, (time.monotonic() - started) / PUBLISHING_SHARE)

    def finish(self, quietly: bool) -> None:
        self.ended.set()
        self.join()
        if quietly:
            self._try_to_publish()
        else:
            self._publish()

    def _try_to_publish(self) -> None:
        try:
            self._publish()
        except (OSError, sqlite3.Error):
            logging.getLogger(__name__).exception("A snapshot could not be published")

    def _publish(self) -> None:
        self.before_writing()
        for path in (self.workspace.log, self.workspace.optuna, self.workspace.mlflow):
            stamp = (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
            if stamp and self.published.get(path) != stamp:
                if path == self.workspace.log:
                    copy_file(path, self.target / path.name)
                else:
                    self._publish_database(path)
                self.published[path] = stamp

    def _publish_database(self, path: Path) -> None:
        snapshot = path.with_suffix(".snapshot")
        snapshot.unlink(missing_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as live, closing(sqlite3.connect(snapshot)) as copy:
            live.backup(copy)
        if path == self.workspace.mlflow:
            # After the copy and before its upload, so that every run in a published store has its files.
            artifacts = self.target / self.workspace.artifacts.name
            self.artifacts = bring_up_to_date(self.workspace.artifacts, artifacts, self.artifacts)
            relocate_artifacts(snapshot, artifacts)
        self.before_writing()
        copy_file(snapshot, self.target / path.name)
        snapshot.unlink()
