"""Gaps between groups. With more than two classes, a gap is the largest over the classes, each against the rest."""

import numpy as np

from trainables.metrics.averaging import rates
from trainables.storage.run_folder import Metrics

GROUP_METRICS = ("worst_group_accuracy", "mean_group_accuracy", "demographic_parity_gap", "equalised_odds_gap")


def group_metrics(predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray, attributes: np.ndarray) -> Metrics:
    """Accuracy goes by `groups` and the gaps by `attributes`. They differ where groups are split by class too."""
    accuracies = rates(predicted == labels, groups, groups.max() + 1)
    parity, odds = [], []
    for label in np.unique(np.concatenate([predicted, labels])):
        claimed, true = predicted == label, labels == label
        parity.append(_gap(claimed, attributes))
        odds += [_gap(claimed[rows], attributes[rows]) for rows in (true, ~true) if rows.any()]
    scores = (np.nanmin(accuracies), np.nanmean(accuracies), max(parity), max(odds))
    return dict(zip(GROUP_METRICS, map(float, scores), strict=True))


def _gap(claimed: np.ndarray, attributes: np.ndarray) -> float:
    """Between the highest and the lowest rate. An attribute with no rows has no rate."""
    by_attribute = rates(claimed, attributes, attributes.max() + 1)
    return np.nanmax(by_attribute) - np.nanmin(by_attribute)
