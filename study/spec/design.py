"""A study's arms and goal: what its file says, before any data is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from study.spec.arms import Arm, build_arms, search_metric
from study.spec.goal import Goal
from study.spec.study_file import BASELINE, PartlyWrongError, Search, StudyFile, load_study_file
from trainables.config import RunConfig
from trainables.errors import Faults, InputError, suggestion
from trainables.tasks import Task, task_named

DEFAULT_FIT_SHARE = 0.5


@dataclass(frozen=True)
class Design:
    file: StudyFile

    @property
    def task(self) -> type[Task]:
        return task_named(self.file.task)

    @property
    def arm_names(self) -> list[str]:
        """Unlike `arms`, this imports no method."""
        return list({BASELINE: {}} | self.file.arms)

    @cached_property
    def arms(self) -> dict[str, Arm]:
        return build_arms(self.file)

    @property
    def base_config(self) -> RunConfig:
        return self.arms[BASELINE].extremes[0]

    @property
    def search_metric(self) -> str:
        return search_metric(self.file)

    @property
    def main_metric(self) -> str:
        return self.task.main_metric(self.file.data.get("format"))

    @cached_property
    def goal(self) -> Goal:
        return Goal.of(self.file.search, self.search_metric, self.task.metrics, self.task.breakdowns, self.main_metric)

    @property
    def suits_gp(self) -> bool:
        """The `gp` sampler models one score, of whole runs."""
        return len(self.goal.objectives) == 1 and not self.goal.constraints and not self.file.search.prune

    def search_with(self, automatic: str | None = None) -> Search:
        """The file's `search`, with a sampler in place of `auto`: `automatic`, or else the one that suits the goal."""
        if (search := self.file.search).sampler != "auto":
            return search
        return search.model_copy(update={"sampler": automatic or ("gp" if self.suits_gp else "tpe")})


def checked_file(path: Path, overrides: Sequence[str]) -> StudyFile:
    """As `load_study_file`, but a fault in one section does not hide those in the others."""
    try:
        return load_study_file(path, overrides)
    except PartlyWrongError as error:
        faults = Faults(error)
        with faults.noted():
            make_design(error.rest)
        raise faults.as_one() from None


def make_design(file: StudyFile) -> Design:
    """All the checks that need no data."""
    task, faults = task_named(file.task), Faults()
    for key, metric in {"search.metric": file.search.metric, "confirm.metric": file.confirm.metric}.items():
        with faults.noted():
            if metric is not None and metric not in task.metrics:
                raise InputError(f"{key}: {file.task} has no metric '{metric}'. {suggestion(metric, task.metrics)}")
    # Written into the file, so that the stored study names its metric whatever the task's default becomes.
    file = file.model_copy(update={"search": file.search.model_copy(update={"metric": search_metric(file)})})
    design = Design(file)
    with faults.noted():
        arms = design.arms
    faults.raise_any()
    if "fit_share" not in file.data and any("fit_part" in arm.needs for arm in arms.values()):
        # For every arm, so that all are scored on the same images.
        design = Design(file.model_copy(update={"data": file.data | {"fit_share": DEFAULT_FIT_SHARE}}))
    arms = design.arms
    for name, bounds in design.goal.constraints.items():
        too_large = max(bounds.at_least or 0, bounds.max_loss or 0)
        if (task.metrics[name] if name in task.metrics else task.breakdowns[name]).range == (0, 1) and too_large > 1:
            raise InputError(f"search.constraints.{name}: rates run from 0 to 1. Use {too_large / 100:g}.")
    _check_comparisons(file, arms)
    if file.search.sampler == "gp" and not design.suits_gp:
        raise InputError(
            "search.sampler: gp takes one objective, no constraint and no pruning, and a search by a gap always has a "
            "constraint. Use auto or tpe."
        )
    for arm in arms.values():
        if file.search.sampler == "grid" and arm.space.grid() is None:
            raise InputError(
                f"search.sampler: the arm '{arm.name}' has too many settings for a grid. "
                "Give each range a `step`, or use `choice`."
            )
    return design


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
