"""A conformance suite for regularizers. Subclass `RegularizerConformance` in a file that pytest collects."""

from pathlib import Path
from typing import Any, ClassVar

import torch

from trainables import plugins
from trainables.run.loop import Run
from trainables.storage.run_folder import Result, RunFolder
from trainables.tasks import load_data, parse_config
from trainables.training.hardware import Hardware

# Long-tailed digits with groups, a reference set and a part to fit on, so that it meets any method's needs.
CLASSIFICATION = {
    "task": "classification",
    "data": {
        "format": "digits",
        "classes": ["0", "1", "2"],
        "long_tail": {"ratio": 4, "head": 80},
        "shortcut": {"strength": 0.8},
        "reference_per_class": 10,
        "fit_share": 0.5,
    },
    "train": {"epochs": 2, "batch_size": 16},
}
GENERATION = {
    "task": "generation",
    "data": {"format": "digits", "size": 8, "bias": {"shares": {"0": 0.9, "1": 0.1}, "reference": 0.5}},
    "model": {"width": 4},
    "train": {"epochs": 2, "batch_size": 16, "scoring": {"samples": 20, "epochs": 1}},
}


class RegularizerConformance:
    # As in a study file. A plug-in's file or module is looked for in `folder`.
    method: ClassVar[str]
    folder: ClassVar[Path] = Path()
    settings: ClassVar[dict[str, Any]] = {}
    # The run to test in, as a study file's `task`, `data`, `model` and `train`.
    run: ClassVar[dict[str, Any]] = CLASSIFICATION

    def test_it_changes_the_model(self, tmp_path: Path) -> None:
        assert not self._trains_the_baseline(self.settings, tmp_path), "the method had no effect"

    def test_gradients_are_finite(self, tmp_path: Path) -> None:
        run = self._start(self.settings, tmp_path)
        for batch in run.task.batches(0, run.sampling_weights):
            run.task.step(batch, run.stack, run.updaters)
            parameters = [parameter for updater in run.updaters.values() for parameter in updater.parameters]
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            assert gradients, "no parameter got a gradient"
            assert all(gradient.isfinite().all() for gradient in gradients), "a gradient is not finite"

    def test_a_resumed_run_equals_an_unbroken_one(self, tmp_path: Path) -> None:
        unbroken = finish(self._start(self.settings, tmp_path / "unbroken"))
        self._start(self.settings, tmp_path / "resumed").train_epoch()
        resumed = finish(self._start(self.settings, tmp_path / "resumed"))
        same = resumed == unbroken and same_weights(tmp_path / "unbroken", tmp_path / "resumed")
        assert same, "some of the method's state is neither a buffer, a parameter nor extra state"

    def _trains_the_baseline(self, settings: dict[str, Any], folder: Path) -> bool:
        finish(self._start(None, folder / "baseline"))
        finish(self._start(settings, folder / "method"))
        return same_weights(folder / "baseline", folder / "method")

    def _start(self, settings: dict[str, Any] | None, folder: Path) -> Run:
        if plugins.is_plugin(self.method):
            plugins.search_in([self.folder.resolve()])
        config = parse_config({**self.run, "regularizers": {} if settings is None else {self.method: settings}})
        data = load_data(config)
        return Run(config, data, Hardware("cpu", "float32", 1), RunFolder(folder), folder.parent / "fits")


class NeutralSettingConformance(RegularizerConformance):
    """For a method with a setting at which it should do nothing."""

    neutral: ClassVar[dict[str, Any]]

    def test_the_neutral_setting_equals_the_baseline(self, tmp_path: Path) -> None:
        assert self._trains_the_baseline(self.neutral, tmp_path), "the neutral setting changed the model"


def finish(run: Run) -> Result:
    while not run.trained:
        run.train_epoch()
    return run.finish(score_test=True)


def same_weights(*folders: Path) -> bool:
    first, second = (RunFolder(folder).read_weights() for folder in folders)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
