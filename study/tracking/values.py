"""A trial's settings and scores in the forms that MLflow takes."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric

from study.console import describe_point
from study.record.trial import Trial
from trainables.metrics import Breakdown
from trainables.storage.files import digest
from trainables.storage.run_folder import Epoch, Result

# Sent last for each epoch, so it shows how far a run's curves have come.
LAST_CURVE = "epoch/seconds"
LONGEST_PARAMETER, LONGEST_TAG = 6000, 5000
# What fairtrial joins the parts of a group's name with, and what MLflow takes in its place.
JOINTS = {" & ": " and ", " | ": " in ", "=": " "}


def all_settings(trial: Trial) -> dict[str, Any]:
    return {key: value for key, value in trial.config.flat().items() if value is not None}


def as_parameters(trial: Trial) -> dict[str, str]:
    return {safe_name(key): as_text(value)[:LONGEST_PARAMETER] for key, value in all_settings(trial).items()}


def telling_settings(trial: Trial) -> dict[str, Any]:
    """Its methods' settings, fixed ones too, and whatever else was searched."""
    own = tuple(f"{method}." for method in trial.config.regularizers)
    return {key: value for key, value in all_settings(trial).items() if key in trial.params or key.startswith(own)}


def settings_tag(trial: Trial) -> str:
    """Short enough for a column: the searched ones first, and without the name of a lone method."""
    settings, [*methods] = trial.params | telling_settings(trial), trial.config.regularizers
    prefix = f"{methods[0]}." if len(methods) == 1 else ""
    text = describe_point({key.removeprefix(prefix): value for key, value in settings.items()})
    return text[:LONGEST_TAG] or " + ".join(methods) or "no method"


def curve_points(epoch: Epoch) -> list[Metric]:
    return [
        *metric_points(epoch.train, "epoch/", epoch.ended, epoch.number),
        *metric_points(epoch.validation, "epoch/validation_", epoch.ended, epoch.number),
        *metric_points({LAST_CURVE: epoch.seconds}, "", epoch.ended, epoch.number),
    ]


def finding_points(result: Result, breakdowns: Mapping[str, Breakdown], time: float) -> list[Metric]:
    """What methods and scorers report about themselves. A list becomes a curve over its positions."""
    points = []
    for owner, findings in (result.diagnostics | result.details).items():
        # Scores by class stay in metrics.json, since there may be thousands.
        by_group = {
            f"{key}/{group}": score
            for key, breakdown in breakdowns.items()
            if breakdown.by_group and breakdown.shows_harm
            for group, score in _without_joints(findings.get(key, {})).items()
        }
        for name, found in (findings | by_group).items():
            for step, value in enumerate(found if isinstance(found, list) else [found]):
                if isinstance(value, int | float):
                    points += metric_points({name: value}, f"{owner}/", time, step)
    return points


def _without_joints(by_group: dict[str, Any]) -> dict[str, Any]:
    """Two names that would then be one stay as they are."""
    plain = {name: re.sub("|".join(map(re.escape, JOINTS)), lambda found: JOINTS[found[0]], name) for name in by_group}
    counts = Counter(plain.values())
    return {plain[name] if counts[plain[name]] == 1 else name: score for name, score in by_group.items()}


def metric_points(values: dict[str, Any], prefix: str, time: float, step: int) -> list[Metric]:
    return [
        Metric(safe_name(prefix + name), value, milliseconds(time), step)
        for name, value in values.items()
        if value is not None
    ]


def safe_name(name: str) -> str:
    """MLflow refuses names such as `50+`. A hash of the original keeps altered names apart."""
    plain = "/".join(re.sub(r"[^\w.\- ]|^\.+$", "_", part) or "_" for part in name[:200].split("/"))
    return name if plain == name else f"{plain}-{digest(name)[:6]}"


def milliseconds(time: float) -> int:
    return int(time * 1000)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
