"""Ray's OptunaSearch and ASHAScheduler with their defaults, fed recorded curves in place of Tune's trials."""

from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.regret.curves import Curves
from benchmarks.regret.recording import EPOCHS
from search_spaces.optuna_form import suggest
from search_spaces.space import Point


class _Trial:
    """All that the scheduler reads of one."""

    def __init__(self, trial_id: str) -> None:
        self.trial_id = trial_id


def stock_search(curves: Curves, trials: int, seed: int, curve_seed: int) -> tuple[Point, int]:
    """The setting with the best last score, as `get_best_result` has it, and the epochs spent. One trial at a time."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    points: list[Point] = []
    searcher = OptunaSearch(lambda trial: points.append(suggest(trial, curves.space)), "score", "max", seed=seed)
    scheduler: Any = ASHAScheduler(metric="score", mode="max", max_t=EPOCHS)
    scores, epochs = [], 0
    for number in range(trials):
        trial, result = _Trial(str(number)), {}
        searcher.suggest(trial.trial_id)
        scheduler.on_trial_add(None, trial)
        for epoch, score in enumerate(curves.curve(points[-1], curve_seed), start=1):
            result, epochs = {"score": score, "training_iteration": epoch}, epochs + 1
            searcher.on_trial_result(trial.trial_id, result)
            if scheduler.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
        searcher.on_trial_complete(trial.trial_id, result)
        scores.append(result.get("score", 0.0))
    return points[scores.index(max(scores))], epochs
