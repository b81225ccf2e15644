"""Metrics, as functions of predictions and labels."""

from enum import Enum


class Direction(Enum):
    HIGHER = "higher"
    LOWER = "lower"

    @property
    def sign(self) -> int:
        """Multiplying by this makes larger mean better."""
        return 1 if self is Direction.HIGHER else -1
