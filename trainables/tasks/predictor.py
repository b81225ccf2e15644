"""Exported models, ready to answer for new images."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from trainables.data.images import ImageRef
from trainables.data.preprocessing import Preprocessing

# A file, a Pillow image, or 8-bit pixels of shape (height, width) or (height, width, 3).
ImageLike = str | Path | Image.Image | np.ndarray

BATCH_SIZE = 64


class Predictor:
    def __init__(self, model: nn.Module, card: dict[str, Any], device: str) -> None:
        self.model = model.to(device).eval().requires_grad_(False)
        self.card, self.device = card, device
        self.preprocessing = Preprocessing(**card["preprocessing"])

    def inputs(self, images: Iterable[ImageLike]) -> Tensor:
        """The images as the model saw held-out ones: decoded, resized and normalised."""
        pixels = np.stack([self.preprocessing.decoder(image_ref(image)) for image in images])
        return self.preprocessing.normalise(torch.from_numpy(pixels).to(self.device))

    def outputs(self, images: Iterable[ImageLike], forward: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([forward(self.inputs(batch)).cpu() for batch in _batched(images)])


def image_ref(image: ImageLike) -> ImageRef:
    if isinstance(image, str | Path):
        return ImageRef.file(Path(image).expanduser())
    if isinstance(image, np.ndarray) and image.dtype != np.uint8:
        raise TypeError(f"Pixel arrays must be uint8, on the 0-255 scale, not {image.dtype}.")
    return ImageRef(image, "the image")


def _batched(images: Iterable[ImageLike]) -> Iterator[list[ImageLike]]:
    if isinstance(images, str | Path | Image.Image):
        raise TypeError("Pass a list of images, also for a single one.")
    remaining = iter(images)
    while batch := list(islice(remaining, BATCH_SIZE)):
        yield batch
