"""The tasks, and the reading of a run's config for one of them."""

from collections.abc import Mapping
from typing import Any, cast

from trainables.config import RunConfig
from trainables.data.dataset import TaskData
from trainables.data.remembering import read_once
from trainables.errors import Faults, InputError
from trainables.plugins import lookup_class
from trainables.regularizers import Correction, build_regularizer, regularizer_named
from trainables.regularizers.stack import stack_conflict
from trainables.storage.location import ObjectPath, locate
from trainables.storage.transfer import on_this_machine
from trainables.tasks.base import Scores, Task
from trainables.tasks.classification import Classification
from trainables.tasks.generation.task import Generation
from trainables.tasks.multilabel import Multilabel
from trainables.tasks.offers import describe_lacking
from trainables.tasks.predictor import Predictor
from trainables.tasks.reid.task import Reid
from trainables.tasks.segmentation.task import Segmentation
from trainables.validation import validate

__all__ = [
    "TASKS",
    "Predictor",
    "Scores",
    "Task",
    "TaskData",
    "load_data",
    "parse_config",
    "task_named",
    "without_corrections",
]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
    "reid": Reid,
    "generation": Generation,
}


def task_named(name: str) -> type[Task]:
    return lookup_class(name, TASKS, Task, "task", "task")


def parse_config(values: Mapping[str, Any], methods_key: str = "regularizers") -> RunConfig:
    """Check one run's settings. Messages place its methods under `methods_key`."""
    task = task_named(values["task"])
    methods, faults = {}, Faults()
    for name, written in values.get("regularizers", {}).items():
        with faults.noted():
            methods[name] = build_regularizer(name, written, methods_key)
    stack = list(methods.values())
    for place, (name, method) in enumerate(methods.items()):
        with faults.noted():
            if lacking := describe_lacking(method.all_needs(), task.offers):
                raise InputError(
                    f"{methods_key}.{name}: this method needs {lacking}, which {values['task']} does not have."
                )
            if conflict := stack_conflict(method, stack[:place], stack[place + 1 :]):
                raise InputError(f"{methods_key}.{name}: this stack cannot work: {conflict}.")
    settings = {name: method.settings for name, method in methods.items()}
    metric = task.default_metric(values["data"].get("format"))
    with faults.noted():
        config = validate(task.Config, {"metric": metric, **values, "regularizers": settings})
    faults.raise_any()
    if config.train.kernels == "compiled" and not task.compilable:
        raise InputError(f"train.kernels: {values['task']} cannot be compiled. Use 'auto'.")
    return config


def load_data(config: RunConfig, for_user: bool = True, for_scoring_only: bool = False) -> TaskData:
    """What lies in S3 is read from this machine's copy. A table's images lie beside it, or below.

    A worker shows no notes, so it does not read `for_user`, and takes what the driver has read.
    `for_scoring_only` makes all the images the test split.
    """
    copies = {
        key: on_this_machine(place, f"data.{key}", with_neighbours=place.key.suffix != ".parquet")
        for key in config.data.path_keys()
        if isinstance(place := locate(getattr(config.data, key)), ObjectPath)
    }
    settings = config.data.model_copy(update=copies)
    return read_once(config.task, settings, task_named(config.task).load_data, for_user, for_scoring_only)


def without_corrections(config: RunConfig) -> RunConfig:
    """The run that trains the same model as `config` does."""
    kept = {}
    for name, settings in config.regularizers.items():
        if not issubclass(regularizer_named(name), Correction):
            kept[name] = settings
        elif in_training := cast(Correction, build_regularizer(name, settings)).in_training():
            kept[name] = in_training
    return config.model_copy(update={"regularizers": kept})
