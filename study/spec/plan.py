"""A study that has been checked from end to end, before any compute is spent on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from study.spec.arms import Arm, build_arms, flatten
from study.spec.design import Design
from study.spec.goal import Goal
from study.spec.paths import PATH_SETTINGS, settings_in
from study.spec.study_file import BASELINE, StudyFile
from trainables import plugins
from trainables.config import RunConfig
from trainables.errors import InputError, suggestion
from trainables.models.build import expectations
from trainables.models.weights import HUB_PREFIX, needs_download, weights_file
from trainables.regularizers import build_regularizer
from trainables.storage.files import cache_folder, digest, file_digest
from trainables.storage.location import Location, locate
from trainables.tasks import TASKS, Task, TaskData, load_data, task_named
from trainables.tasks.offers import describe_lacking
from trainables.training.environment import Environment
from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels

DEFAULT_FIT_SHARE = 0.5


@dataclass(frozen=True)
class Plan(Design):
    data: TaskData

    @property
    def verdict_metric(self) -> str:
        return self.file.confirm.metric or self.task.default_verdict_metric(self.data) or self.search_metric

    @cached_property
    def budgets(self) -> dict[str, int]:
        """Search trials by arm. An arm with fewer settings than trials runs each setting once."""
        grids = {name: arm.space.grid() for name, arm in self.arms.items()}
        return {
            name: min(self.file.search.trials, len(grid)) if grid else self.file.search.trials
            for name, grid in grids.items()
        }

    @cached_property
    def steps(self) -> int:
        """Roughly how many one run takes."""
        train = self.base_config.train
        return train.epochs * (train.steps_per_epoch or self.data.overview().sizes.get("train", 0) // train.batch_size)

    @property
    def inputs(self) -> dict[str, Location]:
        """The files and folders that every trial reads, by the setting that names them."""
        named = [(key, path) for key, path in settings_in(dict(self.file), PATH_SETTINGS) if path]
        return {key: locate(path) for key, path in named if not str(path).startswith(HUB_PREFIX)}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self.data.fingerprint()

    @cached_property
    def contents(self) -> dict[str, str]:
        """Hashes of the data and of the starting weights."""
        weights = sorted({name for config in self.arms[BASELINE].extremes if (name := config.model.weights_to_load)})
        hashes = {"model weights": digest([file_digest(weights_file(name)) for name in weights])} if weights else {}
        return self.fingerprint | hashes

    @cached_property
    def code(self) -> dict[str, bytes]:
        """The user's plug-ins and the local modules that they import, as the checks have loaded them."""
        return {name: path.read_bytes() for name, path in plugins.used_files().items()}

    @property
    def code_digests(self) -> dict[str, str]:
        return {name: digest(content.hex()) for name, content in self.code.items()}

    def identity(self) -> dict[str, Any]:
        """What must stay the same for old and new trials to be comparable."""
        search = self.file.search.model_dump(mode="json", exclude_defaults=True, exclude={"trials", "metric"})
        settings = flatten(search, "search.")
        return {
            "contents": self.contents,
            "code": self.code_digests,
            "arms": {name: arm.identity() | settings for name, arm in self.arms.items()},
        }


def make_plan(file: StudyFile, fetch_weights: bool = True) -> Plan:
    """Checks go from the quickest to the slowest."""
    design = make_design(file)
    plan = Plan(design.file, design.arms, load_data(design.base_config))
    _check_models(plan, fetch_weights)
    return plan


def make_design(file: StudyFile) -> Design:
    """All the checks that need no data."""
    task = task_named(file.task)
    for key, metric in {"search.metric": file.search.metric, "confirm.metric": file.confirm.metric}.items():
        if metric is not None and metric not in task.metrics:
            raise InputError(f"{key}: {file.task} has no metric '{metric}'. {suggestion(metric, task.metrics)}")
    arms = build_arms(file)
    if "fit_share" not in file.data and any("fit_part" in arm.needs for arm in arms.values()):
        # For every arm, so that all are scored on the same images.
        file = file.model_copy(update={"data": file.data | {"fit_share": DEFAULT_FIT_SHARE}})
        arms = build_arms(file)
    Goal.of(file.search, arms[BASELINE].extremes[0].metric, task.metrics)
    for name, bounds in file.search.constraints.items():
        # Every built-in metric for which higher is better is a rate.
        if file.task in TASKS and task.metrics[name].sign > 0 and (bounds.at_least or 0) > 1:
            raise InputError(f"search.constraints.{name}: rates run from 0 to 1. Use {(bounds.at_least or 0) / 100:g}.")
    _check_comparisons(file, arms)
    for arm in arms.values():
        if file.search.sampler == "grid" and arm.space.grid() is None:
            raise InputError(
                f"search.sampler: the arm '{arm.name}' has too many settings for a grid. "
                "Give each range a `step`, or use `choice`."
            )
    return Design(file, arms)


def _check_comparisons(file: StudyFile, arms: dict[str, Arm]) -> None:
    seen = [{name, BASELINE} for name in arms]
    for pair in file.confirm.compare:
        for name in pair:
            if name not in arms:
                raise InputError(f"confirm.compare: there is no arm '{name}'. {suggestion(name, arms)}")
        if pair[0] == pair[1]:
            raise InputError(f"confirm.compare: '{pair[0]}' cannot be compared with itself.")
        if set(pair) in seen:
            raise InputError(f"confirm.compare: '{pair[0]}' and '{pair[1]}' are compared already.")
        seen.append(set(pair))


def _check_models(plan: Plan, fetch_weights: bool) -> None:
    """Build each model once. That also fetches its weights and decodes the images for the trials."""
    # Checks fit nothing, so the folder for fits is never made.
    environment = Environment(
        Hardware("cpu", "float32", torch.get_num_threads()), HelperModels(cache_folder() / "fits")
    )
    configs = {config.model.model_dump_json(): config for config in plan.arms[BASELINE].extremes}
    for config in configs.values():
        if not fetch_weights and needs_download(config.model):
            config = _without_weights(config)
        task = plan.task(config, plan.data, environment)
        for key, metric, split in [
            *(
                ("search.metric" if name == plan.search_metric else "search", name, "validation")
                for name in plan.goal.metrics
            ),
            ("confirm.metric", plan.verdict_metric, "test"),
        ]:
            undefined = task.undefined_metrics(split)
            if metric in undefined:
                others = ", ".join(name for name in task.metrics if name not in undefined)
                raise InputError(f"{key}: {metric} is undefined on this data's {split} split. Choose from: {others}.")
        task.check(fetch_weights)
        for arm in plan.arms.values():
            _check_methods(arm, task)


def _check_methods(arm: Arm, task: Task) -> None:
    context = task.context()
    for config in arm.extremes:
        for name, settings in config.regularizers.items():
            method = build_regularizer(name, settings)
            try:
                if lacking := describe_lacking(method.needs(), task.offers_here()):
                    raise InputError(f"this method needs {lacking}, which this study does not have.")
                method.check(replace(context, epochs=config.train.epochs))
            except InputError as error:
                raise InputError(f"arms.{arm.name}.{name}: {error}") from None


def _without_weights(config: RunConfig) -> RunConfig:
    """The same network on the same input channels, from scratch."""
    statistics = expectations(config.model).statistics
    data = config.data.model_copy(update={"channels": config.data.channels or (statistics and len(statistics[0]))})
    return config.model_copy(update={"data": data, "model": config.model.model_copy(update={"pretrained": False})})
