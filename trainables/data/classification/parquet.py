"""Parquet files with an image column, as Hugging Face publishes them."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.classification.source import ClassificationDataSettings, Sample, Source
from trainables.data.images import ImageRef, refuse_lfs_pointer
from trainables.data.items import Columns
from trainables.data.splitting import SPLITS, split_named
from trainables.errors import InputError, suggestion
from trainables.storage.files import atomic, cache_folder, file_digest
from trainables.validation import existing_path

IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "fine_label", "labels", "class")


def read_parquet(settings: ClassificationDataSettings) -> Source:
    samples: list[Sample] = []
    classes: list[str] | None = None
    root = existing_path(settings.path, "data.path")
    files = {split: {path: _memory_mapped(path) for path in paths} for split, paths in split_files(root).items()}
    header = dict.fromkeys(
        name for tables in files.values() for table in tables.values() for name in table.column_names
    )
    columns = Columns.of(settings, header, root)
    for split, tables in files.items():
        first_row = 0
        for path, table in tables.items():
            label = _column(table, settings.label_column, LABEL_COLUMNS, "label", path, optional=split == "test")
            classes = classes or _class_names(table, label)
            if _class_names(table, label) not in (None, classes):
                raise InputError(f"data.path: {path} lists other class names than the files before it.")
            images = _described(_images(table, settings.image_column, path), table, columns, first_row, path)
            labels = _names(table, label, classes, path)
            samples += map(Sample, _splits(table, path, split), images, labels, _source_groups(table, path))
            first_row += len(table)
    notes = []
    test = [sample for sample in samples if sample.split == "test"]
    if test and not any(sample.label for sample in test):
        samples = [sample for sample in samples if sample.split != "test"]
        notes.append(f"The {len(test)} test rows have no labels, so they are not used.")
    if classes and len(set(classes)) < len(classes):
        raise InputError("data.path: two classes in the Parquet files' metadata have the same name.")
    for sample in samples:
        if not sample.label or (classes and sample.label not in classes):
            raise InputError(f"{sample.image.name} has no label that names a class.")
    return Source.of(samples, notes, classes)


def _described(images: list[ImageRef], table: pa.Table, columns: Columns, first_row: int, path: Path) -> list[ImageRef]:
    """An image without a path is named by its row, counted through the shards of its split."""
    cells = {name: _names(table, name, _class_names(table, name), path) for name in columns.names}
    return [
        columns.describe(
            image,
            os.path.relpath(image.source, path.parent) if isinstance(image.source, Path) else first_row + row,
            {name: values[row] for name, values in cells.items()},
        )
        for row, image in enumerate(images)
    ]


def _source_groups(table: pa.Table, path: Path) -> list[str]:
    column = next((name for name in table.column_names if name.lower() == "group"), None)
    try:
        return _names(table, column, _class_names(table, column), path)
    except InputError:
        # It holds something else. If the study audits by it, reading it for that has raised the error.
        return [""] * len(table)


def _splits(table: pa.Table, path: Path, by_name: str) -> list[str]:
    """For each row. A `split` column says more than the file's name."""
    named = next((name for name in table.column_names if name.lower() == "split"), None)
    if named is None:
        return [by_name] * len(table)
    written = _names(table, named, _class_names(table, named), path)
    for row, name in enumerate(written):
        if not split_named(name):
            raise InputError(f"{path}, row {row}: unknown split '{name}'. {suggestion(name, SPLITS)}")
    return [str(split_named(name)) for name in written]


def _names(table: pa.Table, column: str | None, names: list[str] | None, path: Path) -> list[str]:
    """A column's values as text, or as the `names` that they number. "" stands for a missing one."""
    values = table[column].to_pylist() if column in table.column_names else [None] * len(table)
    # pandas turns whole numbers into floats once one is missing.
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    # Hugging Face marks a missing label with -1. Beside 1, and without names, it is a label itself.
    missing = (None, -1) if names or set(map(str, values)) == {"-1"} else (None,)
    texts = []
    for row, value in enumerate(values):
        if value in missing:
            texts.append("")
        elif isinstance(value, int) and names and 0 <= value < len(names):
            texts.append(names[value])
        elif isinstance(value, str) or (isinstance(value, int) and not names):
            texts.append(str(value))
        else:
            raise InputError(f"{path}, row {row}: '{column}' holds {value!r}, which is no class name or number.")
    return texts


def parquet_images(path: Path, image_column: str | None) -> list[ImageRef]:
    return _images(_memory_mapped(path), image_column, path)


def split_files(root: Path) -> dict[str, list[Path]]:
    """Files such as `train.parquet`, `data/train-00000-of-00002.parquet` or `train/0000.parquet`, by split."""
    if root.is_file():
        return {"train": [root]}
    found: dict[str | None, list[Path]] = defaultdict(list)
    for path in sorted(root.rglob("*.parquet")):
        relative = path.relative_to(root)
        if not any(part.startswith(".") for part in relative.parts):
            if len({split_named(word) for word in re.split(r"[^A-Za-z]+", path.stem)} - {None}) > 1:
                raise InputError(f"data.path: the name of {path} fits more than one split.")
            named = (split_named(word) for word in reversed(re.split(r"[^A-Za-z]+", str(relative))))
            found[next(filter(None, named), None)].append(path)
    if not found:
        raise InputError(f"data.path: {root} holds no .parquet file.")
    if None in found and len(found) > 1:
        raise InputError(f"data.path: the name of {found[None][0]} does not say which split it belongs to.")
    for paths in found.values():
        if len({path.parent for path in paths}) > 1:
            raise InputError(f"data.path: {paths[0]} and {paths[-1]} are in different folders. Name one of them.")
        kinds = {re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?$|\d+", "", path.stem): path for path in paths}
        if len(kinds) > 1:
            first, second, *_ = kinds.values()
            raise InputError(f"data.path: {first} and {second.name} are not shards of one split. Move one away.")
    return {split or "train": paths for split, paths in found.items()}


def _memory_mapped(path: Path) -> pa.Table:
    """Parquet cannot be read a row at a time, so it is copied once to a format that can."""
    copy = cache_folder() / "arrow" / f"{file_digest(path)}.arrow"
    if not copy.exists():
        try:
            parquet = pq.ParquetFile(path)
            with atomic(copy) as partial, pa.ipc.new_file(str(partial), parquet.schema_arrow) as writer:
                for batch in parquet.iter_batches(batch_size=1024):
                    writer.write_batch(batch)
        except pa.ArrowInvalid as error:
            refuse_lfs_pointer(path, str(path))
            raise InputError(f"data.path: {path} is not a readable Parquet file: {error}") from None
    return pa.ipc.open_file(pa.memory_map(str(copy))).read_all()


def _column(
    table: pa.Table, chosen: str | None, usual: tuple[str, ...], role: str, path: Path, optional: bool = False
) -> str | None:
    wanted = (chosen,) if chosen else usual
    found = next((name for name in wanted if name in table.column_names), None)
    if found is None and not optional:
        raise InputError(
            f"data.{role}_column: {path} has no column '{wanted[0]}'. {suggestion(wanted[0], table.column_names)}"
        )
    return found


def _class_names(table: pa.Table, label: str | None) -> list[str] | None:
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(label, {}).get("names")


def _images(table: pa.Table, image_column: str | None, path: Path) -> list[ImageRef]:
    refs = []
    for row, cell in enumerate(table[_column(table, image_column, IMAGE_COLUMNS, "image", path)]):
        name = f"{path}, row {row}"
        if isinstance(cell, pa.StructScalar) and cell.is_valid:
            cell = next((cell[part] for part in ("bytes", "path") if part in cell and cell[part].is_valid), cell)
        if isinstance(cell, pa.StringScalar) and cell.is_valid:
            refs.append(ImageRef.file(path.parent / cell.as_py()))
        elif isinstance(cell, pa.BinaryScalar) and cell.is_valid:
            refs.append(ImageRef(memoryview(cell.as_buffer()), name))
        else:
            raise InputError(f"{name} holds neither an image's bytes nor its path.")
    return refs
