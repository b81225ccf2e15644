"""Scaling, cropping and flipping an image and its mask together."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from trainables.conventions import VOID
from trainables.data.augment import resize
from trainables.data.transforms import KEY, as_pillow, as_pixels
from trainables.errors import InputError
from trainables.training.randomness import host_generators_kept, seed_host
from trainables.validation import Section

CROP_ATTEMPTS = 10


class JointAugment(Section):
    scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    flip: bool = False
    jitter: bool = False
    # A crop is drawn again while one class fills at least this share of its labelled pixels.
    max_class_share: Annotated[float, Field(gt=0, le=1)] | None = None
    # The user's own, from a Pillow image and its mask to both, of the same size.
    transform: str | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.scale[0] > self.scale[1]:
            raise ValueError(f"scale goes from the smaller factor to the larger. Use {sorted(self.scale)}.")
        return self


def fitted_size(image: Tensor, within: tuple[int, int] | None, factor: float = 1.0) -> tuple[int, int]:
    height, width = image.shape[:2]
    if within:
        factor *= min(max(within) / max(height, width), min(within) / min(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


class PairDraws(NamedTuple):
    """The random numbers for one image and its mask."""

    scale: float
    flipped: bool
    # For each attempt at a crop, the shares of the spare height and width that lie before it.
    corners: Tensor
    # For the user's transform.
    seed: int
    # Of brightness, contrast, saturation and hue, from -1 to 1.
    jitter: list[float]


def draw_pair(settings: JointAugment, random: torch.Generator) -> PairDraws:
    scale_draw, flip_draw = torch.rand(2, generator=random).tolist()
    low, high = settings.scale
    corners = torch.rand(CROP_ATTEMPTS, 2, generator=random)
    seed = int(torch.randint(2**31, (), generator=random)) if settings.transform else 0
    jitter = [0.0] * 4
    if settings.jitter:
        amounts, chances = torch.rand(2, 4, generator=random)
        # Each change applies half of the time.
        jitter = ((amounts * 2 - 1) * (chances < 0.5)).tolist()
    return PairDraws(low + (high - low) * scale_draw, settings.flip and flip_draw < 0.5, corners, seed, jitter)


def cropped_pair(
    image: Tensor,
    mask: Tensor,
    draws: PairDraws,
    within: tuple[int, int] | None,
    size: tuple[int, int],
    max_class_share: float | None,
) -> tuple[Tensor, Tensor]:
    """Scaled, cropped to at most `size`, and flipped."""
    scaled = fitted_size(image, within, draws.scale)
    # Plain "nearest" would shift the mask against the image by up to half a pixel.
    mask = F.interpolate(mask[None, None, ..., 0], scaled, mode="nearest-exact")[0, 0]
    window = _crop_window(mask, size, max_class_share, draws.corners)
    image, mask = resize(image, scaled)[window], mask[window]
    return (image.flip(1), mask.flip(1)) if draws.flipped else (image.contiguous(), mask)


def transformed_pair(image: Tensor, mask: Tensor, transform: Callable[..., Any], seed: int) -> tuple[Tensor, Tensor]:
    with host_generators_kept():
        seed_host(seed)
        changed, changed_mask = transform(as_pillow(image), as_pillow(mask[..., None]))
    known = {VOID, *mask.unique().tolist()}
    image, mask = as_pixels(changed, image.shape), as_pixels(changed_mask, (*mask.shape, 1))[..., 0]
    if new := set(mask.unique().tolist()) - known:
        raise InputError(f"{KEY}: it put the value {min(new)} in a mask. Fill with {VOID}, and do not interpolate.")
    return image, mask


def jittered(image: Tensor, amounts: list[float]) -> Tensor:
    """Brightness by up to 32 levels, contrast and saturation by up to half, and hue by up to 36 degrees."""
    brightness, contrast, saturation, hue = amounts
    if image.shape[-1] == 1:
        saturation = hue = 0
    # Arithmetic between channels is many times faster when each is a plane of its own.
    planes = image.movedim(-1, 0).contiguous() if saturation or hue else image.movedim(-1, 0)
    colours = planes.float() if any(amounts) else planes
    if brightness:
        colours.add_(32 * brightness).clamp_(0, 255)
    if contrast:
        colours.mul_(1 + contrast / 2).clamp_(0, 255)
    if saturation:
        grey = colours[0] * 0.2989 + colours[1] * 0.587 + colours[2] * 0.114
        colours.mul_(1 + saturation / 2).sub_(grey.mul_(saturation / 2)).clamp_(0, 255)
    if hue:
        _turn_hue(colours, 0.6 * hue)
    return colours.movedim(0, -1)


def _turn_hue(colours: Tensor, sixths: float) -> None:
    """In place, by up to a sixth of the circle. It equals torchvision's `adjust_hue`, without the way through HSV.

    Along the circle, a channel moves only while the other two are the highest and the lowest. So it moves by as much
    of the turn as is left once those two are that far apart.
    """
    red, green, blue = colours
    lowest, highest = colours.amin(0), colours.amax(0)
    reach = (highest - lowest).mul_(1 - abs(sixths))
    below = -reach
    for channel, gap in [(red, green - blue), (green, blue - red), (blue, red - green)]:
        channel.sub_(gap.sub_(gap.clamp(below, reach)), alpha=1 if sixths > 0 else -1).clamp_(lowest, highest)


def _crop_window(mask: Tensor, size: tuple[int, int], max_share: float | None, corners: Tensor) -> tuple[slice, ...]:
    spare = (torch.tensor(mask.shape) - torch.tensor(size)).clamp(min=0)
    for top, left in (corners * (spare + 1)).long().tolist():
        window = (slice(top, top + size[0]), slice(left, left + size[1]))
        if max_share is None or not spare.any():
            break
        counts = mask[window].flatten().bincount(minlength=256)[:VOID]
        if counts.max() < max_share * counts.sum():
            break
    return window
