"""Exported models, ready to answer for new images."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from trainables.data.images import ImageRef
from trainables.data.preprocessing import Preprocessing
from trainables.pictures import png_bytes
from trainables.training.hardware import to_device

# A file, a Pillow image, or 8-bit pixels of shape (height, width) or (height, width, 3).
ImageLike = str | Path | Image.Image | np.ndarray

BATCH_SIZE = 64


class ModelCard(TypedDict):
    """What `model.json` holds. A task adds the keys that its predictor needs."""

    model: dict[str, Any]
    preprocessing: dict[str, Any]
    classes: NotRequired[list[str]]
    train_counts: NotRequired[list[int]]
    # Added on saving.
    format: NotRequired[int]
    task: NotRequired[str]


class Predictor:
    # Of the table that MLflow's model interface takes.
    input_column: ClassVar[str] = "image"

    def __init__(self, model: nn.Module, card: ModelCard, device: str) -> None:
        self.model = to_device(model, device).eval().requires_grad_(False)
        self.card, self.device = card, device
        self.preprocessing = Preprocessing(**card["preprocessing"])

    @property
    def classes(self) -> list[str]:
        return self.card["classes"]

    @property
    def takes_images(self) -> bool:
        return self.input_column == "image"

    def example_input(self) -> Any:
        """A cell of `input_column`."""
        return png_bytes(np.zeros((*self.preprocessing.size, 3)))

    def class_probabilities(self, logits: Tensor) -> Tensor:
        """From one input's logits, whose first axis runs over the classes."""
        return logits.softmax(0)

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        """Columns with a row for each input, for MLflow's model interface. An array becomes a PNG."""
        raise NotImplementedError

    def inputs(self, images: Iterable[ImageLike]) -> Tensor:
        """The images as the model saw held-out ones: decoded, resized and normalised."""
        return self._inputs(image_refs(images))

    def outputs(self, images: Iterable[ImageLike], forward: Callable[[Tensor], Tensor]) -> Tensor:
        refs = image_refs(images)
        batches = (refs[start : start + BATCH_SIZE] for start in range(0, len(refs), BATCH_SIZE))
        return torch.cat([forward(self._inputs(batch)).cpu() for batch in batches])

    def _inputs(self, refs: list[ImageRef]) -> Tensor:
        pixels = np.stack([self.preprocessing.decoder(ref) for ref in refs])
        return self.preprocessing.normalise(torch.from_numpy(pixels).to(self.device))


def image_refs(images: Iterable[ImageLike]) -> list[ImageRef]:
    if isinstance(images, str | Path | Image.Image):
        raise TypeError("Pass a list of images, also for a single one.")
    refs = []
    for position, image in enumerate(images):
        if isinstance(image, np.ndarray) and image.dtype != np.uint8:
            raise TypeError(f"Pixel arrays must be uint8, on the 0-255 scale, not {image.dtype}.")
        refs.append(
            ImageRef.file(Path(image).expanduser())
            if isinstance(image, str | Path)
            else ImageRef(image, f"image {position}")
        )
    return refs
