"""Mask files: their raw values, and the classes that those stand for."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageOps

from trainables.conventions import VOID
from trainables.data.images import ImageList, ImageRef
from trainables.data.store import write_array
from trainables.errors import InputError
from trainables.storage.files import cache_folder


def raw_values(ref: ImageRef) -> np.ndarray:
    """The values as stored. In a palette image they are the indices, not the colours."""
    with ref.open() as image:
        ImageOps.exif_transpose(image, in_place=True)
        values = np.asarray(image.convert("RGB") if image.mode in ("RGBA", "LA") else image)
    if values.ndim == 3:
        if (values != values[..., :1]).any():
            raise InputError(f"{ref.name} is a colour image. A mask holds class numbers, as grey values or a palette.")
        values = values[..., 0]
    if not 0 <= values.min() <= values.max() <= 255:
        raise InputError(f"{ref.name} holds values outside 0 to 255.")
    return values.astype(np.uint8)


def value_counts(masks: ImageList) -> np.ndarray:
    """For each mask, the pixels that hold each value. Cached, since it means decoding every mask."""
    path = cache_folder() / "mask-counts" / f"{masks.digest}.npy"
    if not path.exists():
        counts = [np.bincount(raw_values(ref).ravel(), minlength=256) for ref in masks.refs]
        write_array(path, np.array(counts, dtype=np.int32))
    return np.load(path)


def are_shades(values: list[int]) -> bool:
    """Whether mask values are spread out to be seen, as 0, 128 and 255 are, and do not count classes."""
    return len(values) > 1 and values[-1] == 255 and bool(np.diff(values).min() >= 16)


@dataclass(frozen=True)
class MaskDecoder:
    """Class `n` is stored as `class_values[n]`. Any other value becomes void."""

    class_values: tuple[int, ...]

    def __call__(self, ref: ImageRef) -> np.ndarray:
        lookup = np.full(256, VOID, np.uint8)
        lookup[list(self.class_values)] = range(len(self.class_values))
        return lookup[raw_values(ref)][..., None]

    def bytes_for(self, sizes: np.ndarray) -> float:
        return float(sizes.prod(1).sum())
