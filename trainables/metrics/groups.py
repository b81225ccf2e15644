"""Scores by group, and gaps between groups. With many classes, a gap is the largest, each class against the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainables.conventions import sorted_names
from trainables.metrics.estimate import Blocks, Estimate, defined_mean

GAPS = ("demographic_parity_gap", "equalised_odds_gap")
GROUP_METRICS = ("worst_group_accuracy", "mean_group_accuracy", *GAPS)
SHUFFLES = 100


@dataclass(frozen=True)
class Grouping:
    """One way to divide the items into groups."""

    names: list[str]
    # Each item's position in `names`, or -1 where its group is unknown.
    members: np.ndarray

    def with_classes(self, labels: np.ndarray, classes: list[str]) -> "Grouping":
        names = [f"{label} | {name}" for label in classes for name in self.names]
        return Grouping(names, np.where(self.members < 0, -1, labels * len(self.names) + self.members))


def groupings(columns: Mapping[str, np.ndarray], values: Sequence[Sequence[str]]) -> dict[str, Grouping]:
    """One for each column, and last their intersection. `values` are the columns' combinations. "" is unknown."""
    found, order = {}, []
    for place, (column, cells) in enumerate(columns.items()):
        names = sorted_names(combination[place] for combination in values if combination[place])
        order.append({name: number for number, name in enumerate(names)})
        members = np.array([order[-1].get(cell, -1) for cell in cells.tolist()], np.int64)
        found[column] = Grouping([f"{column}={name}" for name in names] if len(columns) > 1 else names, members)
    if len(columns) > 1:
        parts = list(found.values())
        known = sorted(tuple(map(dict.__getitem__, order, each)) for each in values if all(each))
        numbers = {combination: number for number, combination in enumerate(known)}
        names = [" & ".join(part.names[number] for part, number in zip(parts, each, strict=True)) for each in known]
        rows = zip(*(part.members.tolist() for part in parts), strict=True)
        found[" & ".join(columns)] = Grouping(names, np.array([numbers.get(row, -1) for row in rows], np.int64))
    return found


def group_accuracy(right: np.ndarray, grouping: Grouping, blocks: Blocks) -> Estimate:
    hits, sizes = (blocks.totals(grouping.members, len(grouping.names), weights) for weights in (right, None))
    return Estimate.of_hits(hits, sizes, grouping.names)


def class_rates(
    predicted: np.ndarray, labels: np.ndarray, classes: int, grouping: Grouping, blocks: Blocks
) -> tuple[Estimate, Estimate, Estimate]:
    """By group and class: how often it is predicted, its true-positive rate, and its false-positive rate."""

    def totals(of: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        cells = np.where(grouping.members < 0, -1, grouping.members * classes + of)
        return blocks.totals(cells, len(grouping.names) * classes, weights).reshape(-1, len(grouping.names), classes)

    claimed, present, hits = totals(predicted), totals(labels), totals(labels, predicted == labels)
    sizes = np.broadcast_to(present.sum(2, keepdims=True), present.shape)
    return (
        Estimate.of_hits(claimed, sizes),
        Estimate.of_hits(hits, present),
        Estimate.of_hits(claimed - hits, sizes - present),
    )


def gap_estimates(selection: Estimate, true_positive: Estimate, false_positive: Estimate) -> dict[str, Estimate]:
    """From `class_rates`. A rate with no images makes no gap."""
    assert true_positive.sizes is not None and false_positive.sizes is not None
    rates = np.concatenate([true_positive.values, false_positive.values], 2)
    sizes = np.concatenate([true_positive.sizes, false_positive.sizes], 2)
    parity = Estimate(selection.values, selection.sizes, True, _widest_gap)
    return dict(zip(GAPS, (parity, Estimate(rates, sizes, True, _widest_gap)), strict=True))


def rate_by_group(rates: Estimate, names: list[str]) -> Estimate:
    """From one of `class_rates`: the second class's if there are two, and otherwise the mean over classes."""
    assert rates.sizes is not None
    chosen = slice(1, 2) if rates.values.shape[2] == 2 else slice(None)
    return Estimate(defined_mean(rates.values[..., chosen]), rates.sizes[..., chosen].sum(2), True, names=names)


def gaps_by_chance(
    predicted: np.ndarray, labels: np.ndarray, classes: int, grouping: Grouping, units: np.ndarray
) -> dict[str, float]:
    """The mean gaps with the groups shuffled: freely for parity, and within each class for equalised odds.

    Where each unit lies in one group, whole units are shuffled.
    """
    known = grouping.members >= 0
    predicted, labels, members = predicted[known], labels[known], grouping.members[known]
    _, first, unit_of = np.unique(units[known], return_index=True, return_inverse=True)
    if (members[first][unit_of] != members).any():
        first = unit_of = np.arange(len(members))
    random, blocks, means = np.random.default_rng(0), Blocks.none(len(members)), {}
    for gap, strata in zip(GAPS, (np.zeros(len(first)), labels[first]), strict=True):
        # NumPy sorts small integers in linear time.
        strata = strata.astype(np.min_scalar_type(classes))
        gaps, shuffled, places = [], members[first], strata.argsort(kind="stable")
        for _ in range(SHUFFLES):
            order = random.permutation(len(first))
            shuffled[places] = shuffled[order[strata[order].argsort(kind="stable")]]
            rates = class_rates(predicted, labels, classes, Grouping(grouping.names, shuffled[unit_of]), blocks)
            gaps.append(gap_estimates(*rates)[gap].score)
        means[gap] = float(defined_mean(np.array(gaps)))
    return means


def each_group(
    estimates: Callable[[np.ndarray], dict[str, Estimate]], divisions: Sequence[Grouping], blocks: Blocks
) -> dict[str, Estimate]:
    """`estimates(rows)` within every group, under names that start with `group_`."""
    rows = [each.members == number for each in divisions for number in range(len(each.names))]
    names, found = [name for each in divisions for name in each.names], [*map(estimates, rows)]
    sizes = np.stack([blocks.take(members).sizes() for members in rows], 1)
    return {
        f"group_{key}": Estimate(
            np.stack([each[key].values for each in found], 1), sizes, reduce=first.reduce, names=names
        )
        for key, first in found[0].items()
    }


def joined(parts: Sequence[Estimate]) -> Estimate:
    """Several groupings' scores as one list."""
    values = np.concatenate([part.values for part in parts], 1)
    sizes = np.concatenate([part.sizes for part in parts if part.sizes is not None], 1)
    return Estimate(values, sizes, parts[0].counts_hits, names=[name for part in parts for name in part.names or ()])


def _widest_gap(rates: np.ndarray) -> np.ndarray:
    """A rate that only one group has is no sign that the groups are served alike."""
    gaps = np.fmax.reduce(rates, -2) - np.fmin.reduce(rates, -2)
    return np.fmax.reduce(np.where((~np.isnan(rates)).sum(-2) > 1, gaps, np.nan), -1)
