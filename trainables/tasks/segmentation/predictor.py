"""Predicting a whole image's mask, in scoring and from an export."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.augment import resize
from trainables.data.preprocessing import Preprocessing
from trainables.data.segmentation.masks import code_of
from trainables.data.segmentation.transforms import fitted_size
from trainables.models.semantic_fpn import bilinear
from trainables.tasks.base import finite
from trainables.tasks.predictor import Decoded, ImageLike, ModelCard, Predictor, image_refs
from trainables.training.hardware import without_autotuning

SIZE_MULTIPLE = 32
CLASSES_AT_ONCE = 16


class SegmentationCard(ModelCard):
    # Each class's value in the user's masks.
    mask_values: tuple[int | str, ...]
    fit_within: tuple[int, int] | None


class Segmenter(Predictor):
    card: SegmentationCard

    def predict(self, images: Iterable[ImageLike]) -> list[np.ndarray]:
        """For each image, an array of its size that holds positions in `classes`."""
        return [self._mask(image) for batch in self.decoded(image_refs(images)) for image in batch]

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        return {"mask": self.predict(inputs)}

    def predicted(self, images: list[Decoded]) -> dict[str, Any]:
        """In the values or the colours of the masks that it was trained on."""
        by_colour = any(isinstance(value, str) for value in self.card["mask_values"])
        codes = [code_of(value, by_colour) for value in self.card["mask_values"]]
        if by_colour:
            values = np.array([list(code.to_bytes(3)) for code in codes], np.uint8)
        else:
            values = np.array(codes, np.min_scalar_type(max(codes)))
        return {"predicted": [values[self._mask(image)] for image in images]}

    def _mask(self, decoded: Decoded) -> np.ndarray:
        image = torch.from_numpy(decoded.pixels)
        pixels = resize(image, fitted_size(image, self.card["fit_within"])).to(self.device)
        with self.as_scored():
            return segment(self.model, pixels, self.preprocessing, image.shape[:2]).cpu().numpy()


def segment(model: torch.nn.Module, pixels: Tensor, preprocessing: Preprocessing, size: Sequence[int]) -> Tensor:
    """Predict on a whole image's scaled `pixels`, and answer at the image's own `size`."""
    height, width = pixels.shape[:2]
    inputs = F.pad(preprocessing.normalise(pixels[None]), (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE))
    with without_autotuning():
        outputs = finite(model(inputs))
    best = torch.full(tuple(size), -torch.inf, device=pixels.device)
    answer = torch.zeros_like(best, dtype=torch.long)
    # 150 classes at the size of a photograph would take gigabytes at once.
    for number, logits in enumerate(outputs.split(CLASSES_AT_ONCE, 1)):
        unpadded = bilinear(logits, inputs.shape[2:])[..., :height, :width]
        highest, classes = bilinear(unpadded, size)[0].max(0)
        answer = torch.where(highest > best, classes + number * CLASSES_AT_ONCE, answer)
        best = torch.maximum(best, highest)
    return answer
