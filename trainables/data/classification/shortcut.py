"""Planting a colour that gives away the class in training, and says nothing about it elsewhere."""

import colorsys
from dataclasses import replace

import numpy as np

from trainables.data.classification.source import Labelled
from trainables.data.images import ImageList

MOST_COLOURS = 10


def palette(classes: int) -> dict[str, tuple[int, int, int]]:
    """Evenly spaced hues, by name. With more classes than colours, several classes share one."""
    count = min(classes, MOST_COLOURS)
    hues = {f"hue {round(360 * step / count)}": colorsys.hsv_to_rgb(step / count, 1, 1) for step in range(count)}
    return {
        name: (round(255 * red), round(255 * green), round(255 * blue)) for name, (red, green, blue) in hues.items()
    }


def coloured(split: Labelled, classes: int, strength: float | None, seed: tuple[int, int]) -> Labelled:
    """A share `strength` of each class gets its own colour and the rest the others, evenly. None is no link at all."""
    colours = list(palette(classes).values())
    random = np.random.default_rng(seed)
    chosen = np.zeros(len(split.labels), np.int64)
    for label in range(classes):
        rows = random.permutation(np.flatnonzero(split.labels == label))
        if strength is None:
            steps = np.arange(len(rows))
        else:
            misleading = len(rows) - round(strength * len(rows))
            steps = np.where(np.arange(len(rows)) < misleading, 1 + np.arange(len(rows)) % (len(colours) - 1), 0)
        chosen[rows] = (label + steps) % len(colours)
    refs = (
        replace(ref, tint=colours[colour], groups=None) for ref, colour in zip(split.images.refs, chosen, strict=True)
    )
    return Labelled(ImageList(refs), split.labels, np.array(list(palette(classes)))[chosen])
