"""Ways to divide the items into groups, and a score for each group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainables.conventions import sorted_names
from trainables.metrics.estimate import Blocks, Estimate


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


def each_group(
    estimates: Callable[[np.ndarray], dict[str, Estimate]], divisions: Sequence[Grouping], blocks: Blocks
) -> dict[str, Estimate]:
    """`estimates(rows)` within every group, under names that start with `group_`."""
    rows = [each.members == number for each in divisions for number in range(len(each.names))]
    names, found = [name for each in divisions for name in each.names], [*map(estimates, rows)]
    sizes = [blocks.take(members).sizes() for members in rows]

    def stacked(key: str) -> Estimate:
        own = [each[key] for each in found]
        behind = [whole if each.sizes is None else each.sizes for each, whole in zip(own, sizes, strict=True)]
        values = np.stack([each.values for each in own], 1)
        return Estimate(values, np.stack(behind, 1), reduce=own[0].reduce, names=names)

    return {f"group_{key}": stacked(key) for key in found[0]}


def joined(parts: Sequence[Estimate]) -> Estimate:
    """Several groupings' scores as one list."""
    values = np.concatenate([part.values for part in parts], 1)
    sizes = np.concatenate([part.sizes for part in parts if part.sizes is not None], 1)
    return Estimate(values, sizes, parts[0].counts_hits, names=[name for part in parts for name in part.names or ()])
