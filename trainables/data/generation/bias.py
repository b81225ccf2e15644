"""Building a biased set and a balanced reference from labelled images."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, PositiveFloat, PositiveInt, model_validator

from trainables.data.intake import intake
from trainables.errors import InputError, suggestion
from trainables.validation import Section

# The paper's CelebA settings: the attributes, each group's biased images, and the images set aside from each group.
CELEBA_SETTINGS = {
    "0.9": (("Male",), (60_756, 6_751), 33_753),
    "0.8": (("Male",), (54_006, 13_501), 33_753),
    "multi": (("Black_Hair", "Male"), (26_216, 24_878, 3_784, 5_122), 15_000),
}


class Bias(Section):
    # By class: its share of the biased set. Other classes are left out.
    shares: dict[str, PositiveFloat] | None = None
    celeba: (
        Annotated[Literal["0.9", "0.8", "multi"], BeforeValidator(str, Literal["0.9", "0.8", "multi"] | float)] | None
    ) = None
    size: PositiveInt | None = None
    # The size of the reference, as a share of the biased set's.
    reference: PositiveFloat = 0.25

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.shares is None) == (self.celeba is None):
            raise ValueError("give either `shares`, by class, or `celeba`, one of the paper's settings.")
        if self.shares is not None and (len(self.shares) < 2 or abs(sum(self.shares.values()) - 1) > 0.011):
            raise ValueError(f"shares must cover 2 or more classes and sum to 1, got {self.shares}.")
        if self.celeba and (self.size or self.reference > 1):
            raise ValueError("the paper's settings fix the size, and take a reference of at most 1.")
        return self


def chosen_classes(bias: Bias, classes: list[str]) -> list[int]:
    for name in bias.shares or ():
        if name not in classes:
            raise InputError(f"data.bias.shares: there is no class '{name}'. {suggestion(name, classes)}")
    return [number for number, name in enumerate(classes) if bias.shares is None or name in bias.shares]


def by_shares(bias: Bias, names: list[str], pools: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each group, its biased rows and its reference rows."""
    assert bias.shares is not None
    shares = np.array([bias.shares[name] for name in names]) / sum(bias.shares.values())
    largest = int(
        min(len(pool) / (share + bias.reference / len(pools)) for pool, share in zip(pools, shares, strict=True))
    )
    size = bias.size or largest
    if size > largest:
        raise InputError(f"data.bias.size: {size} is more than the data has. Use {largest} or less.")
    each, counts = int(size * bias.reference / len(pools)), np.floor(size * shares + 1e-9).astype(int)
    # Taken from opposite ends, so that the biased set does not depend on the reference's size.
    return [pool[:count] for pool, count in zip(pools, counts, strict=True)], [pool[::-1][:each] for pool in pools]


def as_in_the_paper(bias: Bias, pools: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Within each group, in file order, the reference comes from the first images and the biased set follows."""
    assert bias.celeba is not None
    _, counts, set_aside = CELEBA_SETTINGS[bias.celeba]
    scale = min(1, *(len(pool) / (set_aside + count) for pool, count in zip(pools, counts, strict=True)))
    if scale < 1:
        intake().note(f"This is not all of CelebA, so the sets are {scale:.2%} of the paper's sizes.")
    start = int(set_aside * scale)
    biased = [pool[start : start + int(count * scale)] for pool, count in zip(pools, counts, strict=True)]
    return biased, [pool[: int(start * bias.reference)] for pool in pools]
