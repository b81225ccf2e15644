"""A study's arms and goal: what its file says, before any data is read."""

from dataclasses import dataclass
from functools import cached_property

from study.spec.arms import Arm
from study.spec.goal import Goal
from study.spec.study_file import BASELINE, StudyFile
from trainables.config import RunConfig
from trainables.tasks import Task, task_named


@dataclass(frozen=True)
class Design:
    file: StudyFile
    arms: dict[str, Arm]

    @property
    def task(self) -> type[Task]:
        return task_named(self.file.task)

    @property
    def base_config(self) -> RunConfig:
        return self.arms[BASELINE].extremes[0]

    @property
    def search_metric(self) -> str:
        return self.base_config.metric

    @cached_property
    def goal(self) -> Goal:
        return Goal.of(self.file.search, self.search_metric, self.task.metrics)
