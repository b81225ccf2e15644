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
    arms: dict[str, Any] = {"zut": {"zero_input": {}}}
    if isinstance(data, ClassificationData):
        if data.counts("train").max() > 2 * data.counts("train").min():
            arms["adjusted"] = {"logit_adjust": {}}
        if data.groups and "train" in data.groups.finest:
            arms["dro"] = {"group_dro": {}}
    return arms
