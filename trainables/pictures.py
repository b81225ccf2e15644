"""Pictures of a run's work, for MLflow and the report."""

import colorsys
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps

from trainables.conventions import VOID
from trainables.storage.files import write_bytes, write_json
from trainables.storage.location import Location

LARGEST_TILE = 200
SMALLEST_TILE = 96
GAP = 3


@dataclass(frozen=True)
class Picture:
    # Rows of 8-bit images, each (height, width, channels).
    rows: Sequence[Sequence[np.ndarray]]
    caption: str
    # Text under each column.
    labels: list[str] = field(default_factory=list)

    def render(self) -> Image.Image:
        height, width = self.rows[0][0].shape[:2]
        scale = np.clip(max(height, width), SMALLEST_TILE, LARGEST_TILE) / max(height, width)
        tile = (max(1, round(width * scale)), max(1, round(height * scale)))
        across, down = tile[0] + GAP, tile[1] + GAP
        sheet = Image.new("RGB", (across * max(map(len, self.rows)) - GAP, down * len(self.rows) - GAP), "white")
        resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
        for top, row in enumerate(self.rows):
            for left, pixels in enumerate(row):
                image = Image.fromarray(as_rgb(pixels))
                sheet.paste(ImageOps.pad(image, tile, resampling, "white"), (left * across, top * down))
        return sheet


def save_pictures(pictures: dict[str, Picture], folder: Location) -> None:
    for name, picture in pictures.items():
        write_bytes(folder / f"{name}.png", png_bytes(np.asarray(picture.render())))
    if pictures:
        texts = {
            name: {"caption": picture.caption, "labels": picture.labels, "rows": len(picture.rows)}
            for name, picture in pictures.items()
        }
        write_json(folder / "captions.json", texts)


def png_bytes(pixels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels if pixels.dtype == np.uint16 else pixels.astype(np.uint8)).save(encoded, "png")
    return encoded.getvalue()


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def framed(pixels: np.ndarray, good: bool) -> np.ndarray:
    """With a blue frame for a right answer and an orange one for a wrong one."""
    width = max(1, max(pixels.shape[:2]) // 10)
    colour = (0, 114, 178) if good else (230, 120, 0)
    return np.array(
        ImageOps.expand(ImageOps.expand(Image.fromarray(as_rgb(pixels)), max(1, width // 3), "white"), width, colour)
    )


def class_colours() -> np.ndarray:
    """A colour for each label. Steps of the golden angle keep neighbouring classes apart, and void is black."""
    colours = [
        colorsys.hsv_to_rgb((0.58 + 0.382 * label) % 1, 0.65, (0.95, 0.7)[label // 5 % 2]) for label in range(256)
    ]
    colours[VOID] = (0, 0, 0)
    return (255 * np.array(colours)).astype(np.uint8)


def spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` evenly spaced positions among `count`, so that examples are not picked by their results."""
    return np.linspace(0, count - 1, min(count, wanted)).astype(int).tolist()
