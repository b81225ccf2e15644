"""CelebA's attribute and partition lists, as distributed or as exported to CSV."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from trainables.data.classification.source import ClassificationDataSettings, Labelled, Source
from trainables.data.files.listing import image_files
from trainables.data.files.text import read_text
from trainables.data.images import ImageList, ImageRef
from trainables.data.splitting.names import SPLITS
from trainables.errors import InputError, suggestion
from trainables.validation import existing_folder, existing_path

MARKS = {"1": 1, "-1": 0, "0": 0}


def read_celeba(settings: ClassificationDataSettings) -> Source:
    """The class is the combination of `attributes`, counted as a binary number with the first one highest."""
    root = existing_folder(settings.path, "data.path")
    root = root / "celeba" if (root / "celeba").is_dir() else root
    notes: list[str] = []
    group, count = settings.group_attribute, len(settings.attributes)
    marks = read_attributes(
        _list_file(root, "list_attr_celeba"), settings.attributes + ((group,) if group else ()), notes
    )
    folder = existing_folder(root / "img_align_celeba", "data.path")
    # By stem, because the set also comes as PNG under the same lists.
    images = {path.stem: path for path in image_files(folder)}
    partition = _partition(root, list(marks))
    splits = {}
    for split in SPLITS:
        if names := [name for name in marks if partition[name] == split]:
            table = np.array([marks[name] for name in names])
            labels = table[:, :count] @ 2 ** np.arange(count)[::-1]
            refs = [ImageRef.file(images.get(name) or folder / f"{name}.jpg") for name in names]
            if group:
                values = [{group: f"not {group}"}, {group: group}]
                refs = [replace(ref, groups=values[mark]) for ref, mark in zip(refs, table[:, -1], strict=True)]
            splits[split] = Labelled(ImageList(refs), labels)
    classes = [", ".join(each) for each in product(*((f"not {name}", name) for name in settings.attributes))]
    return Source(classes, splits, notes, groups_by_class=True)


def read_attributes(path: Path, wanted: tuple[str, ...], notes: list[str]) -> dict[str, list[int]]:
    """By image stem, 0 or 1 for each wanted attribute."""
    lines = _split_lines(path)
    stated = int(lines.pop(0)[1][0]) if lines and len(lines[0][1]) == 1 and lines[0][1][0].isdecimal() else None
    if len(lines) < 2:
        raise InputError(f"{path} lists no images.")
    (_, header), *rows = lines
    # In the authors' file, the header has no cell for the column of file names.
    header = ["file", *header] if len(header) == len(rows[0][1]) - 1 else header
    columns = {name.lower(): column for column, name in enumerate(header)}
    file_column = next((column for column, cell in enumerate(rows[0][1]) if Path(cell).suffix[1:].isalpha()), None)
    if file_column is None:
        raise InputError(f"{path} is not CelebA's attribute list: its rows name no image file.")
    for name in wanted:
        if name.lower() not in columns:
            raise InputError(f"data.attributes: {path} has no '{name}'. {suggestion(name, header[file_column + 1 :])}")
    if stated not in (None, len(rows)):
        notes.append(f"{path} announces {stated} images but lists {len(rows)}. Only those are used.")
    marks: dict[str, list[int]] = {}
    for number, cells in rows:
        chosen = [cells[columns[name.lower()]] for name in wanted] if len(cells) == len(header) else []
        if not chosen or not set(chosen) <= MARKS.keys():
            raise InputError(f"{path}, line {number}: expected {len(header)} cells, with 1 or -1 for each attribute.")
        if (stem := Path(cells[file_column]).stem) in marks:
            raise InputError(f"{path}, line {number}: {cells[file_column]} is listed twice.")
        marks[stem] = [MARKS[mark] for mark in chosen]
    return marks


def _partition(root: Path, names: list[str]) -> dict[str, str]:
    if not any(root.glob("list_eval_partition.*")):
        return dict.fromkeys(names, "train")
    path = _list_file(root, "list_eval_partition")
    listed = {
        Path(cells[0]).stem: SPLITS[int(cells[-1])] for _, cells in _split_lines(path) if cells[-1] in ("0", "1", "2")
    }
    if absent := [name for name in names if name not in listed]:
        raise InputError(f"{path} gives {len(absent)} images no partition of 0, 1 or 2, such as {absent[0]}.")
    return listed


def _list_file(root: Path, stem: str) -> Path:
    found = (root / f"{stem}{suffix}" for suffix in (".txt", ".csv") if (root / f"{stem}{suffix}").exists())
    return next(found, None) or existing_path(root / f"{stem}.txt", "data.path")


def _split_lines(path: Path) -> list[tuple[int, list[str]]]:
    lines = enumerate(read_text(path).splitlines(), start=1)
    return [(number, cells) for number, line in lines if (cells := re.findall(r'[^\s,;"]+', line))]
