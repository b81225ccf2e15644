"""A reasonable first model and schedule for a data set, which each task adapts for `fairtrial init`."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from trainables.data.images import ImageList

# Up to this side, images train a small network from scratch. Larger ones need pretrained weights to get anywhere.
SMALL_SIDE = 64


@runtime_checkable
class HasRecipe(Protocol):
    @staticmethod
    def recipe(data: Any) -> dict[str, Any]:
        """The sections of a first study file for the task's data."""


def recipe_for(images: ImageList, strong_augmentation: dict[str, Any]) -> dict[str, Any]:
    """Sections of a study file, for these training images and this machine."""
    small = max(images.median_size) <= SMALL_SIDE
    # At least 8 steps an epoch where there are images enough.
    batch = int(2 ** np.clip(np.floor(np.log2(len(images) / 8)), 3, 7 if small else 5))
    train: dict[str, Any] = {"epochs": 10, "batch_size": batch}
    if small:
        return {"data": {}, "model": {"name": "small_cnn"}, "train": train}
    train |= {"optimizer": "adamw", "weight_decay": 0.05, "decay_norms_and_biases": False}
    if not torch.cuda.is_available():
        model = {"name": "resnet18.a1_in1k", "freeze": "backbone"}
        return {"data": {}, "model": model, "train": train | {"lr": 3e-3, "augment": {"flip": True}}}
    train |= {"lr": 3e-4, "warmup_epochs": 1, "augment": {"flip": True} | strong_augmentation}
    return {"data": {}, "model": {"name": "resnet50.a1_in1k"}, "train": train}
