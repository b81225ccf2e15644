"""Thresholds by group, after Delaney et al., "OxonFair: A Flexible Toolkit for Algorithmic Fairness", NeurIPS 2024."""

from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.config import Share
from trainables.errors import InputError
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.validation import Section

SHIFTS_TRIED = 41
MOST_ROUNDS = 10


class GroupThresholds(Correction):
    """For two classes: after training, shifts the decision for each group, which it guesses from the features."""

    title = "Thresholds by group"

    class Settings(Section):
        gap: Literal["equalised_odds", "demographic_parity"] = "equalised_odds"
        # The shifts give the best balanced accuracy with a gap of at most this, or else the smallest gap.
        at_most: Share = 0.02

    settings: Settings
    search_space: ClassVar = {"at_most": {"low": 0.0, "high": 0.2}}

    def needs(self) -> set[str]:
        return {"linear_head", "fit_part", "fit_attributes"}

    def check(self, context: Context) -> None:
        assert context.class_counts is not None
        if len(context.class_counts) != 2:
            raise InputError(f"a threshold needs 2 classes, and there are {len(context.class_counts)}.")

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        from sklearn.linear_model import Ridge

        fit = trained.features("fit")
        source = fit if context.attributes is None else trained.features("train")
        assert fit.attributes is not None and source.attributes is not None
        known, groups = source.attributes >= 0, int(max(fit.attributes.max(), source.attributes.max())) + 1
        # The guess is linear, so that it can become part of the head.
        guess = Ridge().fit(source.values[known].double().numpy(), np.eye(groups)[source.attributes[known]])
        slopes, intercepts = (torch.from_numpy(each).float() for each in (guess.coef_, guess.intercept_))
        margins = F.linear(fit.values, *head).diff()[:, 0]
        shifts = self._shifts(margins, F.linear(fit.values, slopes, intercepts), fit.labels, fit.attributes)
        signs = torch.tensor([-0.5, 0.5])
        return Head(head.weight + signs[:, None] * (shifts @ slopes), head.bias + signs * (shifts @ intercepts))

    def _shifts(self, margins: Tensor, guesses: Tensor, labels: Tensor, attributes: Tensor) -> Tensor:
        """From each of several shifts for all, one group's is changed at a time while that helps."""

        def rank(shifts: Tensor) -> tuple[float, float]:
            return self._rank(margins + guesses @ shifts > 0, labels, attributes)

        def improved(shifts: Tensor) -> Tensor:
            for _ in range(MOST_ROUNDS):
                before = shifts
                for direction in torch.eye(len(shifts)):
                    shifts = min(shifts + steps[:, None] * direction, key=rank)
                if shifts.equal(before):
                    break
            return shifts

        # The smallest first, so that a tie changes nothing.
        steps = torch.linspace(-1, 1, SHIFTS_TRIED) ** 3 * margins.abs().max()
        steps = steps[steps.abs().argsort(stable=True)]
        starts = [0.0, *(-margins.quantile(torch.linspace(0.1, 0.9, 9))).tolist()]
        return min((improved(torch.full(guesses.shape[1:], start)) for start in starts), key=rank)

    def _rank(self, positive: Tensor, labels: Tensor, attributes: Tensor) -> tuple[float, float]:
        def gap(rows: Tensor) -> float:
            rows = rows & (attributes >= 0)
            sizes = attributes[rows].bincount()
            rates = (attributes[rows].bincount(positive[rows].double()) / sizes)[sizes > 0]
            return float(rates.max() - rates.min()) if len(rates) else 0.0

        found = max(gap(labels == 0), gap(labels == 1)) if self.settings.gap == "equalised_odds" else gap(labels >= 0)
        accuracy = sum(float((positive[labels == label] == label).double().mean()) for label in labels.unique())
        return max(0.0, found - self.settings.at_most), -accuracy
