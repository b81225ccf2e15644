"""`fairtrial predict`: a model's answers for files and folders."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from rich.console import Console

from study.console import say
from study.outputs.tables.formats import guarded
from study.record.folder import replacing_file, require_free
from trainables.data.classification.unlabelled import read_unlabelled
from trainables.data.files.listing import as_text as path_as_text
from trainables.data.files.progress import progress_bar
from trainables.data.images import ImageRef
from trainables.data.prefetch import mapped_ahead
from trainables.data.tables.formats import as_text
from trainables.errors import InputError, first_few
from trainables.pictures import png_bytes
from trainables.tasks import Predictor
from trainables.tasks.generation.predictor import ImageSampler
from trainables.tasks.reid.predictor import Reidentifier
from trainables.training.hardware import Hardware, usable_cpus
from trainables.validation import existing_path

TABLE_SUFFIXES = (".csv", ".parquet")
ROWS_WRITTEN_AT_ONCE = 4096
PAIRS_AT_ONCE = 2**24

# With a row for each image. `item` comes first.
Columns = dict[str, Any]


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    to: Path
    # For re-identification: the images to look among.
    gallery: Sequence[Path] = ()
    # For a generator.
    count: int | None = None
    seed: int = 0


def predict(model: Predictor, asked: Request, console: Console) -> None:
    Hardware(model.device, "float32", usable_cpus(), relaxed=model.card.get("tf32", False)).activate()
    if asked.gallery and not isinstance(model, Reidentifier):
        raise InputError("--gallery: this is for a re-identification model.")
    if isinstance(model, ImageSampler):
        _sample(model, asked, console)
        return
    if asked.count or not asked.paths or not model.takes_images:
        raise InputError("Name the images, or the folders that hold them. --count is for a generator.")
    images, unreadable = _images(asked.paths), list[str]()
    if isinstance(model, Reidentifier):
        _require_table(asked.to)
        batches = iter([_nearest(model, images, _images(asked.gallery), unreadable)])
    else:
        batches = _answers(model, images, unreadable)
    first = next(batches)
    if pictures := [name for name, cells in first.items() if np.ndim(cells[0]) > 1]:
        written = _write_pictures(chain([first], batches), pictures[0], _picture_names(images), asked.to)
    else:
        written = _write_table(chain([first], batches), asked.to)
    say(console, f"Wrote {written:,} predictions to {asked.to}.")
    if unreadable:
        raise InputError(f"{len(unreadable):,} images have none: {first_few(text.rstrip('.') for text in unreadable)}.")


def _images(paths: Sequence[Path]) -> list[ImageRef]:
    """Each once, named by its path as given. An image in a lone Parquet file is named by its row."""
    found: dict[str, ImageRef] = {}
    for path in (path.expanduser() for path in paths):
        existing_path(path.absolute(), "PATH")
        if path.is_dir() or path.suffix == ".parquet":
            refs = read_unlabelled(path, "PATH", None).refs
        else:
            refs = [ImageRef.file(path)]
        for row, ref in enumerate(refs):
            ref.item = row if path.suffix == ".parquet" and not paths[1:] else path_as_text(ref.name)
            found.setdefault(os.path.abspath(ref.name), ref)  # noqa: PTH100
    return list(found.values())


def _answers(model: Predictor, images: list[ImageRef], unreadable: list[str]) -> Iterator[Columns]:
    before = len(unreadable)
    with progress_bar(len(images), "Predicting") as progress:
        for batch in model.decoded(images, unreadable):
            yield {"item": [image.ref.item for image in batch], **model.predicted(batch)}
            progress.update(len(batch))
    if len(unreadable) - before == len(images):
        raise InputError(f"No image can be read: {first_few(text.rstrip('.') for text in unreadable)}.")


def _nearest(model: Reidentifier, images: list[ImageRef], gallery: list[ImageRef], unreadable: list[str]) -> Columns:
    """For each, the most similar of the gallery, or without one of the other images."""
    items, embeddings = _embedded(model, images, unreadable)
    names, known = _embedded(model, gallery, unreadable) if gallery else (items, embeddings)
    if len(names) < 2 and not gallery:
        raise InputError("--gallery: name the images to look among, or give at least two.")
    best = []
    for rows in torch.arange(len(items)).split(max(1, PAIRS_AT_ONCE // len(names))):
        similarity = embeddings[rows] @ known.T
        if not gallery:
            similarity[torch.arange(len(rows)), rows] = -torch.inf
        best.append(similarity.max(1))
    highest, places = map(torch.cat, zip(*best, strict=True))
    nearest = [names[place] for place in places.tolist()]
    return {"item": items, "predicted": nearest, "similarity": highest.numpy(), "embedding": embeddings.tolist()}


def _embedded(model: Reidentifier, images: list[ImageRef], unreadable: list[str]) -> tuple[list[Any], torch.Tensor]:
    if tuple(model.card["clip"]) == (1, 1):
        batches = list(_answers(model, images, unreadable))
        embeddings = np.concatenate([batch["embedding"] for batch in batches])
        return [item for batch in batches for item in batch["item"]], torch.from_numpy(embeddings)
    # A model of videos takes each folder for the frames of one.
    videos = defaultdict(list)
    for ref in images:
        videos[Path(ref.name).parent].append(ref.name)
    found = []
    with progress_bar(len(images), "Predicting") as progress:
        for frames in videos.values():
            found.append(model.embed_tracklet(frames))
            progress.update(len(frames))
    return [path_as_text(str(folder)) for folder in videos], torch.stack(found)


def _sample(model: ImageSampler, asked: Request, console: Console) -> None:
    if asked.paths or not asked.count:
        raise InputError("--count: a generator takes no images. Say how many it should draw.")
    numbers, digits = count(), len(str(asked.count - 1))

    def batches() -> Iterator[Columns]:
        with progress_bar(asked.count or 0, "Drawing") as progress:
            for samples in model.batches(asked.count or 0, asked.seed):
                yield {"item": [next(numbers) for _ in samples], "image": samples}
                progress.update(len(samples))

    _write_pictures(batches(), "image", {each: Path(f"{each:0{digits}}.png") for each in range(asked.count)}, asked.to)
    say(console, f"Wrote {asked.count:,} samples to {asked.to}.")


def _picture_names(images: list[ImageRef]) -> dict[Any, Path]:
    """Each has its image's path from the folder that all of them lie in."""
    paths = [Path(os.path.abspath(ref.name)) for ref in images]  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(root) for path in paths]
    plain = [
        name.with_suffix(".png") if isinstance(ref.source, Path) else name
        for ref, name in zip(images, names, strict=True)
    ]
    if len(set(plain)) < len(plain) or any(name.suffix != ".png" for name in plain):
        plain = [name.with_name(f"{name.name}.png") for name in names]
    return {ref.item: name for ref, name in zip(images, plain, strict=True)}


def _write_pictures(batches: Iterable[Columns], column: str, names: dict[Any, Path], to: Path) -> int:
    if to.suffix in TABLE_SUFFIXES or (to.exists() and (to.is_file() or any(to.iterdir()))):
        raise InputError(f"--to: this model answers with images, so name a new or empty folder, not {to}.")

    def write(batch: Columns) -> int:
        for item, pixels in zip(batch["item"], batch[column], strict=True):
            (path := to / names[item]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png_bytes(pixels))
        return len(batch["item"])

    return sum(mapped_ahead(write, batches, usable_cpus()))


def _require_table(to: Path) -> None:
    if to.suffix not in TABLE_SUFFIXES:
        raise InputError(f"--to: name a file that ends in {' or '.join(TABLE_SUFFIXES)}, not {to}.")
    require_free(to)


def _write_table(batches: Iterable[Columns], to: Path) -> int:
    _require_table(to)
    with replacing_file(to) as partial:
        return (_write_csv if to.suffix == ".csv" else _write_parquet)(batches, partial)


def _write_csv(batches: Iterable[Columns], path: Path) -> int:
    def cells(column: Any) -> list[Any]:
        if isinstance(column, np.ndarray):
            return column.tolist()
        return [guarded(as_text(cell) if isinstance(cell, list) else cell) for cell in column]

    rows = 0
    # The byte-order mark tells Excel that the file is UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for batch in batches:
            writer.writerows([[*map(guarded, batch)]] * (not rows))
            writer.writerows(zip(*map(cells, batch.values()), strict=True))
            rows += len(batch["item"])
    return rows


def _write_parquet(batches: Iterable[Columns], path: Path) -> int:
    tables, rows = _joined(batches), 0
    first = next(tables)
    # Where the first images have no labels, their lists have no type yet.
    untyped = pa.list_(pa.null())
    schema = pa.schema(each.with_type(pa.list_(pa.string())) if each.type == untyped else each for each in first.schema)
    with pq.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))
            rows += len(table)
    return rows


def _joined(batches: Iterable[Columns]) -> Iterator[pa.Table]:
    gathered: dict[str, list[Any]] = defaultdict(list)
    for batch in batches:
        for name, cells in batch.items():
            gathered[name].extend(cells.tolist() if isinstance(cells, np.ndarray) else cells)
        if len(gathered["item"]) >= ROWS_WRITTEN_AT_ONCE:
            yield pa.table(gathered)
            gathered.clear()
    if gathered:
        yield pa.table(gathered)
