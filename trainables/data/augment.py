"""Augmentation as tensor operations on whole batches of shape (rows, height, width, channels)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt
from torch import Tensor

from trainables.config import Share
from trainables.validation import Section

ENLARGEMENT = 1.125
# So many boxes are drawn for a crop or an erasure, and the first that fits is taken.
ATTEMPTS = 10


class ShiftAndFlip(Section):
    shift: NonNegativeInt = 0
    flip: bool = False


class Augment(ShiftAndFlip):
    """Everything is off by default, because a flip or a crop can change an image's label."""

    # The smallest share of an image's area that a random resized crop keeps.
    resized_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    # The chance of a random crop from the slightly enlarged image, and that of random erasing.
    enlarge: Share = 0.0
    erase: Share = 0.0
    # RandAugment's magnitude.
    rand_augment: Annotated[int, Field(ge=0, le=30)] | None = None
    # By how much brightness, contrast and saturation may change.
    jitter: Share = 0.0
    # The user's own, from a Pillow image to one of the same size.
    transform: str | None = None

    @property
    def has_transforms(self) -> bool:
        """Whether any of it works on Pillow images."""
        return self.rand_augment is not None or bool(self.jitter or self.transform)


@dataclass
class Draws:
    """A batch's random numbers, with a row for each image or clip. What is switched off has none."""

    crops: Iterable[np.ndarray] = ()
    # For the transforms.
    seeds: Sequence[int] = ()
    enlarging: tuple[Tensor, ...] = ()
    shifts_and_flips: tuple[Tensor, ...] = ()
    erasing: tuple[Tensor, ...] = ()


def draw(count: int, settings: Augment, random: torch.Generator) -> Draws:
    def uniform(*shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
        return tuple(torch.rand(shape, generator=random) for shape in shapes)

    draws = Draws()
    if settings.resized_crop is not None:
        draws.crops = torch.rand(count, ATTEMPTS, 4, generator=random).numpy()
    if settings.has_transforms:
        draws.seeds = torch.randint(2**31, (count,), generator=random).tolist()
    if settings.enlarge:
        draws.enlarging = uniform((count, 2), (count, 1, 1, 1))
    if settings.shift or settings.flip:
        draws.shifts_and_flips = draw_shifts_and_flips(count, settings, random)
    if settings.erase:
        draws.erasing = uniform((2, count, ATTEMPTS), (count,), (count, 2))
    return draws


def draw_shifts_and_flips(count: int, settings: Augment, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each image's (top, left) offset in its padded self, and whether it is mirrored."""
    offsets = torch.randint(2 * settings.shift + 1, (count, 2), generator=random)
    return offsets, (torch.rand(count, generator=random) < 0.5) & settings.flip


def shift_and_flip(pixels: Tensor, settings: Augment, draws: Draws) -> Tensor:
    """Enlarged, shifted and flipped."""
    if pixels.ndim == 5 and (draws.enlarging or draws.shifts_and_flips):
        # A clip's frames must move together, so they pass as the channels of one image.
        stacked = shift_and_flip(pixels.movedim(1, -2).flatten(-2), settings, draws)
        return stacked.unflatten(-1, (pixels.shape[1], -1)).movedim(-2, 1)
    count, (height, width) = len(pixels), pixels.shape[-3:-1]
    if settings.enlarge:
        offset_draws, chance_draws = draws.enlarging
        larger = resize(pixels.float(), (round(height * ENLARGEMENT), round(width * ENLARGEMENT)))
        spare = torch.tensor(larger.shape[1:3]) - torch.tensor([height, width])
        offsets = (offset_draws * (spare + 1)).long()
        cropped = crop_and_flip(larger, offsets, torch.zeros(count, dtype=torch.bool), (height, width))
        chosen = chance_draws < settings.enlarge
        pixels = torch.where(chosen.to(pixels.device, non_blocking=True), cropped, pixels)
    if settings.shift or settings.flip:
        offsets, flipped = draws.shifts_and_flips
        if not settings.shift and pixels.is_cpu:
            # Five times as fast as the gather, which a GPU prefers since it is one call.
            return torch.stack(
                [image.flip(1) if flip else image for image, flip in zip(pixels, flipped.tolist(), strict=True)]
            )
        pixels = crop_and_flip(F.pad(pixels, (0, 0, *[settings.shift] * 4)), offsets, flipped, (height, width))
    return pixels


def erased(inputs: Tensor, probability: float, fill: tuple[float, ...], draws: Draws) -> Tensor:
    """Random erasing (Zhong et al., 2020) of normalised inputs: 2% to 40% of the area, at an aspect of 0.3 to 3.3."""
    count, size = len(inputs), torch.tensor(inputs.shape[-2:])
    (area_draws, aspect_draws), chance_draws, start_draws = draws.erasing
    areas, aspects = (0.02 + 0.38 * area_draws) * size.prod(), 0.3 + (1 / 0.3 - 0.3) * aspect_draws
    candidates = torch.stack([areas * aspects, areas / aspects], -1).sqrt().round()
    fits, first = (candidates < size).all(-1).max(1)
    sides = candidates[torch.arange(count), first] * (fits & (chance_draws < probability))[:, None]
    starts = (start_draws * (size - sides + 1)).floor()
    down, across = (
        ((places >= starts[:, axis, None]) & (places < (starts + sides)[:, axis, None])).to(
            inputs.device, non_blocking=True
        )
        for axis, places in enumerate(map(torch.arange, inputs.shape[-2:]))
    )
    box = (down[:, :, None] & across[:, None, :]).view(count, *[1] * (inputs.ndim - 4), *inputs.shape[-2:])
    for channel, value in enumerate(fill):
        inputs[:, channel].masked_fill_(box, value)
    return inputs


def crop_and_flip(pixels: Tensor, offsets: Tensor, flipped: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut `size` out of each image at its own (top, left) offset, and mirror the `flipped` ones, in one gather."""
    count, height, width, channels = pixels.shape
    offsets, flipped = offsets.to(pixels.device, non_blocking=True), flipped.to(pixels.device, non_blocking=True)
    down, across = (torch.arange(side, device=pixels.device) for side in size)
    rows = offsets[:, :1] + down + torch.arange(count, device=pixels.device)[:, None] * height
    columns = offsets[:, 1:] + torch.where(flipped[:, None], across.flip(0), across)
    places = rows[:, :, None] * width + columns[:, None, :]
    return pixels.reshape(-1, channels).index_select(0, places.flatten()).view(count, *size, channels)


def resized_crop(image: Tensor, size: tuple[int, int], smallest_area: float, draws: np.ndarray) -> Tensor:
    """A random part of the image, with an aspect between 3:4 and 4:3 of the target's, scaled to `size`."""
    height, width = image.shape[:2]
    for area_draw, aspect_draw, top_draw, left_draw in draws.tolist():
        area = height * width * (smallest_area + (1 - smallest_area) * area_draw)
        aspect = size[1] / size[0] * (4 / 3) ** (2 * aspect_draw - 1)
        crop_height, crop_width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < crop_height <= height and 0 < crop_width <= width:
            top, left = int(top_draw * (height - crop_height + 1)), int(left_draw * (width - crop_width + 1))
            return resize(image[top : top + crop_height, left : left + crop_width], size)
    return resize(image, size)


def resize(pixels: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """For one image or a batch."""
    batch = pixels.reshape(-1, *pixels.shape[-3:]).movedim(-1, 1)
    resized = F.interpolate(batch, size, mode=mode, antialias=True).movedim(1, -1)
    return resized.reshape(*pixels.shape[:-3], *resized.shape[1:])
