"""How an image becomes a model's input. An exported model carries this with it."""

import operator
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from trainables.config import DataSettings
from trainables.conventions import Expectations, Statistics
from trainables.data.decoding import LARGE_IMAGE, PhotoDecoder
from trainables.data.images import ImageList
from trainables.errors import InputError
from trainables.pictures import spread
from trainables.validation import Section

LARGEST_NATIVE_SIDE = 256
IMAGES_FOR_STATISTICS = 1000

Fit = Literal["crop", "stretch", "original"]


class Preprocessing(Section):
    channels: int
    size: tuple[int, int]
    fit: Fit
    crop_share: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bits: int = 16
    # These are stored only if set, since helper models are keyed and seeded by what is stored.
    bicubic: bool = Field(default=False, exclude_if=operator.not_)
    reduced: bool = Field(default=False, exclude_if=operator.not_)
    as_torchvision: bool = Field(default=False, exclude_if=operator.not_)

    @property
    def decoder(self) -> PhotoDecoder:
        return PhotoDecoder(**{name: value for name, value in self if name not in ("mean", "std")})

    def normalise(self, pixels: Tensor) -> Tensor:
        """From (rows, height, width, channels) on the 0-255 scale to channels-last (rows, channels, height, width)."""
        # Repeated along a row of pixels, since broadcasting over three channels is many times slower.
        mean, std = _on_device(self.mean * pixels.shape[-2], self.std * pixels.shape[-2], pixels.device)
        return (
            pixels.flatten(-2)
            .to(torch.float32, copy=True)
            .div_(255)
            .sub_(mean)
            .div_(std)
            .reshape(pixels.shape)
            .movedim(-1, 1)
        )

    def unnormalised(self, inputs: Tensor) -> Tensor:
        mean, std = _on_device(self.mean, self.std, inputs.device)
        return (inputs.movedim(1, -1) * std + mean) * 255

    def pixels(self, inputs: Tensor) -> Tensor:
        """The inverse of `normalise`, in 8 bits."""
        return self.unnormalised(inputs).round().clamp(0, 255).byte()

    def blank(self, rows: int, device: str) -> Tensor:
        """Inputs of the mean colour."""
        return torch.zeros(rows, self.channels, *self.size, device=device)


@lru_cache(256)
def _on_device(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(mean, device=device), torch.tensor(std, device=device)


def choose_preprocessing(
    data: DataSettings, train: ImageList, model: Expectations, fit: Fit = "crop", crop_share: float | None = None
) -> Preprocessing:
    """Settle what `data` leaves open, from the model's pretrained weights or else from the training images."""
    channels = data.channels or (len(model.statistics[0]) if model.statistics else 1 if train.grey else 3)
    size = data.size or model.size or _native_size(train)
    require_known_bits(data.bits, train)
    crop_share = crop_share or model.crop_share
    fit, crop_share = "stretch" if fit == "crop" and crop_share is None else fit, crop_share or 1.0
    reduced = data.reduced_decoding and fit != "original" and bool(train.sizes.prod(1).max() > LARGE_IMAGE)
    decoder = PhotoDecoder(channels, size, fit, crop_share, data.bits or 16, model.bicubic, reduced)
    mean, std = data.mean, data.std
    if mean is None or std is None:
        usable = model.statistics if model.statistics and len(model.statistics[0]) == channels else None
        default_mean, default_std = usable or _measure(train, decoder)
        mean, std = mean or default_mean, std or default_std
    for key, values in {"mean": mean, "std": std}.items():
        if len(values) != channels:
            raise InputError(
                f"data.{key}: has {len(values)} values, but the images are read with {channels} channels. "
                "Give one value for each, or set data.channels."
            )
    return Preprocessing(
        channels=channels,
        size=size,
        fit=fit,
        crop_share=crop_share,
        mean=mean,
        std=std,
        bits=decoder.bits,
        bicubic=model.bicubic,
        reduced=reduced,
    )


def require_known_bits(bits: int | None, images: ImageList) -> None:
    if bits is None and (used := images.bits_used) is not None and used <= 12:
        raise InputError(
            f"data.bits: the 16-bit images use only {used} bits, so they would be read as nearly black. "
            f"Set data.bits to {max(8, used)}, or to 16 if they are meant to be that dark."
        )


def _native_size(images: ImageList) -> tuple[int, int]:
    height, width = images.median_size
    return (height, width) if max(height, width) <= LARGEST_NATIVE_SIDE else (224, 224)


_measured: dict[tuple[str, PhotoDecoder], Statistics] = {}


def _measure(images: ImageList, decoder: PhotoDecoder) -> Statistics:
    if (images.digest, decoder) not in _measured:
        rows = spread(len(images), IMAGES_FOR_STATISTICS)
        sample = (decoder(ref) / 255 for ref in images.take(rows).refs)
        mean, square = np.mean([(image.mean((0, 1)), (image**2).mean((0, 1))) for image in sample], axis=0)
        std = np.sqrt(np.maximum(square - mean**2, 1e-4))
        _measured[images.digest, decoder] = tuple(mean.round(4).tolist()), tuple(std.round(4).tolist())
    return _measured[images.digest, decoder]
