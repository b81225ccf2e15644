"""Metrics, as functions of predictions and labels."""

import math
from dataclasses import dataclass
from enum import Enum


class Direction(Enum):
    HIGHER = "higher"
    LOWER = "lower"

    @property
    def sign(self) -> int:
        """Multiplying by this makes larger mean better."""
        return 1 if self is Direction.HIGHER else -1


@dataclass(frozen=True)
class Metric:
    """What a task says about one of its metrics."""

    direction: Direction
    # For sentences. By default the metric's name, with spaces.
    label: str | None = None
    range: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def rate(cls, label: str | None = None, direction: Direction = Direction.HIGHER) -> "Metric":
        return cls(direction, label, (0, 1))

    @property
    def sign(self) -> int:
        return self.direction.sign


@dataclass(frozen=True)
class Breakdown:
    """A score that a task gives for each class, or for each group."""

    label: str
    by_group: bool = False


# The highest class probability for the zero input. Every built-in task with logits has it.
BLANK_METRIC = {"blank_top_probability": Metric.rate(direction=Direction.LOWER)}
