"""A space's dimensions as Optuna's suggestions."""

import json
from typing import Any

import optuna
from optuna.distributions import distribution_to_json

from search_spaces.ranges import Choice, Dimension
from search_spaces.space import Point, Space


def suggest(trial: optuna.trial.BaseTrial, space: Space) -> Point:
    def pick(name: str, dimension: Dimension) -> Any:
        if isinstance(dimension, Choice):
            labels = [_storable(option) for option in dimension.options]
            return dimension.options[labels.index(trial.suggest_categorical(name, labels))]
        low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
        if dimension.integer:
            return trial.suggest_int(name, int(low), int(high), log=log, step=int(step or 1))
        value = trial.suggest_float(name, low, high, log=log, step=step)
        return dimension.at(round((value - low) / step)) if step else value

    return space.draw(pick)


def as_optuna_trial(space: Space, point: Point) -> optuna.trial.FixedTrial:
    """A trial whose `params` and `distributions` are those of `point`."""
    params = {}

    def note(name: str, dimension: Dimension) -> Any:
        value = point[name.partition("[")[0]]
        params[name] = _storable(value)
        return value

    space.draw(note)
    trial = optuna.trial.FixedTrial(params)
    suggest(trial, space)
    return trial


def stored_form(space: Space, point: Point) -> dict[str, dict[str, Any]]:
    """The `params` and `distributions` of `point`, as JSON values."""
    trial = as_optuna_trial(space, point)
    distributions = {name: distribution_to_json(each) for name, each in trial.distributions.items()}
    return {"params": trial.params, "distributions": distributions}


def _storable(value: Any) -> Any:
    """Optuna stores only plain values, and a choice may be among lists or sections."""
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
