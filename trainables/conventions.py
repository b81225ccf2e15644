"""What models, data and study files must agree on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

# The mean and the standard deviation of each channel, on the 0-1 scale.
Statistics = tuple[tuple[float, ...], tuple[float, ...]]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# The label of a pixel that counts in no loss and no score.
VOID = 255

# Starts the name of a weights file on the Hugging Face hub.
HUB_PREFIX = "hf-hub:"


@dataclass(frozen=True)
class Expectations:
    """What a model expects of its input."""

    # Those that its pretrained weights were trained with.
    statistics: Statistics | None = None
    # The one input size that it is built for.
    size: tuple[int, int] | None = None
    # How its own preprocessing brings a whole image to that size. None is by stretching it.
    crop_share: float | None = 1.0
    bicubic: bool = False


def sorted_names(names: Iterable[str]) -> list[str]:
    """Each name once, in alphabetical order, or by value if all are numbers."""
    distinct = sorted(set(names))
    return sorted(distinct, key=int) if all(name.isdecimal() for name in distinct) else distinct


def distinct_names(descriptions: list[str]) -> list[str]:
    """Of classes such as ImageNet's, which list synonyms: the first, unless another class has that one too."""
    firsts = [each.partition(",")[0] for each in descriptions]
    counts = Counter(firsts)
    return [name if counts[name] == 1 else f"{name} ({place})" for place, name in enumerate(firsts)]
