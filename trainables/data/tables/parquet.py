"""Parquet files with an image column, as Hugging Face publishes them."""

import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.config import LabelSettings
from trainables.data.files.cache import cached, mapped
from trainables.data.images.ref import ImageRef, refuse_lfs_pointer
from trainables.data.intake import intake
from trainables.data.splitting.names import split_named
from trainables.data.tables.formats import as_text
from trainables.data.tables.labels import LABEL_COLUMNS
from trainables.data.tables.table import Table, objects
from trainables.errors import InputError, suggestion
from trainables.validation import existing_path

IMAGE_COLUMNS = ("image", "img")


def read_parquet_table(settings: LabelSettings) -> tuple[Table, dict[str, list[str]]]:
    """With the names that the files' metadata lists for some columns, in their order."""
    root, tables = existing_path(settings.path, "data.path"), []
    names: dict[str, list[str]] = {}
    lists = {*LABEL_COLUMNS, (settings.label_column or "").lower()}
    for split, paths in split_files(root).items():
        first_row = 0
        for path in paths:
            stored = _memory_mapped(path)
            for column, listed in _class_names(stored).items():
                if names.setdefault(column, listed) != listed:
                    raise InputError(f"data.path: {path} lists other class names than the files before it.")
            image = _image_column(stored, settings.image_column, path)
            columns = {
                field.name: _texts(stored[field.name], names.get(field.name), f"{path}, column '{field.name}'")
                for field in stored.schema
                if field.name != image and _is_text(field.type, field.name.lower() in lists)
            }
            images = _images(stored, image, path)
            # An image without a path is named by its row, counted through the shards of its split.
            for row, ref in enumerate(images, first_row):
                ref.item = os.path.relpath(ref.source, path.parent) if isinstance(ref.source, Path) else row
            tables.append(replace(Table.of(path, columns, range(len(stored)), split), images=objects(images)))
            first_row += len(stored)
    return Table.joined(root, tables), {column.lower(): listed for column, listed in names.items()}


def parquet_images(path: Path, image_column: str | None) -> list[ImageRef]:
    stored = _memory_mapped(path)
    return _images(stored, _image_column(stored, image_column, path), path)


def _is_text(kind: pa.DataType, may_be_list: bool) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return may_be_list and _is_text(kind.value_type, False)
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _texts(column: pa.ChunkedArray, names: list[str] | None, where: str) -> np.ndarray:
    """As text, or as the `names` that the values number. Hugging Face marks a missing one with -1."""

    def named(value: object) -> object:
        if isinstance(value, list):
            return list(map(named, value))
        if not names or not isinstance(value, int | float) or value == -1 or value != value:
            return value
        if value not in range(len(names)):
            raise InputError(f"{where}: {value!r} is none of the {len(names)} classes that the metadata lists.")
        return names[int(value)]

    text = cache(lambda value: as_text(named(value)))
    return objects([as_text(named(value)) if isinstance(value, list) else text(value) for value in column.to_pylist()])


def split_files(root: Path) -> dict[str, list[Path]]:
    """Files such as `train.parquet`, `data/train-00000-of-00002.parquet` or `train/0000.parquet`, by split or ""."""
    if root.is_file():
        return {"": [root]}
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
        if (shards := re.search(r"-\d+-of-(\d+)", paths[0].stem)) and len(paths) < int(shards[1]):
            intake().note(f"Only {len(paths)} of the {int(shards[1])} shards are beside {paths[0].name}.", caveat=True)
        kinds = {re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?$|\d+", "", path.stem): path for path in paths}
        if len(kinds) > 1:
            first, second, *_ = kinds.values()
            raise InputError(f"data.path: {first} and {second.name} are not shards of one split. Move one away.")
    return {split or "": paths for split, paths in found.items()}


def _memory_mapped(path: Path) -> pa.Table:
    """Parquet cannot be read a row at a time, so it is copied once to a format that can."""

    def copy_to(copy: Path) -> None:
        try:
            parquet = pq.ParquetFile(path)
            with pa.ipc.new_file(str(copy), parquet.schema_arrow) as writer:
                for batch in parquet.iter_batches(batch_size=1024):
                    writer.write_batch(batch)
        except pa.ArrowInvalid as error:
            refuse_lfs_pointer(path, str(path))
            raise InputError(f"data.path: {path} is not a readable Parquet file: {error}") from None
        log.require_unchanged()

    log = intake()
    cached(name := f"arrow/{log.hash(path).hex()[:16]}.arrow", copy_to)
    return pa.ipc.open_file(pa.py_buffer(mapped(name))).read_all()


def _image_column(table: pa.Table, chosen: str | None, path: Path) -> str:
    wanted, names = (chosen,) if chosen else IMAGE_COLUMNS, {name.lower(): name for name in table.column_names}
    if found := next((names[name.lower()] for name in wanted if name.lower() in names), None):
        return found
    raise InputError(f"data.image_column: {path} has no column '{wanted[0]}'. {suggestion(wanted[0], names.values())}")


def _class_names(table: pa.Table) -> dict[str, list[str]]:
    """By column. A list of classes has them one level down."""
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = {
        name: each for name, each in metadata.get("info", {}).get("features", {}).items() if isinstance(each, dict)
    }
    listed = {name: each.get("names") or each.get("feature", {}).get("names") for name, each in features.items()}
    return {name: list(map(as_text, names)) for name, names in listed.items() if isinstance(names, list)}


def _images(table: pa.Table, column: str, path: Path) -> list[ImageRef]:
    refs = []
    cells = table[column]
    parts = {"bytes": cells}
    if pa.types.is_struct(cells.type):
        parts = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
    contents, paths = (_values(parts[part]) if part in parts else [None] * len(cells) for part in ("bytes", "path"))
    for row, (content, stored_path) in enumerate(zip(contents, paths, strict=True)):
        name, cell = f"{path}, row {row}", stored_path if content is None else content
        if isinstance(cell, str):
            refs.append(ImageRef.file(path.parent / cell))
        elif isinstance(cell, memoryview):
            refs.append(ImageRef(cell, name, stored_path=stored_path))
        else:
            raise InputError(f"{name} holds neither an image's bytes nor its path.")
    return refs


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Bytes stay in the memory-mapped file. Arrow's own scalars would each be a copy."""
    if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
        return [memoryview(value) if isinstance(value, bytes) else value for value in column.to_pylist()]
    values: list[memoryview | None] = []
    for chunk in filter(len, column.chunks):
        _, offsets, content = chunk.buffers()
        edges = np.frombuffer(offsets, np.int32 if pa.types.is_binary(chunk.type) else np.int64)[chunk.offset :]
        spans, whole = pairwise(edges[: len(chunk) + 1].tolist()), memoryview(content or b"")
        values += [
            whole[start:end] if valid else None
            for (start, end), valid in zip(spans, chunk.is_valid().to_pylist(), strict=True)
        ]
    return values
