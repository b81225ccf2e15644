"""From an image of any mode and size to 8-bit pixels."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from PIL import ExifTags, Image, ImageChops, ImageOps

from trainables.data.augment import resize
from trainables.data.images import MOST_PIXELS, ImageRef
from trainables.errors import InputError

# In pixels. Smaller images decode quickly as they are.
LARGE_IMAGE = 256 * 256
# A JPEG can be decoded at its size over each of these.
REDUCTIONS = (8, 4, 2, 1)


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
    # Whether a large image is first reduced to the least that covers its scaled size, and then scaled by PyTorch.
    reduced: bool = False
    # Whether sizes and offsets round as in torchvision's `Resize` and `CenterCrop`, for a model that was scored so.
    as_torchvision: bool = False

    def __call__(self, ref: ImageRef) -> np.ndarray:
        with ref.open() as stored:
            if stored.mode in ("F", "I") and stored.format != "PPM":
                raise InputError(f"{ref.name} has 32-bit pixels, whose scale is unknown. Save it with 8 or 16 bits.")
            reduced = self.reduced and stored.width * stored.height > LARGE_IMAGE
            # A phone's MPO files are JPEGs with further images attached. A caller's open image must not be changed.
            drafts = reduced and stored.format in ("JPEG", "MPO") and stored is not ref.source
            scaled = self._draft(stored, ref) if drafts else None
            # Rotation happens in place, so a Pillow image that belongs to the caller is copied first.
            image = stored.copy() if stored is ref.source else stored
            ImageOps.exif_transpose(image, in_place=True)
            image = _plain(self._in_8_bits(image, ref) if image.mode.startswith("I") else image, self.channels)
        if ref.tint:
            image = ImageChops.multiply(
                image.convert("L").convert("RGB"), Image.new("RGB", image.size, ref.tint)
            ).convert(image.mode)
        scaled = scaled or self._scaled_size(image.size, ref)
        if reduced:
            if not drafts:
                # As a JPEG's decoder does, so that a picture looks the same to a model in any format or as an array.
                most = max(1, min(image.width // scaled[0], image.height // scaled[1]))
                image = image.reduce(next(factor for factor in REDUCTIONS if factor <= most))
            mode = "bicubic" if self.bicubic else "bilinear"
            pixels = resize(torch.from_numpy(np.atleast_3d(np.array(image))), scaled[::-1], mode).numpy()
        else:
            resampling = Image.Resampling.BICUBIC if self.bicubic else Image.Resampling.BILINEAR
            pixels = np.atleast_3d(np.array(image if scaled == image.size else image.resize(scaled, resampling)))
        if self.fit == "crop":
            height, width = self.size
            rounded = round if self.as_torchvision else int
            top, left = rounded((pixels.shape[0] - height) / 2), rounded((pixels.shape[1] - width) / 2)
            pixels = pixels[top : top + height, left : left + width]
        return np.ascontiguousarray(pixels)

    def bytes_for(self, sizes: np.ndarray) -> float:
        if self.fit in ("crop", "stretch"):
            return len(sizes) * self.size[0] * self.size[1] * self.channels
        scales = (self.size / sizes).max(1) / self.crop_share if self.fit == "cover" else 1.0
        return float((sizes.prod(1) * scales**2).sum()) * self.channels

    def _draft(self, jpeg: Image.Image, ref: ImageRef) -> tuple[int, int]:
        """Ask for the least that covers its scaled size, and return that size."""
        sideways = jpeg.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        scaled = self._scaled_size(jpeg.size[::-1] if sideways else jpeg.size, ref)
        jpeg.draft(None, scaled[::-1] if sideways else scaled)
        return scaled

    def _scaled_size(self, shown: tuple[int, int], ref: ImageRef) -> tuple[int, int]:
        """Both are a width and a height, as in Pillow."""
        if self.fit in ("stretch", "original"):
            return self.size[::-1] if self.fit == "stretch" else shown
        scale = max(self.size[0] / shown[1], self.size[1] / shown[0]) / self.crop_share
        width, height = round(shown[0] * scale), round(shown[1] * scale)
        if self.as_torchvision and self.size[0] == self.size[1]:
            width, height = (int(self.size[0] / self.crop_share + 1e-6) * side // min(shown) for side in shown)
        if width * height > MOST_PIXELS:
            raise InputError(f"{ref.name} is so narrow that, scaled to data.size, it has over {MOST_PIXELS:,} pixels.")
        return width, height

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
