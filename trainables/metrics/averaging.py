"""Scores by class, where NaN marks a class that the data leaves undefined."""

import numpy as np


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)


def rates(hits: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """The share of hits in each of `count` classes or groups."""
    return ratio(np.bincount(members[hits], minlength=count), np.bincount(members, minlength=count))


def defined_mean(scores: np.ndarray) -> float | None:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else None


def by_name(names: list[str], scores: np.ndarray) -> dict[str, float | None]:
    return {name: None if np.isnan(score) else float(score) for name, score in zip(names, scores, strict=True)}
