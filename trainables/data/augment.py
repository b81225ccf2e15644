"""Augmentation as tensor operations on whole batches of shape (rows, height, width, channels)."""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt
from torch import Tensor

from trainables.data.preprocessing import Preprocessing
from trainables.data.store import Pixels
from trainables.validation import Section


class Augment(Section):
    """Everything is off by default, because a flip or a crop can change an image's label."""

    shift: NonNegativeInt = 0
    flip: bool = False
    # The smallest share of an image's area that a random resized crop keeps.
    resized_crop: Annotated[float, Field(gt=0, le=1)] | None = None


def augment(
    pixels: Pixels, settings: Augment, preprocessing: Preprocessing, random: torch.Generator, device: str
) -> Tensor:
    """Random numbers are drawn on the host, so a seed gives the same batches on any device."""
    if settings.resized_crop is not None:
        pixels = torch.stack(
            [resized_crop(image, preprocessing.size, settings.resized_crop, random) for image in pixels]
        )
    assert isinstance(pixels, Tensor)
    pixels = pixels.to(device, non_blocking=True)
    if settings.shift or settings.flip:
        offsets = torch.randint(2 * settings.shift + 1, (len(pixels), 2), generator=random)
        flipped = (torch.rand(len(pixels), generator=random) < 0.5) & settings.flip
        padded = F.pad(pixels, (0, 0, *[settings.shift] * 4))
        pixels = crop_and_flip(padded, offsets, flipped, preprocessing.size)
    return preprocessing.normalise(pixels)


def crop_and_flip(pixels: Tensor, offsets: Tensor, flipped: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut `size` out of each image at its own (top, left) offset, and mirror the `flipped` ones, in one gather."""
    count, height, width, channels = pixels.shape
    offsets, flipped = offsets.to(pixels.device, non_blocking=True), flipped.to(pixels.device, non_blocking=True)
    down, across = (torch.arange(side, device=pixels.device) for side in size)
    rows = offsets[:, :1] + down + torch.arange(count, device=pixels.device)[:, None] * height
    columns = offsets[:, 1:] + torch.where(flipped[:, None], across.flip(0), across)
    places = rows[:, :, None] * width + columns[:, None, :]
    return pixels.reshape(-1, channels).index_select(0, places.flatten()).view(count, *size, channels)


def resized_crop(image: Tensor, size: tuple[int, int], smallest_area: float, random: torch.Generator) -> Tensor:
    """A random part of the image, with an aspect between 3:4 and 4:3 of the target's, scaled to `size`."""
    height, width = image.shape[:2]
    for area_draw, aspect_draw, top_draw, left_draw in torch.rand(10, 4, generator=random).tolist():
        area = height * width * (smallest_area + (1 - smallest_area) * area_draw)
        aspect = size[1] / size[0] * (4 / 3) ** (2 * aspect_draw - 1)
        crop_height, crop_width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < crop_height <= height and 0 < crop_width <= width:
            top, left = int(top_draw * (height - crop_height + 1)), int(left_draw * (width - crop_width + 1))
            return resize(image[top : top + crop_height, left : left + crop_width], size)
    return resize(image, size)


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, for one image or a batch."""
    batch = pixels.reshape(-1, *pixels.shape[-3:]).movedim(-1, 1)
    resized = F.interpolate(batch, size, mode="bilinear", antialias=True).movedim(1, -1)
    return resized.reshape(*pixels.shape[:-3], *resized.shape[1:])
