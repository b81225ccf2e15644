"""Metrics, as functions of predictions and labels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any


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
    # For sentences. By default the metric's name, with spaces. It may hold `{positive}` and `{specificity}`.
    label: str | None = None
    range: tuple[float, float] = (-math.inf, math.inf)
    # Whether a useless model scores well, as a constant one does on a gap. A search by it then guards the main metric.
    needs_guard: bool = False
    # False for a property of the model alone, whose interval has only the seeds to cover.
    uses_items: bool = True
    # Whether its interval takes minutes, and so is computed only for a verdict.
    costly: bool = False
    # Whether it compares or averages groups. Then `NAME.COLUMN` is the same metric over the groups of one column.
    over_groups: bool = False
    # Of such a metric: the one that it takes of each group, and that a group's loss is measured in.
    of_each_group: str | None = None
    # The metrics that a gain in it is often paid with. They stand beside its verdict.
    beside: tuple[str, ...] = ()

    @classmethod
    def rate(cls, label: str | None = None, direction: Direction = Direction.HIGHER, **traits: Any) -> "Metric":
        return cls(direction, label, (0, 1), **traits)

    @property
    def is_rate(self) -> bool:
        return self.range == (0, 1)

    @property
    def is_gap(self) -> bool:
        return self.over_groups and self.direction is Direction.LOWER

    @property
    def sign(self) -> int:
        return self.direction.sign


class MetricTable(dict[str, Metric]):
    """A task's metrics by name. It also answers for `NAME.COLUMN`, which it does not list."""

    def __contains__(self, name: object) -> bool:
        base, _, column = str(name).partition(".")
        return super().__contains__(name) or (bool(column) and base in self and self[base].over_groups)

    def __missing__(self, name: str) -> Metric:
        if name not in self:
            raise KeyError(name)
        base, _, column = name.partition(".")
        return replace(self[base], label=f"{self[base].label or base.replace('_', ' ')} by {column}")


def distinct_metrics(names: Collection[str]) -> list[str]:
    """With one group column, `NAME.COLUMN` only repeats `NAME`, and is left out."""
    by_column = {name for name in names if "." in name and name.partition(".")[0] in names}
    one_column = len({name.partition(".")[2] for name in by_column}) == 1
    return [name for name in names if not (one_column and name in by_column)]


@dataclass(frozen=True)
class Breakdown:
    """A score that a task gives for each class, or for each group."""

    label: str
    by_group: bool = False
    direction: Direction = Direction.HIGHER
    # Whether it is the main score of a class or group, which reports draw. A class that falls in it is harmed.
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
