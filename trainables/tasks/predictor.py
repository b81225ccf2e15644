"""Exported models, ready to answer for new images."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NotRequired, TypedDict

import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor, nn

from trainables.data.images import ImageRef
from trainables.data.prefetch import mapped_ahead, workers_for
from trainables.data.preprocessing import Preprocessing
from trainables.errors import Faults
from trainables.pictures import png_bytes
from trainables.training.hardware import to_device, using_tf32

# A file, a Pillow image, or 8-bit pixels of shape (height, width) or (height, width, 3).
ImageLike = str | Path | Image.Image | np.ndarray

MOST_IN_A_BATCH = 256
# By whether the device is a CPU.
PIXELS_IN_A_BATCH = {True: 2**19, False: 2**23}


class Scoring(TypedDict):
    """What decided the rounding of a model's scores, so that they can be repeated exactly."""

    # The hash of the test images.
    test: str | None
    batch_size: int
    threads: int
    seed: int


class Decoded(NamedTuple):
    ref: ImageRef
    # As the model's preprocessing decodes it.
    pixels: np.ndarray


class ModelCard(TypedDict):
    """What `model.json` holds. A task adds the keys that its predictor needs."""

    model: dict[str, Any]
    preprocessing: dict[str, Any]
    classes: NotRequired[list[str]]
    train_counts: NotRequired[list[int]]
    # The class that sensitivity refers to.
    positive: NotRequired[str]
    # Added on saving.
    format: NotRequired[int]
    task: NotRequired[str]
    # Whether it was scored with TF32.
    tf32: NotRequired[bool]
    scoring: NotRequired[Scoring]
    # Names the hashes of the images that it has trained on.
    seen: NotRequired[str]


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

    def predicted(self, images: list[Decoded]) -> dict[str, Any]:
        """Columns with a row for each image, for `fairtrial predict`. A column of arrays becomes a folder of PNGs."""
        with ExitStack() as files:
            return self.answers([files.enter_context(image.ref.open()) for image in images])

    def as_scored(self) -> AbstractContextManager[None]:
        """Within this, `model` on a GPU computes in the precision that it was scored in."""
        return using_tf32(self.card.get("tf32", False))

    def inputs(self, images: Iterable[ImageLike]) -> Tensor:
        """The images as the model saw held-out ones: decoded, resized and normalised."""
        return self.normalised([*map(self.preprocessing.decoder, image_refs(images))])

    def outputs(self, images: Iterable[ImageLike], forward: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([self.outputs_of(batch, forward) for batch in self.decoded(image_refs(images))])

    def outputs_of(self, images: list[Decoded], forward: Callable[[Tensor], Tensor]) -> Tensor:
        with self.as_scored():
            return forward(self.normalised([image.pixels for image in images])).cpu()

    def normalised(self, pixels: list[np.ndarray]) -> Tensor:
        return self.preprocessing.normalise(torch.from_numpy(np.stack(pixels)).to(self.device))

    def decoded(self, refs: list[ImageRef], unreadable: list[str] | None = None) -> Iterator[list[Decoded]]:
        """In batches, which threads prepare ahead. With a list for the `unreadable`, those are named and left out."""
        decoder = self.preprocessing.decoder

        def decode(batch: list[ImageRef]) -> tuple[list[Decoded], Faults]:
            images, faults = [], Faults()
            for ref in batch:
                with faults.noted():
                    images.append(Decoded(ref, decoder(ref)))
            return images, faults

        size = self.batch_size
        batches = [refs[start : start + size] for start in range(0, len(refs), size)]
        ahead = mapped_ahead(decode, batches, workers_for(self.device, True)) if batches[1:] else map(decode, batches)
        for images, faults in ahead:
            if unreadable is None:
                faults.raise_any()
            else:
                unreadable += map(str, faults.errors)
            if images:
                yield images

    @property
    def batch_size(self) -> int:
        """On a CPU, a batch whose activations stay in the cache is faster than a larger one."""
        if self.preprocessing.fit == "original":
            return 1
        pixels = math.prod(self.preprocessing.size)
        return max(1, min(MOST_IN_A_BATCH, PIXELS_IN_A_BATCH[self.device == "cpu"] // pixels))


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
