"""A lock that holds across machines, on any storage, and that frees itself when its holder dies.

Neither S3 nor every shared file system has locks. So each contender writes a file of its own and then looks for
others: of two at once, at least one sees the other. The holder keeps rewriting its file, and one that stays the
same for `EXPIRY` seconds is a dead holder's. No two machines' clocks are compared.
"""

import os
import random
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainables import heartbeat
from trainables.storage.files import cache_folder, digest, write_text
from trainables.storage.location import Location, files_under, read_if_present

HEARTBEAT = 2.0
EXPIRY = 20.0


class LockTakenError(OSError):
    pass


class Lease:
    def __init__(self, folder: Location, holder: str) -> None:
        self.folder, self.holder = folder, holder
        self._renewing = threading.Lock()
        self._renewed, self._lost = 0.0, False

    def acquire(self, wait: bool) -> bool:
        """Without `wait`, it gives up once another proves to be alive."""
        unchanged_since: dict[tuple[str, bytes], float] = {}
        while True:
            heartbeat.beat()
            if not (others := self._others()):
                self._beat()
                if not self._others():
                    return True
                self.release()
            for name, beat in others.items():
                if not wait and any(seen == name and earlier != beat for seen, earlier in unchanged_since):
                    return False
                if time.monotonic() - unchanged_since.setdefault((name, beat), time.monotonic()) > EXPIRY:
                    (self.folder / name).unlink(missing_ok=True)
            time.sleep(HEARTBEAT * random.SystemRandom().uniform(0.1, 0.5))

    def require(self) -> None:
        """Call before a write. It raises if another has taken over, as may happen to a holder that was cut off."""
        with self._renewing:
            silence = time.time() - self._renewed
            self._lost = self._lost or read_if_present(self.folder / self.holder) is None
            if not self._lost and silence > HEARTBEAT / 2:
                self._beat()
                self._lost = silence > EXPIRY / 2 and bool(self._others())
            if self._lost:
                raise LockTakenError(f"another fairtrial has taken over {self.folder.parent}")

    def release(self) -> None:
        (self.folder / self.holder).unlink(missing_ok=True)

    def _beat(self) -> None:
        started = time.time()
        write_text(self.folder / self.holder, uuid.uuid4().hex)
        self._renewed = started

    def _others(self) -> dict[str, bytes]:
        names = (name for name in files_under(self.folder) if name != self.holder and not name.startswith("."))
        return {name: beat for name in names if (beat := read_if_present(self.folder / name))}


@contextmanager
def held(folder: Location, wait: bool) -> Iterator[Lease]:
    """Hold the lock that `folder` stands for. If it is taken, wait for it or raise `LockTakenError`."""
    # Processes of one machine take turns under one name. So after a crash here, the lease is free at once.
    local = _folder_for_locks()
    with FileLock(local / "machine.lock"):
        if not (local / "machine").exists():
            write_text(local / "machine", uuid.uuid4().hex)
    lease = Lease(folder, digest([socket.gethostname(), (local / "machine").read_text(), str(folder)]))
    try:
        with heartbeat.unwatched():
            turn = FileLock(local / f"{lease.holder}.lock").acquire(blocking=wait)
    except Timeout:
        raise LockTakenError(f"Another fairtrial is already running in {folder.parent}.") from None
    with turn:
        if not lease.acquire(wait):
            raise LockTakenError(f"Another fairtrial is already running in {folder.parent}.")
        with _renewed(lease):
            yield lease


def _folder_for_locks() -> Path:
    cache = cache_folder()
    read_only = cache.exists() and not os.access(cache, os.W_OK)
    folder = Path(tempfile.gettempdir(), f"fairtrial-locks-{os.getuid()}") if read_only else cache / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _renewed(lease: Lease) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(HEARTBEAT):
            # If the fault lasts, the holder's next call to `require` raises it.
            with suppress(OSError):
                lease.require()
        with suppress(OSError):
            lease.release()

    thread = threading.Thread(target=renew, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(HEARTBEAT)
