"""The images that a model has met, as hashes of their pixels. They are saved beside it."""

import io
from collections.abc import Mapping

import numpy as np

from trainables.data.dataset import TaskData
from trainables.data.images import ImageList

# By split.
Seen = Mapping[str, np.ndarray]


def encode_seen(images: Mapping[str, ImageList]) -> bytes:
    hashes = {split: np.unique(_hashes(members)) for split, members in images.items() if split != "test"}
    np.savez(content := io.BytesIO(), allow_pickle=False, **hashes)
    return content.getvalue()


def decode_seen(content: bytes) -> Seen:
    return dict(np.load(io.BytesIO(content)))


def among(images: ImageList, seen: Seen, *splits: str) -> np.ndarray:
    """Which of the `images` were in those splits."""
    return np.isin(_hashes(images), np.concatenate([seen[split] for split in splits if split in seen]))


def scored_digest(data: TaskData) -> str | None:
    images = data.images_by_split()
    return images["test"].digest if images else None


def _hashes(images: ImageList) -> np.ndarray:
    return np.frombuffer(b"".join(look[:8] for look in images.looks), "<u8")
