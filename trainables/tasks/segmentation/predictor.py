"""Predicting a whole image's mask, in scoring and from an export."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.data.augment import resize
from trainables.data.preprocessing import Preprocessing
from trainables.data.segmentation.transforms import fitted_size
from trainables.models.semantic_fpn import bilinear
from trainables.tasks.base import finite
from trainables.tasks.predictor import ImageLike, ModelCard, Predictor, image_refs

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
        pixels = (torch.from_numpy(self.preprocessing.decoder(ref)) for ref in image_refs(images))
        within = self.card["fit_within"]
        return [segment(self.model, image, self.preprocessing, within, self.device).cpu().numpy() for image in pixels]

    def answers(self, inputs: list[Any]) -> dict[str, list[Any]]:
        return {"mask": self.predict(inputs)}


def segment(
    model: torch.nn.Module, image: Tensor, preprocessing: Preprocessing, within: tuple[int, int] | None, device: str
) -> Tensor:
    """Predict on the whole image at one scale, and answer at the image's own size."""
    height, width = fitted_size(image, within)
    inputs = preprocessing.normalise(resize(image, (height, width))[None].to(device))
    inputs = F.pad(inputs, (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE))
    best = torch.full(image.shape[:2], -torch.inf, device=device)
    answer = torch.zeros(image.shape[:2], dtype=torch.long, device=device)
    # 150 classes at the size of a photograph would take gigabytes at once.
    for number, logits in enumerate(finite(model(inputs)).split(CLASSES_AT_ONCE, 1)):
        unpadded = bilinear(logits, inputs.shape[2:])[..., :height, :width]
        highest, classes = bilinear(unpadded, image.shape[:2])[0].max(0)
        answer = torch.where(highest > best, classes + number * CLASSES_AT_ONCE, answer)
        best = torch.maximum(best, highest)
    return answer
