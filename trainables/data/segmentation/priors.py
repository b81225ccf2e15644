"""Where each class tends to lie in the training masks."""

import numpy as np
from PIL import Image

from trainables.data.segmentation.dataset import Masked
from trainables.pictures import spread

MASKS_FOR_PRIORS = 500


def position_priors(train: Masked, classes: int, size: tuple[int, int]) -> np.ndarray:
    """For each class, how often it is at each position of the training masks: (classes, height, width)."""
    refs, counts = train.masks.take(spread(len(train.masks), MASKS_FOR_PRIORS)).refs, np.zeros((256, *size))
    rows, columns = np.indices(size)
    for ref in refs:
        mask = Image.fromarray(train.decoder(ref)[..., 0]).resize(size[::-1], Image.Resampling.NEAREST)
        counts[np.asarray(mask), rows, columns] += 1
    return counts[:classes] / len(refs)
