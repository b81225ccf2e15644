"""From an image of any mode and size to 8-bit pixels."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from PIL import Image, ImageChops, ImageOps

from trainables.data.images import MOST_PIXELS, ImageRef
from trainables.errors import InputError


class Decoder(Protocol):
    """Its `repr` is part of the cache key, so it must show everything that affects the pixels."""

    def __call__(self, ref: ImageRef) -> np.ndarray:
        """Pixels of shape (height, width, channels)."""

    def bytes_for(self, sizes: np.ndarray) -> float:
        """Roughly how much images of these heights and widths take once decoded."""


@dataclass(frozen=True)
class PhotoDecoder:
    """`cover` scales an image until it covers `size / crop_share`, and `crop` then keeps `size` of its centre."""

    channels: int
    size: tuple[int, int]
    fit: Literal["crop", "cover", "stretch", "original"] = "crop"
    crop_share: float = 1.0
    bits: int = 16
    bicubic: bool = False

    def __call__(self, ref: ImageRef) -> np.ndarray:
        with ref.open() as stored:
            if stored.mode in ("F", "I") and stored.format != "PPM":
                raise InputError(f"{ref.name} has 32-bit pixels, whose scale is unknown. Save it with 8 or 16 bits.")
            # Rotation happens in place, so a Pillow image that belongs to the caller is copied first.
            image = stored.copy() if stored is ref.source else stored
            ImageOps.exif_transpose(image, in_place=True)
            image = _plain(self._in_8_bits(image, ref) if image.mode.startswith("I") else image, self.channels)
        if ref.tint:
            image = ImageChops.multiply(
                image.convert("L").convert("RGB"), Image.new("RGB", image.size, ref.tint)
            ).convert(image.mode)
        height, width = self.size
        resampling = Image.Resampling.BICUBIC if self.bicubic else Image.Resampling.BILINEAR
        if self.fit == "stretch":
            image = image.resize((width, height), resampling)
        elif self.fit != "original":
            scale = max(height / image.height, width / image.width) / self.crop_share
            scaled = (round(image.width * scale), round(image.height * scale))
            if scaled[0] * scaled[1] > MOST_PIXELS:
                raise InputError(
                    f"{ref.name} is so narrow that, scaled to data.size, it has over {MOST_PIXELS:,} pixels."
                )
            if scaled != image.size:
                image = image.resize(scaled, resampling)
            if self.fit == "crop" and scaled != (width, height):
                top, left = (image.height - height) // 2, (image.width - width) // 2
                image = image.crop((left, top, left + width, top + height))
        return np.atleast_3d(np.array(image))

    def bytes_for(self, sizes: np.ndarray) -> float:
        if self.fit in ("crop", "stretch"):
            return len(sizes) * self.size[0] * self.size[1] * self.channels
        scales = (self.size / sizes).max(1) / self.crop_share if self.fit == "cover" else 1.0
        return float((sizes.prod(1) * scales**2).sum()) * self.channels

    def _in_8_bits(self, image: Image.Image, ref: ImageRef) -> Image.Image:
        """Pillow's own conversion clips 16-bit values at 255, which turns most of an image white."""
        values = np.asarray(image).clip(0, 65535) >> (self.bits - 8)
        if values.max() > 255:
            raise InputError(f"data.bits: {ref.name} has values that need more than {self.bits} bits.")
        return Image.fromarray(values.astype(np.uint8))


def _plain(image: Image.Image, channels: int) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)
