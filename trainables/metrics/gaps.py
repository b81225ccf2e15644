"""A classifier's worst groups and gaps. With many classes, a gap is the largest, each class against the rest."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trainables.metrics import GROUP_BREAKDOWNS, Direction, Metric
from trainables.metrics.estimate import Blocks, Estimate, defined_mean
from trainables.metrics.groups import Grouping, each_group, group_accuracy, joined
from trainables.metrics.labels import Labels
from trainables.metrics.probabilities import auroc, ranking_scores, single_label_estimates


def _gap(label: str | None = None, of_each_group: str | None = None) -> Metric:
    return Metric.rate(label, Direction.LOWER, needs_guard=True, over_groups=True, of_each_group=of_each_group)


GROUP_METRICS = {
    "worst_group_accuracy": Metric.rate("worst-group accuracy", over_groups=True, of_each_group="accuracy"),
    "mean_group_accuracy": Metric.rate(over_groups=True, of_each_group="accuracy"),
    "worst_group_auroc": Metric.rate("worst-group AUROC", over_groups=True, of_each_group="auroc"),
    "demographic_parity_gap": _gap(),
    "equalised_odds_gap": _gap(),
    "sensitivity_gap": _gap("gap in sensitivity for {positive}", "sensitivity"),
    "auroc_gap": _gap("AUROC gap", "auroc"),
}


def group_estimates(
    labels: Labels, groupings: Mapping[str, Grouping], by_class: bool, blocks: Blocks, names: Set[str]
) -> dict[str, Estimate]:
    """A plain name is over the last of the `groupings`, which is the finest, and `NAME.COLUMN` over that column."""
    cells = [_Cells(labels, grouping, by_class, blocks) for grouping in groupings.values()]
    wanted = {name.partition(".")[0] for name in names} & GROUP_METRICS.keys()
    metrics = [each.metrics(wanted) for each in cells]
    found = dict(metrics[-1])
    for column, of_column in zip(list(groupings)[:-1] or groupings, metrics, strict=False):
        found |= {f"{name}.{column.removeprefix('group.')}": each for name, each in of_column.items()}
    if "group_accuracy" in names:
        found["group_accuracy"] = joined([each.accuracy for each in cells])
    if names & GROUP_BREAKDOWNS.keys():
        found["group_true_positive_rate"] = joined([each.by_group(each.true_positive) for each in cells])
        found["group_false_positive_rate"] = joined([each.by_group(each.false_positive) for each in cells])
        if (p := labels.probabilities) is not None:
            found |= each_group(
                lambda rows: single_label_estimates(p[rows], labels.true[rows], labels.classes, blocks.take(rows)),
                list(groupings.values()),
                blocks,
            )
    return found


@dataclass(frozen=True)
class _Cells:
    """The items of one grouping by class and group, which are the last two axes of its rates."""

    labels: Labels
    grouping: Grouping
    by_class: bool
    blocks: Blocks

    def metrics(self, wanted: Set[str]) -> dict[str, Estimate]:
        found, positive = dict[str, Estimate](), self.labels.positive
        if wanted & {"worst_group_accuracy", "mean_group_accuracy"}:
            large = self.accuracy.without(self.small.ravel() if self.by_class else self.small_groups)
            found |= {"worst_group_accuracy": large.lowest(), "mean_group_accuracy": self.accuracy.mean()}
        if "demographic_parity_gap" in wanted:
            names = self.grouping.names * len(self.labels.classes)
            rates = Estimate.of_hits(self.claimed, self.group_sizes, names)
            found["demographic_parity_gap"] = rates.without(np.broadcast_to(self.small_groups, self.shape)).widest_gap()
        if "equalised_odds_gap" in wanted:
            found["equalised_odds_gap"] = self._odds().widest_gap()
        if "sensitivity_gap" in wanted and positive is not None:
            names = self.cells.names[positive * self.shape[1] :][: self.shape[1]]
            rates = Estimate.of_hits(self.hits[:, positive], self.present[:, positive], names)
            found["sensitivity_gap"] = rates.without(self.small[positive]).widest_gap()
        if wanted & {"worst_group_auroc", "auroc_gap"} and self.labels.probabilities is not None:
            by_group = self._auroc(self.labels.probabilities)
            found |= {"worst_group_auroc": by_group.lowest(), "auroc_gap": by_group.widest_gap()}
        return found

    def by_group(self, rates: Estimate) -> Estimate:
        """The positive class's rate, or without one the mean over classes."""
        assert rates.sizes is not None
        chosen = slice(None) if self.labels.positive is None else [self.labels.positive]
        values = defined_mean(rates.values[:, chosen].swapaxes(1, 2))
        return Estimate(values, rates.sizes[:, chosen].sum(1), counts_hits=True, names=self.grouping.names)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels.classes), len(self.grouping.names)

    @cached_property
    def cells(self) -> Grouping:
        return self.grouping.with_classes(self.labels.true, self.labels.classes)

    @cached_property
    def accuracy(self) -> Estimate:
        right = self.labels.predicted == self.labels.true
        return group_accuracy(right, self.cells if self.by_class else self.grouping, self.blocks)

    @cached_property
    def present(self) -> np.ndarray:
        return self._totals(self.labels.true)

    @cached_property
    def claimed(self) -> np.ndarray:
        return self._totals(self.labels.predicted)

    @cached_property
    def hits(self) -> np.ndarray:
        return self._totals(self.labels.true, self.labels.predicted == self.labels.true)

    @property
    def group_sizes(self) -> np.ndarray:
        return np.broadcast_to(self.present.sum(1, keepdims=True), self.present.shape)

    @property
    def true_positive(self) -> Estimate:
        return Estimate.of_hits(self.hits, self.present, self.cells.names)

    @property
    def false_positive(self) -> Estimate:
        return Estimate.of_hits(self.claimed - self.hits, self.group_sizes - self.present)

    @cached_property
    def small_groups(self) -> np.ndarray:
        return self.labels.too_small(self.grouping.members, self.shape[1])

    @cached_property
    def small(self) -> np.ndarray:
        return self.labels.too_small(self.cells.members, len(self.cells.names)).reshape(self.shape)

    @cached_property
    def few_negatives(self) -> np.ndarray:
        """By class and group, whether the group has too few units with an image of another class."""
        labels, members = self.labels, self.grouping.members
        cells = self.cells.members
        if labels.units is not None:
            # A unit with images of several classes has a negative for every class.
            _, pair = np.unique(labels.units * (self.shape[1] + 1) + members + 1, return_inverse=True)
            classes = np.bincount(np.unique(pair * self.shape[0] + labels.true) // self.shape[0])
            cells = np.where(classes[pair] > 1, -1, cells)
        only_positive = labels.count_units(cells, len(self.cells.names)).reshape(self.shape)
        return labels.count_units(members, self.shape[1]) - only_positive < labels.fewest_units

    def _totals(self, classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        cells = np.where(self.grouping.members < 0, -1, classes * self.shape[1] + self.grouping.members)
        return self.blocks.totals(cells, self.shape[0] * self.shape[1], weights).reshape(-1, *self.shape)

    def _odds(self) -> Estimate:
        true, false = self.true_positive.without(self.small), self.false_positive
        # With two classes, each one's false-positive rate is the other's true-positive rate, taken from 1.
        if self.shape[0] == 2:
            return true
        values = np.concatenate([true.values, np.where(self.few_negatives, np.nan, false.values)], 1)
        return replace(true, values=values, sizes=np.concatenate([self.present, self.group_sizes - self.present], 1))

    def _auroc(self, probabilities: np.ndarray) -> Estimate:
        """Each group's mean over the same classes: those that are large enough in every group that has such a class."""
        large = ~self.small & ~self.few_negatives
        groups = large.any(0)
        classes = np.flatnonzero(large[:, groups].all(1) & groups.any())[: 1 if self.shape[0] == 2 else None]
        values = np.full((len(self.present), self.shape[1]), np.nan)
        scores = {label: ranking_scores(probabilities, label) for label in classes}
        for group in np.flatnonzero(groups) if scores else ():
            rows = self.grouping.members == group
            true, blocks = self.labels.true[rows], self.blocks.take(rows)
            values[:, group] = np.mean([auroc(each[rows], true == label, blocks) for label, each in scores.items()], 0)
        # An AUROC is about as precise as a rate among the rarer of its positives and negatives.
        sizes = np.minimum(self.present, self.group_sizes - self.present)[:, classes].sum(1)
        partial = self.shape[0] > 2 and len(classes) < self.present[0].any(1).sum()
        return Estimate(
            values,
            sizes,
            too_small=self.true_positive.without(self.small).too_small,
            only_classes=[self.labels.classes[label] for label in classes] if partial else [],
            ranks=True,
        )
