"""Listing folders, in the same order on every system."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainables.data.files.versions import is_output
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.errors import InputError, UnreachableError

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pnm", ".pbm", ".heic", ".heif"),
}
# These cannot be read. They count as images, so they raise an error instead of being passed over.
IMAGE_SUFFIXES |= {".jxl", ".dcm"}
# What macOS, Windows and Synology's servers leave behind without a dot in front.
LITTER = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}


def composed(name: str) -> str:
    """macOS stores accents as separate characters, which would make two classes of one name."""
    return unicodedata.normalize("NFC", as_text(name))


def as_text(name: str) -> str:
    """A file's name need not be UTF-8. Its other bytes are spelt out, so that it can be stored."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def words_of(name: str) -> list[str]:
    """`trainLabels_v2` has the words train, labels, v and 2."""
    return [word.lower() for word in re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))]


def visible(folder: Path, only_folders: bool = False) -> list[Path]:
    """A folder's entries in a fixed order, without what systems, notebooks and fairtrial's own outputs add."""
    entries = _entries(folder)
    for entry in entries:
        if entry.is_symlink() and not (path := Path(entry)).exists() and path.suffix.lower() not in IMAGE_SUFFIXES:
            raise UnreachableError(f"{path} is a link to {path.readlink()}, which does not exist. Mend or remove it.")
    return [folder / entry.name for entry in entries if not only_folders or entry.is_dir()]


def files_below(folder: Path) -> Iterator[Path]:
    """With the links that lead nowhere, and the folders that may not be opened."""
    for entry in _entries(folder):
        if _opens(entry):
            yield from files_below(folder / entry.name)
        else:
            yield folder / entry.name


def entries_below(folder: Path, descend: bool = True) -> Iterator[os.DirEntry[str]]:
    """The same files, for a caller that needs no `Path` of each."""
    for entry in _entries(folder):
        if not _opens(entry):
            yield entry
        elif descend:
            yield from entries_below(folder / entry.name)


def watch_below(path: Path) -> None:
    """All the folders in which a reader that is given this path may look by itself."""
    if not path.is_dir():
        intake().watch(path.parent)
    else:
        for _ in entries_below(path):
            pass


def image_files(folder: Path) -> list[Path]:
    """The images in `folder` and below it. What may be a folder of them, but cannot be opened, counts as one."""
    return [path for path in files_below(folder) if is_image(path) or not (path.suffix or path.is_file())]


def is_image(path: Path) -> bool:
    """By its extension, or by its content if it has none, as a downloaded file may not."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if re.fullmatch(r"\.[A-Za-z]\w{0,7}", path.suffix):
        return False
    intake().watch(path)
    try:
        with ImageRef.file(path).open():
            return True
    except InputError:
        return False


def by_stem(paths: Iterable[Path], root: Path) -> dict[str, Path]:
    """By their path from `root`, without the extension."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(composed(path.relative_to(root).with_suffix("").as_posix()), path)) != path:
            raise InputError(f"data.path: {other} and {path.name} differ only in their extension. Remove one.")
    return found


def _opens(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir() and os.access(entry, os.R_OK | os.X_OK)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    def belongs(entry: os.DirEntry[str]) -> bool:
        # Excel keeps `~$NAME.xlsx` beside an open workbook.
        if entry.name.startswith((".", "~$")) or entry.name.lower() in LITTER:
            return False
        if not entry.is_dir():
            return True
        loops = entry.is_symlink() and Path(entry).resolve() in {each.resolve() for each in (folder, *folder.parents)}
        return not loops and not is_output(entry.path)

    intake().watch(folder)
    with os.scandir(folder) as entries:
        return sorted(filter(belongs, entries), key=lambda entry: composed(entry.name))
