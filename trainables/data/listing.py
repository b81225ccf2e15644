"""Listing folders, in the same order on every system."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from trainables.errors import InputError

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pnm", ".pbm"),
}
# Pillow reads these only with further packages. They count as images, so they raise an error instead of being skipped.
IMAGE_SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm"}
# What macOS, Windows and Synology's servers leave behind without a dot in front.
LITTER = {"__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}


def composed(name: str) -> str:
    """macOS stores accents as separate characters, which would make two classes of one name."""
    return unicodedata.normalize("NFC", name)


def visible(folder: Path) -> list[Path]:
    """A folder's entries in a fixed order, without what operating systems and notebooks leave behind."""
    entries = (entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name.lower() not in LITTER)
    return sorted(entries, key=lambda entry: composed(entry.name))


def image_files(folder: Path) -> list[Path]:
    """The images in `folder` and below it."""
    found = []
    for entry in visible(folder):
        if entry.is_dir():
            found += image_files(entry)
        elif entry.suffix.lower() in IMAGE_SUFFIXES:
            found.append(entry)
    return found


def by_stem(paths: Iterable[Path], root: Path) -> dict[str, Path]:
    """By their path from `root`, without the extension."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(composed(path.relative_to(root).with_suffix("").as_posix()), path)) != path:
            raise InputError(f"data.path: {other} and {path.name} differ only in their extension. Remove one.")
    return found
