"""Augmentation that works on one Pillow image at a time: torchvision's, and the user's own."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainables import plugins
from trainables.data.augment import Augment
from trainables.errors import InputError
from trainables.training.randomness import host_generators_kept, seed_host

KEY = "train.augment.transform"


def own_transform(name: str, arguments: tuple[str, ...] = ("image",)) -> Callable[..., Any]:
    found = plugins.lookup(name, {}, KEY, "transform") if plugins.is_plugin(name) else None
    if not callable(found):
        raise InputError(f"{KEY}: name a function or a transform as file.py:name, not '{name}'.")
    transform = found() if isinstance(found, type) else found
    try:
        inspect.signature(getattr(transform, "forward", transform)).bind(*arguments)
    except TypeError:
        raise InputError(f"{KEY}: in this task {name} must take ({', '.join(arguments)}).") from None
    return transform


def transforms_of(settings: Augment) -> list[Callable[[Any], Any]]:
    chosen = []
    if settings.rand_augment is not None or settings.jitter:
        from torchvision.transforms import InterpolationMode, v2

        if settings.rand_augment is not None:
            chosen.append(v2.RandAugment(2, settings.rand_augment, interpolation=InterpolationMode.BILINEAR, fill=128))
        if settings.jitter:
            chosen.append(v2.ColorJitter(settings.jitter, settings.jitter, settings.jitter))
    return [*chosen, own_transform(settings.transform)] if settings.transform else chosen


def transformed(pixels: Tensor, transforms: list[Callable[[Any], Any]], seeds: Sequence[int]) -> Tensor:
    """Of images or clips. They draw from the global generators, so those are seeded, alike for a clip's frames."""

    def apply(frame: Tensor, seed: int) -> Tensor:
        image = as_pillow(frame)
        seed_host(seed)
        for transform in transforms:
            image = transform(image)
        return as_pixels(image, frame.shape)

    clips = pixels.reshape(len(pixels), -1, *pixels.shape[-3:])
    with host_generators_kept():
        frames = [apply(frame, seed) for clip, seed in zip(clips, seeds, strict=True) for frame in clip]
    return torch.stack(frames).view(pixels.shape)


def as_pillow(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.squeeze(-1).numpy())


def as_pixels(image: Any, shape: tuple[int, ...]) -> Tensor:
    values = np.atleast_3d(np.array(image)) if isinstance(image, Image.Image | np.ndarray) else None
    if values is None or values.dtype != np.uint8 or values.shape != tuple(shape):
        found = (
            "a tensor"
            if isinstance(image, Tensor)
            else type(image).__name__
            if values is None
            else f"{values.dtype} of shape {values.shape}"
        )
        raise InputError(
            f"{KEY}: it must return a Pillow image of the size that it gets, {tuple(shape)}, but gave {found}. "
            "Leave out resizing, ToTensor and Normalize: fairtrial does those."
        )
    return torch.from_numpy(values)
