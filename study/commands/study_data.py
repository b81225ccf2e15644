"""The data that a study file names, for the commands that train nothing on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.spec.design import checked_file, make_design
from trainables.config import RunConfig
from trainables.data.dataset import SplitData
from trainables.data.intake import NoTrainingSplitError
from trainables.errors import InputError
from trainables.storage.migration import data_defaults_of_card
from trainables.tasks import TaskData, load_data


@dataclass(frozen=True)
class StudyData:
    file: Path
    overrides: Sequence[str] = ()
    # Whether every image is scored, and not only the test split.
    everything: bool = False

    def load(self, card: dict[str, Any] | None = None) -> tuple[RunConfig, TaskData]:
        """With a saved model's `card`, the splits are made as they were when it was trained."""
        file = checked_file(self.file, self.overrides)
        if card:
            file = file.model_copy(update={"data": data_defaults_of_card(card, file.data) | file.data})
        config = make_design(file).base_config
        if self.everything and config.task == "generation":
            raise InputError(
                "--all: a generator is scored on the test split, since its helper models train on the rest."
            )
        try:
            return config, load_data(config, for_scoring_only=self.everything)
        except NoTrainingSplitError:
            return config, load_data(config, for_scoring_only=True)

    def load_with_classes(self) -> tuple[RunConfig, SplitData[Any]]:
        config, data = self.load()
        if not isinstance(data, SplitData):
            raise InputError(f"--data: this takes the data of a task with classes, which {config.task} is not.")
        return config, data
