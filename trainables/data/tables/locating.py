"""Finding the file that a table's cell names."""

import filecmp
import os
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from trainables.config import TableSettings
from trainables.data.files.listing import IMAGE_SUFFIXES, composed, files_below, is_image
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.data.splitting.names import split_in, split_named
from trainables.data.tables.discovery import holds_tables
from trainables.data.tables.table import Table
from trainables.errors import InputError, first_few
from trainables.pictures import spread
from trainables.validation import existing_folder

IMAGE_COLUMNS = (
    *("path", "file_name", "filename", "file", "filepath", "file_path", "image", "image_path", "img_path", "img"),
    *("image_name", "img_name", "img_filename", "image_id", "imageid", "img_id", "image index"),
)
ROWS_TO_TRY = 20


class Finder:
    """Cells that are no path from the table are looked up among all the images below it, or beside its folder."""

    def __init__(self, settings: TableSettings, folders_too: bool = False) -> None:
        self.image_folder, self.fits = settings.image_folder, os.path.exists if folders_too else os.path.isfile
        self._index, self._folders = cache(_index), cache(self._folders_of)

    def find(self, cell: str, table: Path, split: str) -> list[Path]:
        """All the files that fit."""
        written = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
        (usual, roots), log = self._folders(table), intake()
        if cell.startswith("~"):
            # What it names depends on who asks.
            log.watched = None
        for folder in usual:
            # As text, since a `Path` for each miss would be most of the time that a large table takes.
            path = (written if written.startswith("/") else f"{folder}/{written}").rstrip("/")
            log.watch(path.rpartition("/")[0] or "/")
            if self.fits(path):
                return [folder / written]
        parts = PurePosixPath(written).parts
        for root in roots if parts else ():
            candidates = self._index(root).get(parts[-1].casefold(), [])
            if fitting := [(path, below) for path, below in candidates if _fits(parts, below, root)]:
                return _likeliest(fitting, parts[-1], split)
        return []

    def _folders_of(self, table: Path) -> tuple[list[Path], list[Path]]:
        """Those that paths may start from, and those to search."""
        intake().watch(folder := table.parent)
        if self.image_folder:
            return ([existing_folder(folder / self.image_folder, "data.image_folder")],) * 2
        usual = [folder / name for name in (".", table.stem, f"{table.stem}_images", "images")]
        beside = [folder.parent] if holds_tables(folder) or split_named(folder.name) else []
        return [each for each in usual if each.is_dir()], [folder, *beside]


def image_column(table: Table, settings: TableSettings, finder: Finder) -> str:
    """By its name, or else as the one column whose cells name files."""
    if settings.image_column:
        return table.find(settings.image_column, "image_column")
    with_extension = [name for name, cells in table.columns.items() if Path(cells[0]).suffix.lower() in IMAGE_SUFFIXES]
    # An id may be a mere row number, beside a column with the file's name.
    usual = [
        name
        for name in IMAGE_COLUMNS
        if name in table.columns and not (with_extension and table.columns[name][0].isdecimal())
    ]
    found = usual[:1] or [column for column in with_extension or table.columns if names_images(table, column, finder)]
    if len(found) != 1:
        raise InputError(
            f"data.image_column: {table.path} has no column `path`. "
            f"Name the images' column, one of {first_few(map(table.spelled, found or table.columns))}."
        )
    if found[0] != "path":
        intake().note(f"The images are those of the column {table.spelled(found[0])}.")
    return found[0]


def names_images(table: Table, column: str, finder: Finder) -> bool:
    cells, rows = table.columns[column], spread(len(table), ROWS_TO_TRY)
    if 2 * len(set(cells)) <= len(table):
        return False
    found = (finder.find(cells[row], table.files[row], table.splits[row]) for row in rows if cells[row])
    return 2 * sum(any(map(is_image, paths)) for paths in found) >= len(rows)


def located_images(table: Table, column: str, finder: Finder) -> list[ImageRef]:
    """One that is not found gets a path that does not exist, so that it is counted with the unreadable ones."""
    refs = []
    first_rows: dict[str, int] = {}
    for row, (cell, file, split) in enumerate(zip(table.columns[column], table.files, table.splits, strict=True)):
        found = finder.find(cell, file, split) if cell else []
        # Where each split has its own table and folder, their cells may be the same.
        item = f"{file.parent.name}/{cell}" if split_named(file.parent.name) else cell
        if not found:
            name = f"{table.where(row)}: {cell or 'the image of an empty cell'}"
            refs.append(ImageRef(file.parent / (cell.replace("\0", "") or "(empty)"), name, item=item))
            continue
        refs.append(ImageRef(found[0], str(found[0]), item=item))
        # Some archives hold each image twice.
        for path in found if found[1:] else ():
            intake().watch(path)
        if other := next((path for path in found[1:] if not filecmp.cmp(found[0], path, shallow=False)), None):
            table.fault(
                row, f"{cell} fits both {found[0]} and {other}. Set data.image_folder, or write more of its path."
            )
        elif (first := first_rows.setdefault(os.path.normpath(found[0]), row)) != row:
            place = "" if table.files[first] == file else f" of {table.files[first]}"
            table.fault(row, f"{cell} is already listed on line {table.lines[first]}{place}.")
    return refs


def split_by_folders(table: Table, refs: list[ImageRef]) -> Table:
    """Where one table lists images that lie in folders of splits, such as `train` and `val`."""
    root, paths = table.files[0].parent, [ref.source for ref in refs if isinstance(ref.source, Path)]
    split_of = cache(lambda folder: next(filter(None, map(split_named, Path(os.path.relpath(folder, root)).parts)), ""))
    splits = np.array([split_of(os.path.dirname(path) or ".") for path in paths], object)  # noqa: PTH120
    if not {"train"} < set(splits) - {""}:
        return table
    for row in (row for row in np.flatnonzero(splits == "").tolist() if paths[row].exists()):
        table.fault(
            row, "its image is in no split's folder, as others are. To split afresh, set data.split_column to null."
        )
    intake().note("The folders that the images lie in give the splits.")
    return replace(table, splits=splits)


def _index(root: Path) -> dict[str, list[tuple[Path, tuple[str, ...]]]]:
    """Each file with the parts of its path from `root`, under its name and under its name without an extension."""
    index, depth = defaultdict(list), len(root.parts)
    for path in files_below(root):
        name, suffix = composed(path.name), path.suffix.lower()
        if suffix in IMAGE_SUFFIXES or not suffix:
            below = tuple(map(composed, path.parts[depth:]))
            for key in {name, name[: len(name) - len(suffix)]}:
                index[key.casefold()].append((path, below))
    return index


def _fits(written: tuple[str, ...], below: tuple[str, ...], root: Path) -> bool:
    """The cell's folders are the last ones of the file's, or it names more, as they were on its author's machine."""
    ours, theirs = ([part.casefold() for part in parts[:-1]] for parts in (below, written))
    shared = min(len(ours), len(theirs))
    if ours[len(ours) - shared :] != theirs[len(theirs) - shared :]:
        return False
    absolute = bool(PureWindowsPath(*written).anchor)
    return bool(shared) or not theirs or absolute or theirs[-1] == root.name.casefold()


def _likeliest(fitting: list[tuple[Path, tuple[str, ...]]], name: str, split: str) -> list[Path]:
    """Splits often number their images alike. Validation rows may be drawn from the folder for training."""

    def rank(below: tuple[str, ...]) -> tuple[bool, bool, bool]:
        named = {split_in(folder) for folder in below[:-1]}
        return split in named, split == "validation" and "train" in named, below[-1].startswith(name)

    best = max(rank(below) for _, below in fitting) if fitting[1:] else None
    return [path for path, below in fitting if best is None or rank(below) == best]
