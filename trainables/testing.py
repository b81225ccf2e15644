"""Conformance suites for methods and tasks. Subclass one in a file that pytest collects."""

import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import pandas
import torch

from trainables import plugins
from trainables.metrics.predictions import Predictions
from trainables.predict import load_model
from trainables.run.loop import Run
from trainables.serving import TableModel
from trainables.storage.run_folder import Result, RunFolder
from trainables.tasks import load_data, parse_config
from trainables.tasks.offers import CONTEXT_FIELDS, OFFERS, PROTOCOLS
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
        same = _resumes_exactly(partial(self._start, self.settings), tmp_path)
        assert same, "some of the method's state is neither a buffer, a parameter nor extra state"

    def _trains_the_baseline(self, settings: dict[str, Any], folder: Path) -> bool:
        finish(self._start(None, folder / "baseline"))
        finish(self._start(settings, folder / "method"))
        return same_weights(folder / "baseline", folder / "method")

    def _start(self, settings: dict[str, Any] | None, folder: Path) -> Run:
        return _start_run(self.run, {} if settings is None else {self.method: settings}, self.folder, folder)


class NeutralSettingConformance(RegularizerConformance):
    """For a method with a setting at which it should do nothing."""

    neutral: ClassVar[dict[str, Any]]

    def test_the_neutral_setting_equals_the_baseline(self, tmp_path: Path) -> None:
        assert self._trains_the_baseline(self.neutral, tmp_path), "the neutral setting changed the model"


class TaskConformance:
    # As a study file's `task`, `data`, `model` and `train`, with 2 or more epochs.
    run: dict[str, Any]
    # Where a plug-in's file or module is looked for.
    folder: ClassVar[Path] = Path()

    def test_it_scores_what_it_declares(self, tmp_path: Path) -> None:
        run = self._start(tmp_path)
        run.task.check(fetch_weights=True)
        result, task = finish(run), run.task
        assert run.config.metric in task.metrics, "the default metric is not declared"
        for split, scores in {"validation": result.validation, "test": result.test}.items():
            declared = task.metrics.keys() <= scores.keys() and all(name in task.metrics for name in scores)
            assert declared, "the scores are not the declared metrics"
            undefined = {name for name, score in scores.items() if score is None}
            assert undefined == task.undefined_metrics(split), "undefined_metrics does not name those without a score"
            for name, score in scores.items():
                low, high = task.metrics[name].range
                assert score is None or low <= score <= high, f"{name} is outside its range"

    def test_its_stored_predictions_give_its_scores(self, tmp_path: Path) -> None:
        run = self._start(tmp_path)
        result = finish(run)
        assert run.folder.predictions.exists(), "evaluate returns no predictions, so there can be no verdict"
        predictions = Predictions.from_parquet(run.folder.predictions.read_bytes())
        found = run.task.estimates(predictions, predictions.blocks(), run.task.metrics.keys())
        for name, score in result.test.items():
            if score is not None and run.task.metrics[name].uses_items:
                assert name in found, f"estimates lacks {name}, so it can have no verdict"
                assert math.isclose(found[name].score, score, abs_tol=1e-9), f"estimates gives another {name}"

    def test_batches_depend_on_the_seed_and_the_epoch_alone(self, tmp_path: Path) -> None:
        task = self._start(tmp_path).task
        first, second, first_again = ([batch.inputs for batch in task.batches(epoch, None)] for epoch in (0, 1, 0))
        assert len(first) == task.steps_per_epoch(), "an epoch does not have steps_per_epoch batches"
        assert all(map(torch.equal, first, first_again)), "an epoch's batches do not repeat"
        assert not all(map(torch.equal, first, second)), "every epoch has the same batches"

    def test_scoring_changes_no_state(self, tmp_path: Path) -> None:
        run = self._start(tmp_path)
        run.train_epoch()
        before = copy.deepcopy(run.task.state_dict())
        with torch.no_grad():
            run.task.eval().evaluate("test")
        same = all(torch.equal(before[name], tensor) for name, tensor in run.task.state_dict().items())
        assert same, "scoring changed the task's state, so test images could reach the model"

    def test_it_has_what_it_offers(self, tmp_path: Path) -> None:
        task = self._start(tmp_path).task
        offers, context = task.offers_here(), task.context()
        assert offers <= task.offers <= OFFERS.keys(), "an offer is unknown"
        for offer in offers & PROTOCOLS.keys():
            assert isinstance(task, PROTOCOLS[offer]), f"{offer} needs the methods of {PROTOCOLS[offer].__name__}"
        for offer in offers & CONTEXT_FIELDS.keys():
            assert getattr(context, CONTEXT_FIELDS[offer]) is not None, f"{offer} needs Context.{CONTEXT_FIELDS[offer]}"
        if "logits" in offers:
            losses = self._start(tmp_path / "probed", {"zero_input": {}}).train_epoch().train
            assert "uniformity_loss" in losses, "the step does not pass its logits to the stack"

    def test_a_resumed_run_equals_an_unbroken_one(self, tmp_path: Path) -> None:
        assert _resumes_exactly(self._start, tmp_path), "some of the task's state is not in its state dict"

    def test_the_saved_model_predicts(self, tmp_path: Path) -> None:
        finish(self._start(tmp_path))
        predictor = load_model(tmp_path, code=self.folder.resolve())
        table = pandas.DataFrame({predictor.input_column: [predictor.example_input()] * 2})
        assert len(TableModel(predictor).predict(table)) == 2, "answers does not give a row for each input"

    def _start(self, folder: Path, methods: dict[str, Any] | None = None) -> Run:
        return _start_run(self.run, methods or {}, self.folder, folder)


def _start_run(run: dict[str, Any], methods: dict[str, Any], code: Path, folder: Path) -> Run:
    names = (run["task"], run["data"]["format"], run.get("model", {}).get("name"), *methods)
    if any(map(plugins.is_plugin, names)):
        plugins.search_in([code.resolve()])
    config = parse_config({**run, "regularizers": methods})
    return Run(config, load_data(config), Hardware("cpu", "float32", 1), RunFolder(folder), folder.parent / "fits")


def _resumes_exactly(start: Callable[[Path], Run], scratch: Path) -> bool:
    unbroken = finish(start(scratch / "unbroken"))
    start(scratch / "resumed").train_epoch()
    return finish(start(scratch / "resumed")) == unbroken and same_weights(scratch / "unbroken", scratch / "resumed")


def finish(run: Run) -> Result:
    while not run.trained:
        run.train_epoch()
    return run.finish(score_test=True)


def same_weights(*folders: Path) -> bool:
    first, second = (RunFolder(folder).read_weights() for folder in folders)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
