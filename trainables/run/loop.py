"""The one training loop."""

import copy
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from trainables import heartbeat
from trainables.config import RunConfig
from trainables.errors import NonFiniteError
from trainables.models.adaptation import load_unfrozen, merge_adapters, training_mode, unfrozen_state
from trainables.regularizers import Head, Stack, Trained, build_regularizer
from trainables.run.checkpoints import Checkpointer
from trainables.run.identity import run_key
from trainables.run.resolved import ResolvedConfig
from trainables.run.saving import save_evidence, save_model
from trainables.storage.location import Location
from trainables.storage.run_folder import Epoch, Result, RunFolder
from trainables.tasks import Scores, TaskData, task_named
from trainables.tasks.base import Environment
from trainables.tasks.offers import HasHead, HasLogits
from trainables.training import team
from trainables.training.averaging import Average
from trainables.training.hardware import Hardware
from trainables.training.helper_models import HelperModels
from trainables.training.optimization import lr_factor
from trainables.training.randomness import seed_globals


class Run:
    """Trains one configuration, an epoch at a time. It continues from the folder's checkpoint if there is one."""

    def __init__(
        self,
        config: RunConfig,
        data: TaskData,
        hardware: Hardware,
        folder: RunFolder,
        fits: Location,
        by_time: bool = False,
    ) -> None:
        """`fits` is the folder of what this run shares with others. Checkpoints go `by_time`, or else by epoch."""
        self.config, self.folder, self.fits = config, folder, fits
        hardware.activate()
        seed_globals(config.seed, "regularizers")
        self.stack = Stack(build_regularizer(name, settings) for name, settings in config.regularizers.items())

        seed_globals(config.seed, "weights")
        self.task = task_named(config.task)(config, data, Environment(hardware, HelperModels(fits), self.stack.needs()))
        self.context = replace(self.task.context(), early_logits=self._early_logits)
        self.sampling_weights = self.stack.prepare(self.context)
        self.stack.to(hardware.device)
        self.updaters = self.task.make_updaters(list(self.stack.parameters()))
        self.average = Average(self.task.model, config.train.ema) if config.train.ema else None

        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] | None = None
        # Of the model as it is now, if known.
        self.validation: Scores | None = None
        self.training_diagnostics: dict[str, dict[str, Any]] = {}
        if state := team.from_leader(folder.read_checkpoint):
            self._restore(state)
        self.checkpoints = Checkpointer(folder, by_time)

    @property
    def trained(self) -> bool:
        return len(self.history) == self.config.train.epochs

    def train_epoch(self) -> Epoch:
        started = time.monotonic()
        losses = self._take_steps(len(self.history))
        number = len(self.history) + 1
        with self._scored_weights():
            self.validation = self._score("validation") if number in self.config.train.validated_epochs else None
            metrics = self.validation.metrics if self.validation else {}
            self.history.append(epoch := Epoch(number, time.time(), time.monotonic() - started, losses, metrics))
            if self.config.train.select == "best" and metrics and self.best_epoch() is epoch:
                self.best_weights = copy.deepcopy(unfrozen_state(self.task.model))
        if team.leads():
            self.checkpoints.after_epoch(self._state, self.history)
        return epoch

    def flush(self) -> None:
        """Call just before a result is written, which must come after the last checkpoint and the whole history."""
        self.checkpoints.wait()
        self.folder.require_assignment()
        self.folder.write_history(self.history)

    def end_with(self, result: Result, folder: RunFolder) -> None:
        if team.leads():
            self.flush()
            folder.write_result(result)

    def best_epoch(self) -> Epoch:
        """The first epoch with the best validation score."""
        sign = self.task.metrics[self.config.metric].sign
        return max((epoch for epoch in self.history if epoch.validation), key=lambda epoch: sign * self.score_of(epoch))

    def score_of(self, epoch: Epoch) -> float:
        score = epoch.validation[self.config.metric]
        if score is None:
            raise ValueError(f"{self.config.metric} is undefined on the validation split.")
        return score

    def finish(self, score_test: bool) -> Result:
        """Score and save the selected epoch's model."""
        selected = self.history[-1]
        if self.average:
            self.average.swap()
        if self.best_weights is not None:
            selected = self.best_epoch()
            load_unfrozen(self.task.model, self.best_weights)
        merged, started = merge_adapters(self.task.model), time.monotonic()
        self._correct()
        correction_seconds = time.monotonic() - started if self.stack.corrections else 0.0
        unchanged = selected is self.history[-1] and not self.stack.corrections and not merged
        scores = {"validation": self._final_scores("validation", self.validation if unchanged else None)}
        if score_test:
            scores["test"] = self._final_scores("test", None)
        self.task.data.intake.require_unchanged()
        if team.leads():
            self.folder.require_assignment()
            with team.alone():
                save_model(self.task, self.folder)
                save_evidence(self.task, self.stack, self.context, scores.get("test"), self.folder)
        methods = zip(self.config.regularizers, self.stack.methods, strict=True)
        diagnostics = {name: found for name, method in methods if (found := method.diagnostics())}
        doubts = dict(scores["test"].doubts) if score_test else {}
        for method in self.stack.methods:
            if doubt := method.doubt():
                doubts |= dict.fromkeys(scores["validation"].metrics, doubt)
        result = Result(
            "complete",
            epoch=selected.number,
            validation=scores["validation"].metrics,
            test=scores["test"].metrics if score_test else {},
            details={split: score.details for split, score in scores.items()},
            diagnostics=diagnostics | self.training_diagnostics,
            doubts=doubts,
            correction_seconds=correction_seconds,
            workers=team.size(),
        )
        self.end_with(result, self.folder)
        return result

    def load_trained(self, trained: RunFolder) -> None:
        """Take over the model of a finished run that differs from this one only in its corrections."""
        self.history, result, weights = team.from_leader(
            lambda: (trained.read_history(), trained.read_result(), trained.read_weights(with_frozen=False))
        )
        assert result is not None
        self.training_diagnostics = result.diagnostics
        # Its weights are final: averaged, and with any adapters merged.
        self.average = None
        merge_adapters(self.task.model)
        load_unfrozen(self.task.model, weights)
        if self.config.train.select == "best":
            self.best_weights = unfrozen_state(self.task.model)

    @contextmanager
    def _scored_weights(self) -> Iterator[None]:
        swap = self.average.swap if self.average else lambda: None
        swap()
        yield
        swap()

    @torch.no_grad()
    def _correct(self) -> None:
        seed_globals(self.config.seed, "corrections")
        self.task.eval()
        for method in self.stack.corrections:
            assert isinstance(self.task, HasHead)
            layer = self.task.head()
            assert layer.bias is not None
            corrected = method.correct(
                Head(layer.weight.cpu().clone(), layer.bias.cpu().clone()), cast(Trained, self.task), self.context
            )
            # On GPUs the workers' fits may differ a little, and all must score the model that is saved.
            weight, bias = team.from_leader(partial(attrgetter("weight", "bias"), corrected))
            layer.weight.copy_(weight)
            layer.bias.copy_(bias)

    def _early_logits(self, epochs: int) -> Tensor:
        plain = self.config.model_copy(update={"regularizers": {}})

        def fit() -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as scratch:
                first = Run(plain, self.task.data, self.task.hardware, RunFolder(Path(scratch)), self.fits)
            for epoch in range(epochs):
                first._take_steps(epoch)
            assert isinstance(first.task, HasLogits)
            with torch.no_grad(), first._scored_weights():
                return {"logits": first.task.eval().logits("train")}

        inputs = run_key(
            ResolvedConfig.of(plain, self.task.hardware), self.task.data.fingerprint() | {"epochs": epochs}
        )
        return HelperModels(self.fits).get("early-logits", inputs, fit)["logits"]

    def _take_steps(self, epoch: int) -> dict[str, float]:
        if not epoch:
            with torch.no_grad():
                self.task.eval().before_training()
        seed_globals(self.config.seed, "epoch", epoch)
        training_mode(self.task)
        training_mode(self.stack)
        steps = self.task.steps_per_epoch()
        logged: dict[str, list[Tensor]] = defaultdict(list)
        for step, batch in enumerate(self.task.batches(epoch, self.stack.sampling_at(epoch, self.sampling_weights))):
            factor = lr_factor(self.config.train, epoch * steps + step, steps)
            for updater in self.updaters.values():
                updater.scale_lr(factor)
            for name, loss in self.task.step(batch, self.stack, self.updaters).items():
                logged[name].append(loss.detach())
            if self.average:
                self.average.update(epoch * steps + step)
            heartbeat.beat()
        self.task.end_epoch()
        self._follow_the_leader()
        # Losses are read once an epoch, because reading one makes the host wait for the GPU.
        means = {name: torch.stack(losses).mean().item() for name, losses in logged.items()}
        _require_finite(means, f"in epoch {epoch + 1}")
        return {**self.stack.curve_points(), **means, "lr": self.config.train.peak_lr * factor}

    def _follow_the_leader(self) -> None:
        """A layer may keep statistics of its own shard. All workers must score, and go on from, what is saved."""
        if team.size() > 1:
            state = team.from_leader(self._weights)
            if not team.leads():
                self._load_weights(state)

    @torch.no_grad()
    def _score(self, split: str) -> Scores:
        scores = self.task.eval().evaluate(split)
        _require_finite(scores.metrics, f"on the {split} split")
        return scores

    @torch.no_grad()
    def _final_scores(self, split: str, known: Scores | None) -> Scores:
        scores = self.task.eval().final_scores(split, known or self._score(split))
        _require_finite(scores.metrics, f"on the {split} split")
        return scores

    def _weights(self) -> dict[str, Any]:
        return {
            "task": unfrozen_state(self.task),
            "regularizers": unfrozen_state(self.stack),
            "average": self.average and self.average.averaged,
        }

    def _load_weights(self, state: dict[str, Any]) -> None:
        load_unfrozen(self.task, state["task"])
        load_unfrozen(self.stack, state["regularizers"])
        if self.average:
            self.average.load(state["average"])

    def _state(self) -> dict[str, Any]:
        updaters = {name: updater.state_dict() for name, updater in self.updaters.items()}
        return self._weights() | {"updaters": updaters, "best_weights": self.best_weights}

    def _restore(self, state: dict[str, Any]) -> None:
        self._load_weights(state)
        for name, updater in self.updaters.items():
            updater.load_state_dict(state["updaters"][name])
        self.history = [Epoch(**epoch) for epoch in state["history"]]
        self.best_weights = state["best_weights"]
        if team.leads():
            self.folder.write_history(self.history)


def _require_finite(values: dict[str, Any], where: str) -> None:
    for name, value in values.items():
        if value is not None and not math.isfinite(value):
            raise NonFiniteError(f"{name} is not finite {where}. Lower the learning rate or the method's weight.")
