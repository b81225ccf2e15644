"""Parquet files with an image column, as Hugging Face publishes them."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.classification.source import ClassificationDataSettings, Labelled, Source
from trainables.data.images import ImageList, ImageRef
from trainables.data.splitting import split_named
from trainables.errors import InputError, suggestion
from trainables.files import atomic, cache_folder, file_digest
from trainables.validation import existing_path

IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "fine_label", "labels", "class")


def read_parquet(settings: ClassificationDataSettings) -> Source:
    samples: dict[str, list[tuple[ImageRef, Any]]] = defaultdict(list)
    notes = []
    names: list[str] | None = None
    for split, paths in split_files(existing_path(settings.path, "data.path")).items():
        for path in paths:
            table = _memory_mapped(path)
            label = _column(table, settings.label_column, LABEL_COLUMNS, "label", path, optional=split == "test")
            labels = table[label].to_pylist() if label else [None] * len(table)
            own_names = _class_names(table, label)
            if names and own_names and own_names != names:
                raise InputError(f"data.path: {path} lists other class names than the files before it.")
            names = names or own_names
            samples[split] += zip(_images(table, settings.image_column, path), labels, strict=True)
    # Hugging Face marks a missing label with -1.
    if "test" in samples and all(label in (None, -1) for _, label in samples["test"]):
        notes.append(f"The {len(samples.pop('test'))} test rows have no labels, so they are not used.")
    for members in samples.values():
        for ref, value in members:
            if not isinstance(value, int | str) or value in (-1, "") or (names and value not in range(len(names))):
                raise InputError(f"{ref.name} has the label {value!r}, which names no class.")
    if not names:
        named = ((split, ref, str(value)) for split, members in samples.items() for ref, value in members)
        return Source.of_named_labels(named, notes)
    splits = {
        split: Labelled(ImageList(ref for ref, _ in members), np.array([value for _, value in members]))
        for split, members in samples.items()
        if members
    }
    return Source(names, splits, notes)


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
            named = (split_named(word) for word in reversed(re.split(r"[^A-Za-z]+", str(relative))))
            found[next(filter(None, named), None)].append(path)
    if not found:
        raise InputError(f"data.path: {root} holds no .parquet file.")
    if None in found and len(found) > 1:
        raise InputError(f"data.path: the name of {found[None][0]} does not say which split it belongs to.")
    for paths in found.values():
        if len({path.parent for path in paths}) > 1:
            raise InputError(f"data.path: {paths[0]} and {paths[-1]} are in different folders. Name one of them.")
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
