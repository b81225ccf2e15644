"""Copying between locations, and this machine's copies of what lies in S3."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from trainables.errors import UnreachableError
from trainables.storage.files import atomic, cache_folder, digest, read_json, write_json
from trainables.storage.location import Location, ObjectPath, files_under

PARALLEL_REQUESTS = 16
STUDY_MARKER = ".fairtrial-study.json"


def copy_file(source: Location, target: Location) -> None:
    from pyarrow import fs

    def named(place: Location, role: str) -> dict[str, object]:
        store, path = (place.store, place.key) if isinstance(place, ObjectPath) else (fs.LocalFileSystem(), place)
        return {role: str(path), f"{role}_filesystem": store}

    if isinstance(target, ObjectPath):
        # An upload that fails halfway would still be completed when its stream closes.
        target.write_bytes(source.read_bytes())
    else:
        with atomic(target) as partial:
            fs.copy_files(**named(source, "source"), **named(partial.absolute(), "destination"), use_threads=False)


def copy_files(source: Location, target: Location, names: Iterable[str]) -> None:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        list(pool.map(lambda name: copy_file(source / name, target / name), names))


def bring_up_to_date(source: Location, target: Location, copied: dict[str, list[int]]) -> dict[str, list[int]]:
    """Give `target` the changes to `source` since the listing `copied`. Returns the listing for next time."""
    listed = files_under(source)
    # Studies may lie among their data, and an S3 key may hold `..`, which would lead out of the target.
    studies = tuple(name.removesuffix(STUDY_MARKER) for name in listed if name.endswith(f"/{STUDY_MARKER}"))
    now = {
        name: stamp for name, stamp in listed.items() if not name.startswith(studies) and ".." not in name.split("/")
    }
    for name in copied.keys() - now.keys():
        (target / name).unlink(missing_ok=True)
    copy_files(source, target, (name for name, stamp in now.items() if copied.get(name) != stamp))
    return now


def on_this_machine(place: Location, key: str, with_neighbours: bool = False) -> Path:
    """`place` itself, or an up-to-date copy that all of a machine's trials share. `key` is for messages."""
    if isinstance(place, Path):
        return place
    try:
        if place.is_dir():
            return _copy_of_folder(place)
        if not place.is_file():
            raise UnreachableError(f"{key}: {place} does not exist.")
        if with_neighbours:
            return _copy_of_folder(place.parent) / place.name
        stored = place.store.get_file_info(str(place.key))
        copy = cache_folder() / "s3" / digest([str(place), stored.size, stored.mtime_ns]) / place.name
        if not copy.exists():
            copy_file(place, copy)
        return copy
    except UnreachableError:
        raise
    except OSError as error:
        raise UnreachableError(f"{key}: cannot fetch {place}: {error}") from None


def _copy_of_folder(folder: ObjectPath) -> Path:
    home = cache_folder() / "s3" / digest(str(folder))
    copy, listing = home / "files" / folder.name, home / "listing.json"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        before = read_json(listing) if listing.exists() else {}
        now = bring_up_to_date(folder, copy, {name: before.get(name, []) for name in files_under(copy)})
        write_json(listing, now)
        # A class or a split that is gone must not stay behind as an empty folder.
        for inner in sorted(filter(Path.is_dir, copy.rglob("*")), reverse=True):
            if not any(inner.iterdir()):
                inner.rmdir()
    return copy
