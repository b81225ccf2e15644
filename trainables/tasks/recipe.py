"""A reasonable first model and schedule for a data set, which each task adapts for `fairtrial init`."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from trainables.data.images import ImageList

# Up to this side, images train a small network from scratch. Larger ones need pretrained weights to get anywhere.
SMALL_SIDE = 64


@runtime_checkable
class HasRecipe(Protocol):
    @staticmethod
    def recipe(data: Any) -> dict[str, Any]:
        """The sections of a first study file for the task's data."""


def recipe_for(images: ImageList) -> dict[str, Any]:
    """Sections of a study file, for these training images."""
    small = max(images.median_size) <= SMALL_SIDE
    # At least 8 steps an epoch where there are images enough.
    batch = int(2 ** np.clip(np.floor(np.log2(len(images) / 8)), 3, 7 if small else 5))
    return {
        "data": {},
        "model": {"name": "small_cnn" if small else "resnet18.a1_in1k"},
        "train": {"epochs": 10, "batch_size": batch} | ({} if small else {"optimizer": "adamw", "lr": 3e-4}),
    }
