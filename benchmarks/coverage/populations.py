"""Large test sets for each task, in which every unit has several near-identical images."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from trainables.data.classification.source import Labelled
from trainables.pictures import png_bytes
from trainables.tasks import load_data, parse_config

VIEWS = 4
TILE = 16

Data = dict[str, Any]


def garments(folder: Path, fashion: Path) -> Data:
    """Long-tailed Fashion-MNIST, with all 10,000 test images."""
    splits = _splits(
        format="fashion_mnist", path=fashion, long_tail={"ratio": 100, "head": 2000}, validation_per_class=20
    )
    for name, split in splits.items():
        _write_parquet(folder, name, _pixels(split), {"label": split.labels.tolist()})
    return {"format": "parquet", "path": str(folder), "unit": "unit"}


def faces(folder: Path, fairface: Path) -> Data:
    """FairFace's gender by race, with 6,000 training images and its 10,954 validation images as test."""
    splits = _splits(format="parquet", path=fairface, label_column="gender", group_column="race")
    for name, size in {"train": 6000, "validation": 200, "test": len(splits["test"].labels)}.items():
        split = splits[name].take(np.random.default_rng(0).permutation(len(splits[name].labels))[:size])
        _write_parquet(folder, name, _pixels(split), {"label": split.labels.tolist(), "race": split.attributes})
    return {"format": "parquet", "path": str(folder), "unit": "unit", "group_column": "race"}


def lesions(folder: Path, ham: Path) -> Data:
    """Malignant or not in HAM10000, by sex and age band: one image of each lesion, at 32 pixels."""
    table = pandas.read_csv(ham / "HAM10000_metadata.csv").drop_duplicates("lesion_id")
    table = table[table.sex.isin(["female", "male"]) & table.age.notna()].sample(frac=1, random_state=0)
    for name, part in {"train": table[:2000], "validation": table[2000:2200], "test": table[2200:]}.items():
        images = (np.asarray(Image.open(ham / "images" / f"{each}.jpg").resize((32, 32))) for each in part.image_id)
        columns = {
            "label": part.dx.isin(["mel", "bcc", "akiec"]).astype(int).tolist(),
            "sex": part.sex.tolist(),
            "age": np.digitize(part.age, [40, 60]).tolist(),
        }
        _write_parquet(folder, name, images, columns)
    return {"format": "parquet", "path": str(folder), "unit": "unit", "group_column": ["sex", "age"]}


def collages(folder: Path, fashion: Path) -> tuple[Data, Data]:
    """Four garments to an image, some classes rarer than others: as labels in a table, and as masks."""
    splits, random = _splits(format="fashion_mnist", path=fashion), np.random.default_rng(0)
    rows = [["path", "labels", "split", "unit"]]
    for name, count in {"train": 1500, "validation": 20, "test": 2500}.items():
        source, shares = splits[name], 0.75 ** splits[name].labels
        for unit in range(count):
            chosen = source.take(random.choice(len(shares), 4, p=shares / shares.sum()))
            tiles = [np.asarray(Image.fromarray(each).resize((TILE, TILE))) for each in _pixels(chosen)]
            masks = [np.where(tile > 30, label + 1, 0) for tile, label in zip(tiles, chosen.labels, strict=True)]
            image, mask = (np.block([each[:2], each[2:]]).astype(np.uint8) for each in (tiles, masks))
            for view, pixels in enumerate(_views(image, name, random)):
                file = f"{name}/{unit}_{view}.png"
                _save(folder / "images" / file, pixels)
                _save(folder / "masks" / file, mask)
                rows.append([f"images/{file}", ";".join(map(str, chosen.labels)), name, str(unit)])
    _write_table(folder / "labels.csv", rows)
    labels = {"format": "table", "path": str(folder / "labels.csv"), "unit": "unit"}
    return labels, {"format": "folder", "path": str(folder), "unit": {"pattern": r"(\d+)_\d"}}


def wardrobe(folder: Path, fashion: Path) -> Data:
    """Each garment is an identity, which two cameras see shifted and with noise."""
    splits, random = _splits(format="fashion_mnist", path=fashion), np.random.default_rng(0)
    rows = [["path", "identity", "camera", "split"]]

    def sighting(pixels: np.ndarray) -> np.ndarray:
        shifted = np.roll(pixels, random.integers(-2, 3, 2), (0, 1))
        return (shifted + random.normal(0, 25, pixels.shape)).clip(0, 255).astype(np.uint8)

    for identity, pixels in enumerate(_pixels(splits["train"].take(np.arange(2900)))):
        if identity < 400:
            seen = [("train", view % 2, sighting(pixels)) for view in range(8)]
        else:
            queries = [("query", 0, view) for view in _views(sighting(pixels), "test", random)]
            seen = [*queries, ("gallery", 1, sighting(pixels))]
        for number, (split, camera, image) in enumerate(seen):
            _save(folder / f"{identity}_{number}.png", image)
            rows.append([f"{identity}_{number}.png", str(identity), str(camera), split])
    _write_table(folder / "people.csv", rows)
    return {"format": "table", "path": str(folder / "people.csv")}


def _splits(**data: Any) -> dict[str, Labelled]:
    return load_data(parse_config({"task": "classification", "data": data})).splits


def _pixels(split: Labelled) -> Iterator[np.ndarray]:
    for ref in split.images.refs:
        with ref.open() as image:
            yield np.asarray(image.convert("L"))


def _views(pixels: np.ndarray, split: str, random: np.random.Generator) -> list[np.ndarray]:
    """The image, and in test its near copies: a little brighter or darker, with a little noise."""
    copies = (pixels * random.uniform(0.95, 1.05) + random.normal(0, 2, pixels.shape) for _ in range(VIEWS - 1))
    return [pixels, *(each.clip(0, 255).astype(np.uint8) for each in copies)] if split == "test" else [pixels]


def _write_parquet(folder: Path, split: str, images: Iterator[np.ndarray], columns: dict[str, Any]) -> None:
    random = np.random.default_rng(0)
    rows = [
        {"image": png_bytes(view), "unit": f"{split} {unit}", **{name: cells[unit] for name, cells in columns.items()}}
        for unit, pixels in enumerate(images)
        for view in _views(pixels, split, random)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet")


def _write_table(path: Path, rows: list[list[str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _save(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
