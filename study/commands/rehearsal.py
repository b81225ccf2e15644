"""Timing a run by a short stretch of each of its parts.

The real loop runs, in a scratch folder. Its epochs, its scoring and its helper models' fits are cut short, and the
clock is put forward by what the rest of each would have taken.
"""

import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from study.spec.plan import Plan
from trainables.config import RunConfig
from trainables.data.dataset import SplitData
from trainables.data.reid.dataset import ReidData
from trainables.regularizers import Batch
from trainables.run.loop import Run
from trainables.storage.files import digest
from trainables.storage.run_folder import RunFolder
from trainables.tasks import Scores, Task, without_corrections
from trainables.training import helper_models
from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels

FEWEST_STEPS, SECONDS_OF_STEPS, SECONDS_OF_SCORING = 3, 0.5, 2.0


@dataclass(frozen=True)
class Cost:
    """In seconds."""

    seconds: float
    # More, if the test split is scored.
    test: float
    # The helper models that it needs, by their keys: its methods' are fitted for each seed, and its task's once.
    fits_by_seed: dict[str, float]
    fits: dict[str, float]


class _EnoughError(Exception):
    pass


class Rehearsal:
    def __init__(self, plan: Plan, hardware: Hardware, scratch: Path) -> None:
        self.plan, self.hardware, self.scratch = plan, hardware, scratch
        # What each worker pays once: first steps, with any compiling.
        self.warming_up = 0.0
        # What a machine computes once, by the model that it is for.
        self.shared_work: dict[str, float] = {}
        self._ahead = 0.0
        self._fits: dict[str, float] = {}
        self._fits_used: set[str] = set()
        self._models: set[str] = set()
        self._set_aside: dict[str, float] = defaultdict(float)
        # For each epoch: the steps that were taken, and their real seconds.
        self._stretches: list[tuple[int, float]] = []
        self._slow_scores: dict[str, tuple[Scores, float]] = {}
        self._timed_runs: dict[str, tuple[RunFolder, Cost]] = {}

    @contextmanager
    def shortened(self, busy_cpus: int) -> Iterator[None]:
        """Costs are asked for inside this. `busy_cpus` stand for the trials that run beside this one."""
        task, fit = self.plan.task, helper_models.fit_helper
        wrappers: list[tuple[type, str, Callable[..., Any]]] = [
            (task, "__init__", self._built),
            (task, "before_training", self._before_training),
            (task, "batches", self._batches),
            (task, "evaluate", self._evaluate),
            (HelperModels, "get", self._helper),
        ]
        with ExitStack() as stack:
            for owner, name, wrapper in wrappers:
                stack.enter_context(_replaced(owner, name, partialmethod(_call, wrapper, getattr(owner, name))))
            for module in [each for each in sys.modules.values() if _members(each).get("fit_helper") is fit]:
                stack.enter_context(_replaced(module, "fit_helper", self._one_epoch_of(fit)))
            stack.enter_context(_keeping_busy(busy_cpus))
            yield

    def training(self, config: RunConfig) -> Cost:
        """Of the run that trains the model."""
        return self._train(without_corrections(config))[1]

    def correcting(self, config: RunConfig) -> Cost:
        """Of the run that corrects a trained model."""
        trained = self._train(without_corrections(config))[0]

        def correct(run: Run) -> float:
            return self._timed(lambda: run.load_trained(trained)) + self._timed(lambda: run.finish(score_test=True))

        if repr(config) not in self._timed_runs:
            self._timed_runs[repr(config)] = self._cost(config, correct)
        return self._timed_runs[repr(config)][1]

    def _train(self, config: RunConfig) -> tuple[RunFolder, Cost]:
        train = config.train

        def two_epochs(run: Run) -> float:
            run.train_epoch()
            self._set_aside["validation"] = 0.0
            epoch = self._timed(run.train_epoch)
            (first_steps, first_seconds), (steps, seconds) = self._stretches[-2:]
            self.warming_up += max(0.0, first_seconds - first_steps * seconds / steps)
            scoring = self._set_aside.pop("validation") * (len(train.validated_epochs) + (train.select == "best"))
            return train.epochs * epoch + scoring + self._timed(lambda: run.finish(score_test=True))

        if repr(config) not in self._timed_runs:
            short = train.model_copy(update={"epochs": max(2, train.epochs), "validate_every": 1, "select": "last"})
            shortened = config.model_copy(update={"train": short})
            if repr(config.model) not in self._models:
                # A worker's first run of a model also loads, analyses and stores what the later ones find.
                self._models.add(repr(config.model))
                self._cost(shortened, two_epochs)
            self._timed_runs[repr(config)] = self._cost(shortened, two_epochs)
        return self._timed_runs[repr(config)]

    def _cost(self, config: RunConfig, carry_out: Callable[[Run], float]) -> tuple[RunFolder, Cost]:
        attempt = uuid.uuid4().hex
        (folder := RunFolder(self.scratch / "trials" / attempt, attempt)).assign(attempt)
        self._fits_used, started = set(), self._now()
        run = Run(config, self.plan.data, self.hardware, folder, self.scratch / "fits", by_time=True)
        opening, by_seed = self._now() - started, {key: self._fits[key] for key in self._fits_used}
        self._set_aside.clear()
        seconds = opening + carry_out(run) + self._set_aside["before training"] + self._set_aside["validation"]
        once = {key: self._fits[key] for key in self._fits_used - by_seed.keys()}
        return folder, Cost(seconds, self._set_aside["test"], by_seed, once)

    def _now(self) -> float:
        if self.hardware.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() + self._ahead

    def _timed(self, action: Callable[[], object]) -> float:
        started = self._now()
        action()
        return self._now() - started

    @contextmanager
    def _apart(self, totals: dict[str, float], key: str) -> Iterator[None]:
        """Its time goes to `totals`, and not to what it is a part of."""
        started = self._now()
        yield
        totals[key] = totals.get(key, 0.0) + (seconds := self._now() - started)
        self._ahead -= seconds

    def _built(self, build: Callable[..., None], task: Task, *arguments: Any) -> None:
        build(task, *arguments)
        with self._apart({}, "timing"):
            seconds = task.skip_shared_work()
        model = repr(task.config.model.model_dump(include={"name", "weights", "options", "freeze"}))
        self.shared_work[model] = max(seconds, self.shared_work.get(model, 0.0))

    def _before_training(self, prepare: Callable[[Task], None], task: Task) -> None:
        with self._apart(self._set_aside, "before training"):
            prepare(task)

    def _batches(self, batches: Callable[..., Iterator[Batch]], task: Task, *arguments: Any) -> Iterator[Batch]:
        started = self._now()
        for taken, batch in enumerate(batches(task, *arguments), 1):
            yield batch
            # The first step also waits for the epoch's shuffle, and for the first images.
            if taken == 1:
                after_first, real_start = self._now(), time.perf_counter()
            if taken >= FEWEST_STEPS and time.perf_counter() - real_start > SECONDS_OF_STEPS:
                break
        ended = self._now()
        self._stretches.append((taken, ended - started))
        self._ahead += (task.steps_per_epoch() - taken) * (ended - after_first) / max(1, taken - 1)

    def _evaluate(self, evaluate: Callable[[Task, str], Scores], task: Task, split: str) -> Scores:
        key = repr([task.config.model, task.config.train.batch_size, split])
        with self._apart(self._set_aside, split):
            if key in self._slow_scores:
                self._ahead += self._slow_scores[key][1]
                return self._slow_scores[key][0]
            started = self._now()
            try:
                with self._cut_short(task, split):
                    return evaluate(task, split)
            except _EnoughError:
                scores = Scores(dict.fromkeys(task.metrics, 0.0))
                self._slow_scores[key] = (scores, self._now() - started)
                return scores

    @contextmanager
    def _cut_short(self, task: Task, split: str) -> Iterator[None]:
        """Scoring has come as far as the rows that the model's first layer has seen."""
        first: list[nn.Module] = []
        # Each call's time, and its rows.
        calls: list[tuple[float, int]] = []

        def count(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            first[:] = first or [layer]
            if layer is first[0] and inputs:
                calls.append((time.perf_counter(), len(inputs[0])))
                if calls[3:] and calls[-1][0] - calls[1][0] > SECONDS_OF_SCORING:
                    done, seconds = sum(rows for _, rows in calls[:-1]), self._now() - self._ahead - calls[1][0]
                    if 2 * done < total:
                        self._ahead += (total - done) * seconds / (done - calls[0][1])
                        raise _EnoughError

        with ExitStack() as hooks:
            if total := _rows_to_score(task, split):
                for layer in (each for each in task.model.modules() if not any(each.children())):
                    hooks.enter_context(layer.register_forward_pre_hook(count))
            yield

    def _helper(self, get: Callable[..., Any], helpers: HelperModels, name: str, inputs: Any, fit: Any) -> Any:
        def timed_fit() -> Any:
            with self._apart(self._fits, key):
                return fit()

        self._fits_used.add(key := f"{name}-{digest(inputs)}")
        return get(helpers, name, inputs, timed_fit)

    def _one_epoch_of(self, fit: Callable[..., None]) -> Callable[..., None]:
        def shortened(model: nn.Module, losses: Any, epochs: int, *others: Any, **named: Any) -> None:
            self._ahead += (epochs - 1) * self._timed(lambda: fit(model, losses, 1, *others, **named))

        return shortened


def _rows_to_score(task: Task, split: str) -> int:
    """0 if that is not known, and the split has to be scored whole."""
    if isinstance(data := task.data, ReidData):
        parts = {id(part): len(part.frames) for part in data.held_out[split]}
        return sum(parts.values()) * (2 if task.mirror else 1)
    return len(data.splits[split].images) if isinstance(data, SplitData) else 0


def _call(instance: object, wrapper: Callable[..., Any], real: object, *arguments: Any) -> Any:
    return wrapper(real, instance, *arguments)


def _members(module: object) -> dict[str, Any]:
    return vars(module) if getattr(module, "__name__", "").startswith("trainables.") else {}


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before) if before else delattr(owner, name)


@contextmanager
def _keeping_busy(cpus: int) -> Iterator[None]:
    """Cores share caches, memory and often their arithmetic units, so a trial is slower beside others."""
    done = threading.Event()

    def multiply() -> None:
        torch.set_num_threads(1)
        matrix = torch.ones(1536, 1536)
        while not done.is_set():
            matrix @ matrix

    threads = [threading.Thread(target=multiply) for _ in range(cpus)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
