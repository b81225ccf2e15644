"""Mask files: what they hold, and turning that into class numbers."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from trainables.conventions import VOID
from trainables.data.files.cache import cached_array
from trainables.data.files.threads import in_threads
from trainables.data.images import ImageList, ImageRef
from trainables.data.segmentation.source import Value, colour_value

GREY = 0x010101
MOST_COLOURS = 4096
# The index of a colour that no palette numbers, and that of a file which cannot be a mask.
NO_INDEX, NO_MASK = -1, -2
# One for each value that a mask holds. `palette` is a hash, and 0 for a mask without one.
ENTRY = np.dtype([(name, "i8") for name in ("mask", "index", "colour", "pixels", "palette")])


def contents(masks: ImageList) -> np.ndarray:
    """Cached, since it means decoding every mask."""

    def count() -> np.ndarray:
        found = in_threads(_entries, masks.refs, "Counting")
        return np.array([(mask, *entry) for mask, entries in enumerate(found) for entry in entries], ENTRY)

    return cached_array(f"mask-contents/{masks.digest}", count)


def code_of(value: Value, by_colour: bool) -> int:
    if isinstance(value, str):
        return int.from_bytes(bytes(map(int, value.split(","))))
    return value * GREY if by_colour else value


def as_colour(code: int) -> str:
    return colour_value(*code.to_bytes(3))


def raw_values(ref: ImageRef, by_colour: bool = False) -> np.ndarray:
    """The values as stored, which in a palette image are the indices. Or else the colours, each as one number."""
    with ref.open() as image:
        ImageOps.exif_transpose(image, in_place=True)
        image = _plain(image)
        if by_colour:
            return np.asarray(image.convert("RGB")).astype(np.int32) @ np.array([65536, 256, 1], np.int32)
        values = np.asarray(image)
    return (values[..., 0] if values.ndim == 3 else values).astype(np.uint16)


@dataclass(frozen=True)
class MaskDecoder:
    """Class `n` is stored as `class_values[n]`. Any other value becomes void."""

    class_values: tuple[Value, ...]
    by_colour: bool = False
    # A grey value from here on counts as 255, and a lower one as 0.
    threshold: int | None = None

    def __call__(self, ref: ImageRef) -> np.ndarray:
        values = self.thresholded(raw_values(ref, self.by_colour))
        codes = np.array([code_of(value, self.by_colour) for value in self.class_values])
        if self.by_colour:
            order = codes.argsort()
            nearest = order[codes.searchsorted(values, sorter=order).clip(max=len(codes) - 1)]
            return np.where(codes[nearest] == values, nearest, VOID).astype(np.uint8)[..., None]
        lookup = np.full(2**16, VOID, np.uint8)
        lookup[codes] = range(len(codes))
        return lookup[values][..., None]

    def thresholded(self, codes: np.ndarray) -> np.ndarray:
        white = code_of(255, self.by_colour)
        return np.where(codes >= code_of(self.threshold, self.by_colour), white, 0) if self.threshold else codes

    def bytes_for(self, sizes: np.ndarray) -> float:
        return float(sizes.prod(1).sum())


def _plain(image: Image.Image) -> Image.Image:
    """A JPEG's colours are what compression has made of grey."""
    if image.format == "JPEG" or image.mode == "LA":
        return image.convert("L")
    return image if image.mode in ("1", "L", "P", "RGB") or image.mode[0] in "IF" else image.convert("RGB")


def _entries(ref: ImageRef) -> list[tuple[int, int, int, int]]:
    with ref.open() as stored:
        image = _plain(stored)
        if image.mode == "RGB":
            found = [(int.from_bytes(bytes(colour)), count) for count, colour in image.getcolors(MOST_COLOURS) or ()]  # type: ignore[arg-type]
            return [(NO_INDEX if code % GREY else code // GREY, code, count, 0) for code, count in found] or [
                (NO_MASK, 0, 0, 0)
            ]
        values, palette = np.asarray(image).ravel(), bytes(image.getpalette() or ()).ljust(768, b"\0")
    if not 0 <= values.min() <= values.max() < 2**16 or (values.dtype.kind == "f" and (values % 1).any()):
        return [(NO_MASK, 0, 0, 0)]
    counts = np.bincount(values.astype(np.uint16))

    def colour(index: int) -> int:
        if image.mode == "P":
            return int.from_bytes(palette[3 * index : 3 * index + 3])
        return min(255, index * (255 if image.mode == "1" else 1)) * GREY

    kind = zlib.crc32(palette + image.mode.encode()) + 1 if image.mode in "1P" else 0
    return [(index, colour(index), counts[index], kind) for index in np.flatnonzero(counts).tolist()]
