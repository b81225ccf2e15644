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
    # Whether a useless model scores well, as a constant one does on a gap. A search by it then guards the main metric.
    needs_guard: bool = False
    # False for a property of the model alone, whose interval has only the seeds to cover.
    uses_items: bool = True
    # Whether its interval takes minutes, and so is computed only for a verdict.
    costly: bool = False

    @classmethod
    def rate(cls, label: str | None = None, direction: Direction = Direction.HIGHER, **traits: bool) -> "Metric":
        return cls(direction, label, (0, 1), **traits)

    @property
    def is_rate(self) -> bool:
        return self.range == (0, 1)

    @property
    def sign(self) -> int:
        return self.direction.sign


@dataclass(frozen=True)
class Breakdown:
    """A score that a task gives for each class, or for each group."""

    label: str
    by_group: bool = False
    direction: Direction = Direction.HIGHER
    # Whether a fall in it is what it means for the class or group to be harmed.
    shows_harm: bool = False
    range: tuple[float, float] = (0, 1)


# The highest class probability for the zero input. Every built-in task with logits has it.
BLANK_METRIC = {"blank_top_probability": Metric.rate(direction=Direction.LOWER, needs_guard=True, uses_items=False)}

# What both tasks that label whole images give for each group, beside their own first score.
GROUP_BREAKDOWNS = {
    "group_true_positive_rate": Breakdown("true-positive rate", True),
    "group_false_positive_rate": Breakdown("false-positive rate", True, Direction.LOWER),
    "group_auroc": Breakdown("AUROC", True),
    "group_calibration_error": Breakdown("calibration error", True, Direction.LOWER),
    "group_brier": Breakdown("Brier score", True, Direction.LOWER, range=(0, 2)),
}
