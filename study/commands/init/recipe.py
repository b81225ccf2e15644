"""A reasonable first model, schedule and set of arms for a data set."""

from typing import Any

import numpy as np

from trainables.data.classification.dataset import ClassificationData
from trainables.data.dataset import SplitData, TaskData
from trainables.data.images import ImageList
from trainables.data.reid.dataset import ReidData

# Up to this side, images train a small network from scratch. Larger ones need pretrained weights to get anywhere.
SMALL_SIDE = 64
PRETRAINED = {"name": "resnet18.a1_in1k"}
SEGMENTATION_SIDES = (512, 384)


def recipe(task: str, data: TaskData) -> dict[str, Any]:
    """Sections of a study file."""
    images = _training_images(data)
    height, width = images.median_size
    small = max(height, width) <= SMALL_SIDE
    # At least 8 steps an epoch where there are images enough.
    batch = int(2 ** np.clip(np.floor(np.log2(len(images) / 8)), 3, 7 if small else 5))
    train: dict[str, Any] = {"epochs": 10, "batch_size": batch} | ({} if small else {"optimizer": "adamw", "lr": 3e-4})
    sections = {
        "data": {},
        "model": {"name": "small_cnn"} if small else PRETRAINED,
        "train": train,
        "arms": _arms(data),
        "search": {"trials": 8},
        "confirm": {"seeds": 5},
    }
    if task == "segmentation":
        train["batch_size"] = 8
        scale = min(1, SEGMENTATION_SIDES[0] / max(height, width), SEGMENTATION_SIDES[1] / min(height, width))
        sections["data"] = {"size": [min(256, round(side * scale)) for side in (height, width)]}
        if images.sizes.max() > SEGMENTATION_SIDES[0]:
            sections["data"]["fit_within"] = list(SEGMENTATION_SIDES)
    if isinstance(data, ReidData) and max(height, width) > 256:
        sections["data"] = {"size": [256, 128]}
    if isinstance(data, ReidData) and not data.scorable_queries("validation", "_clothes_changing"):
        sections["search"]["metric"] = "rank1"
    return sections


def imbalance(data: TaskData) -> str | None:
    if not isinstance(data, SplitData):
        return None
    counts = data.counts("train")
    most, least = (f"{data.classes[place]} ({counts[place]})" for place in (counts.argmax(), counts.argmin()))
    ratio = f"{counts.max() / counts.min():.3g} to 1" if counts.min() else "unbounded"
    return f"{len(counts)} classes. Their imbalance in training {data.unit}s is {ratio}, from {most} to {least}."


def _training_images(data: TaskData) -> ImageList:
    if isinstance(data, ReidData):
        return data.train.frames
    assert isinstance(data, SplitData)
    return data.splits["train"].images


def _arms(data: TaskData) -> dict[str, Any]:
    arms: dict[str, Any] = {"zut": {"zero_input": {}}}
    if isinstance(data, ClassificationData):
        if data.counts("train").max() > 2 * data.counts("train").min():
            arms["adjusted"] = {"logit_adjust": {}}
        if data.groups and "train" in data.groups.members:
            arms["dro"] = {"group_dro": {}}
    return arms
