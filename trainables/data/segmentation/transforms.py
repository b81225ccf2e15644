"""Scaling, cropping and flipping an image and its mask together."""

from collections.abc import Callable
from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from trainables.conventions import VOID
from trainables.data.augment import resize
from trainables.data.preprocessing import Preprocessing
from trainables.data.transforms import KEY, as_pillow, as_pixels
from trainables.errors import InputError
from trainables.training.randomness import seeded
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


def training_pair(
    image: Tensor,
    mask: Tensor,
    settings: JointAugment,
    within: tuple[int, int] | None,
    preprocessing: Preprocessing,
    random: torch.Generator,
    transform: Callable[..., Any] | None = None,
) -> tuple[Tensor, Tensor]:
    """A normalised input and its labels, both of the training size. Padding is the mean colour, and void."""
    scale_draw, flip_draw = torch.rand(2, generator=random).tolist()
    low, high = settings.scale
    size = fitted_size(image, within, low + (high - low) * scale_draw)
    # Plain "nearest" would shift the mask against the image by up to half a pixel.
    image, mask = resize(image, size), F.interpolate(mask[None, None, ..., 0], size, mode="nearest-exact")[0, 0]
    window = _crop_window(mask, preprocessing.size, settings.max_class_share, random)
    image, mask = image[window], mask[window]
    if settings.flip and flip_draw < 0.5:
        image, mask = image.flip(1), mask.flip(1)
    if transform:
        with seeded(int(torch.randint(2**31, (), generator=random))):
            changed, changed_mask = transform(as_pillow(image), as_pillow(mask[..., None]))
        known = {VOID, *mask.unique().tolist()}
        image, mask = as_pixels(changed, image.shape), as_pixels(changed_mask, (*mask.shape, 1))[..., 0]
        if new := set(mask.unique().tolist()) - known:
            raise InputError(f"{KEY}: it put the value {min(new)} in a mask. Fill with {VOID}, and do not interpolate.")
    if settings.jitter:
        image = _jittered(image, random)
    padding = (0, preprocessing.size[1] - mask.shape[1], 0, preprocessing.size[0] - mask.shape[0])
    return F.pad(preprocessing.normalise(image[None]), padding), F.pad(mask[None], padding, value=VOID)


def _crop_window(
    mask: Tensor, size: tuple[int, int], max_share: float | None, random: torch.Generator
) -> tuple[slice, ...]:
    spare = (torch.tensor(mask.shape) - torch.tensor(size)).clamp(min=0)
    for top, left in (torch.rand(CROP_ATTEMPTS, 2, generator=random) * (spare + 1)).long().tolist():
        window = (slice(top, top + size[0]), slice(left, left + size[1]))
        if max_share is None:
            break
        counts = mask[window].flatten().bincount(minlength=256)[:VOID]
        if counts.max() < max_share * counts.sum():
            break
    return window


def _jittered(image: Tensor, random: torch.Generator) -> Tensor:
    """Brightness by up to 32 levels, contrast and saturation by up to half, and hue by up to 36 degrees."""
    from torchvision.transforms.v2.functional import adjust_hue, adjust_saturation

    # Each change applies half of the time.
    amounts = (torch.rand(4, generator=random) * 2 - 1) * (torch.rand(4, generator=random) < 0.5)
    brightness, contrast, saturation, hue = amounts.tolist()
    colours = ((image + 32.0 * brightness).clamp(0, 255) * (1 + contrast / 2)).clamp(0, 255).movedim(-1, 0) / 255
    if saturation:
        colours = adjust_saturation(colours, 1 + saturation / 2)
    return adjust_hue(colours, hue / 10).movedim(0, -1) * 255
