"""A study that has been checked from end to end, before any compute is spent on it."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from study.spec.arms import Arm
from study.spec.changes import settled_hardware
from study.spec.design import Design, make_design
from study.spec.inputs import Inputs
from study.spec.paths import MODEL_SETTINGS, PATH_SETTINGS, settings_in
from study.spec.study_file import BASELINE, DEFAULT_MARGIN, StudyFile
from trainables import plugins
from trainables.config import RunConfig
from trainables.conventions import HUB_PREFIX
from trainables.data.overview import Overview
from trainables.errors import InputError, suggestion
from trainables.metrics import BLANK_METRIC
from trainables.models.acceleration import choose_hardware
from trainables.models.build import expectations
from trainables.models.weights import needs_download
from trainables.regularizers import build_regularizer
from trainables.run.identity import folders_digest, run_key, weights_digest
from trainables.run.resolved import ResolvedConfig
from trainables.storage.files import cache_folder, digest
from trainables.storage.location import Location, locate
from trainables.tasks import Task, TaskData, load_data
from trainables.tasks.base import Environment
from trainables.tasks.offers import describe_lacking
from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels


@dataclass(frozen=True)
class Plan(Design):
    data: TaskData
    # By arm, for each of its models: how many parameters train, and how many there are.
    parameters: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)

    @property
    def verdict_metric(self) -> str:
        return self.file.confirm.metric or self.task.default_verdict_metric(self.data) or self.search_metric

    @property
    def margin(self) -> float | None:
        return self.file.confirm.margin or (DEFAULT_MARGIN if self.task.metrics[self.verdict_metric].is_rate else None)

    @cached_property
    def budgets(self) -> dict[str, int]:
        """Search trials by arm. An arm with fewer settings than trials runs each setting once."""
        grids = {name: arm.space.grid() for name, arm in self.arms.items()}
        return {
            name: min(self.file.search.trials, len(grid)) if grid else self.file.search.trials
            for name, grid in grids.items()
        }

    @property
    def runs(self) -> int:
        """Search trials and confirm runs. `search.hours` may leave time for fewer."""
        return sum(self.budgets.values()) + len(self.arms) * self.file.confirm.seeds

    @cached_property
    def trainings(self) -> dict[str, int]:
        """By arm, how many of its runs train a model, at most. The others correct a model that a run shares."""
        counts, shared = {}, set()
        for name, arm in self.arms.items():
            if training := arm.shared_training:
                counts[name] = 0 if training in shared else 1 + self.file.confirm.seeds
                shared.add(training)
            else:
                counts[name] = self.budgets[name] + self.file.confirm.seeds
        return counts

    @cached_property
    def overview(self) -> Overview:
        return self.data.describe()

    def hardware(self, stored: Hardware | None, cpus: float, use_gpu: bool) -> Hardware:
        """For this machine. It changes results, so what has begun with `stored` goes on with that."""
        return settled_hardware(stored, choose_hardware(self.base_config.train, cpus, use_gpu))

    @property
    def locations(self) -> list[tuple[str, Location]]:
        """The files and folders that trials read, each with the setting that names it."""
        named = [(key, path) for key, path in settings_in(dict(self.file), PATH_SETTINGS) if path]
        named += [
            (key, name) for key, name in settings_in(dict(self.file), MODEL_SETTINGS) if str(name).startswith("/")
        ]
        return [(key, locate(path)) for key, path in named if not str(path).startswith(HUB_PREFIX)]

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self.data.fingerprint()

    @cached_property
    def code(self) -> dict[str, bytes]:
        """The user's plug-ins and the local modules that they import, as the checks have loaded them."""
        return {name: path.read_bytes() for name, path in plugins.used_files().items()}

    @cached_property
    def code_by_arm(self) -> dict[str, set[str]]:
        """The files of `code` that each arm's runs use."""
        anywhere = Hardware("cpu", "float32", 1)
        return {
            name: plugins.files_behind(
                {plugin for config in arm.extremes for plugin in ResolvedConfig.of(config, anywhere).plugins}
            )
            for name, arm in self.arms.items()
        }

    @cached_property
    def inputs(self) -> Inputs:
        weights = sorted({name for config in self.arms[BASELINE].extremes if (name := config.model.weights_to_load)})
        hashes = {"model weights": digest([*map(weights_digest, weights)])} if weights else {}
        code = {name: digest(content.hex()) for name, content in self.code.items()}
        models = {name: found for name, arm in self.arms.items() if (found := _models_digest(arm))}
        return Inputs(contents=self.fingerprint | hashes, code=code, models=models)

    def key_of(self, config: ResolvedConfig, hardware: Hardware, thresholds: Mapping[str, float]) -> str:
        """Names a run's folder. It covers all that decides the result, so a folder never answers for another run."""
        code = self.inputs.code if config.plugins else {}
        return run_key(
            config, {"data": self.fingerprint, "code": code, "device": hardware.device, "thresholds": dict(thresholds)}
        )


def make_plan(file: StudyFile, fetch_weights: bool = True) -> Plan:
    """Checks go from the quickest to the slowest."""
    design = make_design(file)
    models = [config.model for arm in design.arms.values() for config in arm.extremes]
    for ignored in {model.weights for model in models if model.weights and model.pretrained is False}:
        logging.getLogger(__name__).warning(f"model.pretrained is false, so the weights {ignored} are not loaded.")
    _check_team(design)
    plan = Plan(design.file, load_data(design.base_config))
    if plan.margin and plan.margin >= 0.5 and plan.task.metrics[plan.verdict_metric].is_rate:
        raise InputError(f"confirm.margin: rates run from 0 to 1. Use {plan.margin / 100:g}.")
    _check_models(plan, fetch_weights)
    return plan


def _check_team(design: Design) -> None:
    if (workers := design.file.resources.team_size) == 1:
        return
    if design.base_config.train.kernels == "compiled":
        raise InputError("train.kernels: a trial with several workers cannot be compiled. Use auto.")
    if min(config.train.batch_size for arm in design.arms.values() for config in arm.extremes) < workers:
        raise InputError(f"train.batch_size: this is the whole batch, so {workers} workers need at least {workers}.")


def _check_models(plan: Plan, fetch_weights: bool) -> None:
    """Build each model once. That also fetches its weights and decodes the images for the trials."""
    # Checks fit nothing, so the folder for fits is never made.
    environment = Environment(
        Hardware("cpu", "float32", torch.get_num_threads()), HelperModels(cache_folder() / "fits")
    )
    by_kind: dict[str, dict[str, RunConfig]] = defaultdict(dict)
    for name, arm in plan.arms.items():
        for config in arm.extremes:
            by_kind[_kind_of(config)][name] = config
    for configs in by_kind.values():
        first, config = next(iter(configs.items()))
        if not fetch_weights and needs_download(config.model):
            config = _without_weights(config)
        with plan.arms[first].blamed():
            task = plan.task(config, plan.data, environment)
            updaters = task.make_updaters([]).values()
            task.check(fetch_weights)
        for key, metric, split in [
            *(
                ("search.metric" if name == plan.search_metric else "search", name, "validation")
                for name in plan.goal.metrics
            ),
            ("confirm.metric", plan.verdict_metric, "test"),
        ]:
            _require_column(key, metric, plan)
            undefined = task.undefined_metrics(split)
            if metric in undefined:
                others = ", ".join(name for name in task.metrics if name not in {*undefined, *BLANK_METRIC})
                raise InputError(
                    f"{key}: {metric} is undefined on this data's {split} split. It may need a positive class "
                    f"(data.positive), groups, or more images in each class or group. Choose from: {others}."
                )
        for name in plan.goal.constraints.keys() & task.breakdowns.keys():
            if task.breakdowns[name].by_group and not getattr(plan.data, "groups", None):
                raise InputError(f"search.constraints.{name}: this data has no groups. See data.group_column.")
        trained = {each for updater in updaters for each in updater.parameters}
        # A model of which nothing trains is an average of one that does.
        whole = trained | own if (own := {*task.model.parameters()}) & trained else trained
        counts = [sum(each.numel() for each in parameters) for parameters in (trained, whole)]
        for name in configs:
            _check_methods(plan.arms[name], task)
            plan.parameters.setdefault(name, {})[repr(config.model)] = (counts[0], counts[1])


def _require_column(key: str, metric: str, plan: Plan) -> None:
    column = metric.partition(".")[2]
    if not (column and plan.task.metrics[metric].over_groups):
        return
    groups = getattr(plan.data, "groups", None)
    if column not in (columns := groups.columns["test"] if groups else ()):
        raise InputError(f"{key}: '{column}' is not in data.group_column. {suggestion(column, columns)}")


def _kind_of(config: RunConfig) -> str:
    """Runs of one kind have the same model, offers and checks."""
    train = config.train
    inputs = train.model_dump(include={"augment": {"transform"}, "stored_views": True})
    return repr([config.model, inputs, bool(train.label_smoothing), bool(train.head_lr)])


def _models_digest(arm: Arm) -> str | None:
    """Of the files that the arm's models and teachers start from, besides the file's own `model.weights`."""
    own = [name for config in arm.extremes if "model" in arm.own and (name := config.model.weights_to_load)]
    found = sorted({*map(weights_digest, own), *filter(None, map(folders_digest, arm.extremes))})
    return digest(found) if found else None


def _check_methods(arm: Arm, task: Task) -> None:
    context = task.context()
    for config in arm.extremes:
        for name, settings in config.regularizers.items():
            method = build_regularizer(name, settings)
            try:
                if lacking := describe_lacking(method.all_needs(), task.offers_here()):
                    raise InputError(f"this method needs {lacking}, which this study does not have.")
                method.check(replace(context, epochs=config.train.epochs))
            except InputError as error:
                raise InputError(f"arms.{arm.name}.{name}: {error}") from None


def _without_weights(config: RunConfig) -> RunConfig:
    """The same network on the same input channels, from scratch."""
    statistics = expectations(config.model).statistics
    data = config.data.model_copy(update={"channels": config.data.channels or (statistics and len(statistics[0]))})
    return config.model_copy(update={"data": data, "model": config.model.model_copy(update={"pretrained": False})})
