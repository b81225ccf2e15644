"""Exported models, ready to answer for new images."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor, nn

from trainables.data.images import ImageRef
from trainables.data.preprocessing import Preprocessing
from trainables.pictures import png_bytes
from trainables.training.hardware import to_device, using_tf32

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
    # Whether it was scored with TF32.
    tf32: NotRequired[bool]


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

    def as_scored(self) -> AbstractContextManager[None]:
        """Within this, `model` on a GPU computes in the precision that it was scored in."""
        return using_tf32(self.card.get("tf32", False))

    def inputs(self, images: Iterable[ImageLike]) -> Tensor:
        """The images as the model saw held-out ones: decoded, resized and normalised."""
        return self._inputs(image_refs(images))

    def outputs(self, images: Iterable[ImageLike], forward: Callable[[Tensor], Tensor]) -> Tensor:
        refs = image_refs(images)
        batches = (refs[start : start + BATCH_SIZE] for start in range(0, len(refs), BATCH_SIZE))
        with self.as_scored():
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
            else ImageRef(_undecoded(image) or image, f"image {position}")
        )
    return refs


def _undecoded(image: Image.Image | np.ndarray) -> memoryview | None:
    """The bytes of a JPEG that has only been opened, so that it is decoded as the scored files were."""
    if not isinstance(image, JpegImageFile) or not image.tile or not image.fp or image.tell() or image.decoderconfig:
        return None
    image.fp.seek(0)
    return memoryview(image.fp.read())
