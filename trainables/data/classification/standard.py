"""Well-known data sets, in the layouts that their authors distribute."""

import gzip
import struct
from pathlib import Path
from urllib.error import URLError

import numpy as np

from trainables.data.classification.array_pickle import read_array_pickle
from trainables.data.classification.source import ClassificationDataSettings, Labelled, Source
from trainables.data.classification.tables import read_parquet
from trainables.data.files.text import read_bytes
from trainables.errors import InputError
from trainables.storage.files import cache_folder
from trainables.validation import existing_path

FASHION_CLASSES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]


def read_digits(settings: ClassificationDataSettings) -> Source:
    from sklearn.datasets import load_digits

    if settings.path is not None:
        raise InputError("data.path: the digits come with scikit-learn and take no path.")
    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    return Source([str(digit) for digit in range(10)], {"train": Labelled.of_arrays(pixels, digits.target, "digits")})


def read_fashion_mnist(settings: ClassificationDataSettings) -> Source:
    if settings.path is None:
        folder = _download("FashionMNIST") / "FashionMNIST" / "raw"
    else:
        root = existing_path(settings.path, "data.path")
        found = (*root.glob("train-images-idx3-ubyte*"), *root.glob("*/train-images-idx3-ubyte*"))
        folder = found[0].parent if found else root
    splits = {}
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        pixels, labels = (_read_idx(folder, f"{prefix}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1"))
        if len(pixels) != len(labels):
            raise InputError(f"data.path: {folder} has {len(pixels)} {split} images but {len(labels)} labels.")
        splits[split] = Labelled.of_arrays(pixels, labels, split)
    return Source(FASHION_CLASSES, splits)


def _read_idx(folder: Path, name: str) -> np.ndarray:
    path = folder / name
    if not path.exists():
        path = existing_path(folder / f"{name}.gz", "data.path")
    try:
        content = gzip.decompress(read_bytes(path)) if path.suffix == ".gz" else read_bytes(path)
        dimensions = content[3]
        shape = struct.unpack_from(f">{dimensions}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, struct.error) as error:
        raise InputError(f"data.path: {path} is not a whole IDX file ({error}).") from None


def _download(name: str) -> Path:
    from torchvision import datasets

    root = cache_folder() / "downloads"
    try:
        getattr(datasets, name)(root, download=True)
    except (RuntimeError, URLError) as error:
        raise InputError(f"data.path: none is given, and downloading {name} failed. {error}") from None
    return root


def read_cifar10(settings: ClassificationDataSettings) -> Source:
    files = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
    return _read_cifar(settings, "CIFAR10", "cifar-10-batches-py", files, "batches.meta", "label")


def read_cifar100(settings: ClassificationDataSettings) -> Source:
    files = {"train": ["train"], "test": ["test"]}
    return _read_cifar(settings, "CIFAR100", "cifar-100-python", files, "meta", "fine_label")


def _read_cifar(
    settings: ClassificationDataSettings, name: str, subfolder: str, files: dict[str, list[str]], meta: str, label: str
) -> Source:
    """From the authors' pickles, or from the Parquet files that Hugging Face has."""
    root = _download(name) if settings.path is None else existing_path(settings.path, "data.path")
    folder = root / subfolder if (root / subfolder).is_dir() else root
    if not (folder / meta).exists() and any(folder.rglob("*.parquet")):
        return read_parquet(settings)
    if settings.label_column not in (None, label) or settings.group_column not in (None, "group") or settings.exclude:
        raise InputError(f"data: the pickles in {folder} have no columns to choose. For that, use the Parquet files.")
    splits = {}
    for split, names in files.items():
        parts = [read_array_pickle(existing_path(folder / file, "data.path")) for file in names]
        pixels = np.concatenate([part["data"] for part in parts]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        splits[split] = Labelled.of_arrays(pixels, (value for part in parts for value in part[f"{label}s"]), split)
    return Source(read_array_pickle(existing_path(folder / meta, "data.path"))[f"{label}_names"], splits)
