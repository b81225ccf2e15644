"""Choosing an arm's next setting.

A trial's setting depends only on the study's seed and on the trials at least `lag` places before it. So
the order in which parallel trials end, and any crash, changes nothing that is chosen.
"""

import heapq
import math
import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from search_spaces.optuna_form import as_optuna_trial, suggest
from search_spaces.space import Point
from study.findings.surface import BEST_REMEMBERED, LATEST_REMEMBERED
from study.record.trial import Trial
from study.search import gp
from study.spec.arms import Arm
from study.spec.goal import Goal
from study.spec.study_file import Search
from trainables.training.randomness import derive_seed

RANDOM_START = 8
TPE_ATTEMPTS = 3
RANDOM_ATTEMPTS = 50


class Sampler:
    def __init__(self, arm: Arm, search: Search, goal: Goal) -> None:
        # Optuna would announce each of the studies that `next_point` makes.
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.arm, self.goal = arm, goal
        # The trials whose results are known, as TPE sees them, and how good each is.
        self.seen: list[FrozenTrial] = []
        self.ranks: list[tuple[float, ...]] = []
        self.grid = arm.space.grid()
        if self.grid:
            random.Random(derive_seed(arm.file.seed, "grid")).shuffle(self.grid)
        exhaustive = self.grid is not None and len(self.grid) <= search.trials
        self.kind = "grid" if exhaustive else search.sampler
        # Options have no order, so with only those the scores decide as they are.
        self.smooths = search.sampler == "gp" and (arm.space.has_range or not exhaustive)
        if self.grid and self.smooths:
            self.grid.sort(key=lambda point: point != arm.default_point)

    def learns_at(self, index: int) -> bool:
        """Whether the trial at `index` needs earlier results."""
        return index >= {"tpe": RANDOM_START, "gp": gp.SPREAD_START}.get(self.kind, math.inf)

    def seed_at(self, index: int) -> int:
        """Corrections keep to one seed, so that they share the model that they correct."""
        if self.kind != "gp" or self.arm.corrects:
            return self.arm.file.seed
        return gp.search_seeds(self.arm.file.seed)[index % gp.SEEDS]

    def next_point(self, earlier: Sequence[Trial], known: int, goal: Goal) -> Point:
        """A setting that none of the `earlier` trials has. Only the first `known` results are used."""
        if goal != self.goal:
            # The baseline's scores, which relative constraints go by, have changed.
            self.goal, self.seen, self.ranks = goal, [], []
        tried = [trial.params for trial in earlier]
        if self.kind == "gp":
            if point := gp.next_point(self.arm, earlier, known, goal):
                return point
        elif self.kind != "grid":
            tpe_attempts = TPE_ATTEMPTS if self.learns_at(len(earlier)) else 0
            for attempt in range(tpe_attempts + RANDOM_ATTEMPTS):
                seed = derive_seed(self.arm.file.seed, "sampler", len(earlier), attempt)
                if attempt < tpe_attempts:
                    study = optuna.create_study(
                        directions=["maximize"] * len(self.goal.objectives),
                        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=1),
                    )
                    study.add_trials(self._history(earlier, known))
                else:
                    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
                if (point := suggest(study.ask(), self.arm.space)) not in tried:
                    return point
        return next(point for point in self.grid or () if point not in tried)

    def _history(self, earlier: Sequence[Trial], known: int) -> list[FrozenTrial]:
        """The latest trials and the best of the older ones, so that a choice costs the same in any size of study."""
        for trial in earlier[len(self.seen) : known]:
            self.seen.append(self._as_seen(trial, known=True))
            self.ranks.append(self.goal.rank(trial.scores) if trial.complete else ())
        older = max(0, known - LATEST_REMEMBERED)
        best = sorted(heapq.nlargest(BEST_REMEMBERED, range(older), key=self.ranks.__getitem__))
        running = (self._as_seen(trial, known=False) for trial in earlier[known:])
        return [*(self.seen[index] for index in best), *self.seen[older:known], *running]

    def _as_seen(self, trial: Trial, known: bool) -> FrozenTrial:
        ending: dict[str, Any]
        if not known:
            ending = {"state": TrialState.RUNNING}
        elif trial.complete:
            ending = {"values": self.goal.values(trial.validation), "constraints": self.goal.excesses(trial.scores)}
        else:
            # TPE ignores failed trials and would keep returning to settings that diverge.
            # As pruned trials with no curve that miss every constraint, they rank last.
            curve = {len(trial.curve): self.goal.values(trial.validation)[0]} if trial.outcome == "pruned" else {}
            missed = dict.fromkeys(self.goal.constraints, math.inf)
            ending = {"state": TrialState.PRUNED, "intermediate_values": curve, "constraints": missed}
        suggested = as_optuna_trial(self.arm.space, trial.params)
        return optuna.trial.create_trial(params=suggested.params, distributions=suggested.distributions, **ending)
