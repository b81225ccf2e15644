"""Deep feature reweighting. Kirichenko, Izmailov and Wilson, ICLR 2023."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from trainables.errors import InputError
from trainables.regularizers.base import Context
from trainables.regularizers.correction import Correction, Features, Head, Trained
from trainables.validation import Section


class Dfr(Correction):
    """After training, fits a new head on group-balanced held-out images, which score no trial."""

    title = "DFR"

    class Settings(Section):
        # The inverse strength of the L1 penalty.
        c: PositiveFloat = 1.0
        repeats: PositiveInt = 20

    settings: Settings
    search_space: ClassVar = {"c": {"low": 0.01, "high": 1, "log": True}}
    refits = True

    def needs(self) -> set[str]:
        return {"linear_head", "fit_part"}

    def check(self, context: Context) -> None:
        assert context.class_counts is not None and context.fit_labels is not None
        if absent := len(context.class_counts) - len(context.fit_labels.unique()):
            raise InputError(f"{absent} classes have no image in the part of validation that it fits on.")

    def correct(self, head: Head, trained: Trained, context: Context) -> Head:
        from sklearn.linear_model import LogisticRegression
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.preprocessing import StandardScaler

        fit = trained.features("fit")
        scaler = StandardScaler().fit(fit.values.double().numpy())
        values, labels = scaler.transform(fit.values.double().numpy()), fit.labels.numpy()
        random, lines = np.random.default_rng(context.seed), []
        for _ in range(self.settings.repeats):
            rows = _balanced_rows(fit, random)
            regression = LogisticRegression(
                C=self.settings.c, l1_ratio=1, solver="liblinear", random_state=context.seed
            )
            each_class = OneVsRestClassifier(regression).fit(values[rows], labels[rows]).estimators_
            lines.append([np.append(each.coef_, each.intercept_) for each in each_class])
        mean = np.mean(lines, axis=0)
        # Two classes get one regression, of the second against the first.
        mean = np.concatenate([-mean, mean]) / 2 if len(mean) == 1 else mean
        weight = mean[:, :-1] / scaler.scale_
        return Head(torch.from_numpy(weight).float(), torch.from_numpy(mean[:, -1] - weight @ scaler.mean_).float())


def _balanced_rows(fit: Features, random: np.random.Generator) -> np.ndarray:
    """Equally many of each class in each group, or of each class where there are no groups."""
    cells = fit.labels if fit.groups is None else fit.groups * (fit.labels.max() + 1) + fit.labels
    members = [np.flatnonzero(cells == cell) for cell in cells.unique()]
    return np.concatenate([random.choice(rows, min(map(len, members)), replace=False) for rows in members])
