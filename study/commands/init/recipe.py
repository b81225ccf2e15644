"""A first set of arms for a data set, and what `init` says about its classes."""

from typing import Any

from trainables.data.classification.dataset import ClassificationData
from trainables.data.dataset import SplitData, TaskData


def first_search(data: TaskData) -> dict[str, Any]:
    """The sections of a study file that a task's recipe leaves open."""
    return {"arms": _arms(data), "search": {"trials": 8}, "confirm": {"seeds": 5}}


def rates_around(lr: float) -> dict[str, Any]:
    """A range of learning rates, which gives the baseline a search of its own."""
    return {"low": float(f"{lr / 4:.2g}"), "high": float(f"{lr * 4:.2g}"), "log": True}


def imbalance(data: TaskData) -> str | None:
    if not isinstance(data, SplitData):
        return None
    counts = data.counts("train")
    if counts.min() == counts.max():
        return f"{len(counts)} classes, each with {counts[0]} training {data.counted}s."
    most, least = (f"{data.classes[place]} ({counts[place]})" for place in (counts.argmax(), counts.argmin()))
    ratio = f"{counts.max() / counts.min():.3g} to 1" if counts.min() else "unbounded"
    return f"{len(counts)} classes. Their imbalance in training {data.counted}s is {ratio}, from {most} to {least}."


def _arms(data: TaskData) -> dict[str, Any]:
    """Zero input, and two or three rivals that fit the data."""
    rivals = {"decoupled": "spectral_decoupling", "mixed": "mixup"}
    if not isinstance(data, SplitData):
        rivals = {"decoupled": "spectral_decoupling", "adjusted": "logit_adjust"}
    elif data.counted == "pixel":
        rivals = {"dice": "dice", "weighted": "class_weights"}
    elif not isinstance(data, ClassificationData):
        rivals = {"asymmetric": "asymmetric", "balanced": "distribution_balanced"}
    else:
        skewed = data.counts("train").max() > 2 * data.counts("train").min()
        if data.groups and "train" in data.groups.finest:
            second = {"balanced": "bias_balanced"} if data.groups.by_class else {"gap": "gap_penalty"}
            rivals = {"dro": "group_dro"} | second | ({"adjusted": "logit_adjust"} if skewed else {})
        elif skewed:
            rivals = {"adjusted": "logit_adjust", "weighted": "class_weights"}
    return {name: {method: {}} for name, method in ({"zut": "zero_input"} | rivals).items()}
