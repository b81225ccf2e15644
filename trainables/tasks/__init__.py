"""The tasks, and the reading of a run's config for one of them."""

from collections.abc import Mapping
from typing import Any

from trainables.config import RunConfig
from trainables.data.dataset import TaskData
from trainables.errors import InputError, suggestion
from trainables.regularizers import build_regularizer
from trainables.tasks.base import OFFERS, Scores, Task
from trainables.tasks.classification import Classification
from trainables.tasks.generation import Generation
from trainables.tasks.multilabel import Multilabel
from trainables.tasks.predictor import Predictor
from trainables.tasks.reid import Reid
from trainables.tasks.segmentation import Segmentation
from trainables.validation import validate

__all__ = ["OFFERS", "TASKS", "Predictor", "Scores", "Task", "TaskData", "parse_config", "task_named"]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
    "reid": Reid,
    "generation": Generation,
}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"task: unknown task '{name}'. {suggestion(name, TASKS)}")
    return TASKS[name]


def parse_config(values: Mapping[str, Any], methods_key: str = "regularizers") -> RunConfig:
    """Check one run's settings. Messages place its methods under `methods_key`."""
    task = task_named(values["task"])
    regularizers = {}
    for name, settings in values.get("regularizers", {}).items():
        method = build_regularizer(name, settings, methods_key)
        if lacking := sorted(method.needs() - task.offers):
            raise InputError(
                f"{methods_key}.{name}: this method needs {OFFERS[lacking[0]]}, which {values['task']} does not have."
            )
        regularizers[name] = method.settings.model_dump(mode="json", exclude_defaults=True)
    metric = task.default_metric(values["data"].get("format"))
    return validate(task.Config, {"metric": metric, **values, "regularizers": regularizers})
