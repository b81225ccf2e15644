"""Splitting any network where its frozen leading layers end, so that their outputs can be stored.

The cut is the input of one layer. It is found by running the network, so nothing here knows an architecture.
"""

import hashlib
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.adaptation import training_mode
from trainables.models.reuse import light_copy

# Of the multiplications in a forward pass. Below it, reading the outputs costs about what making them does.
LEAST_SHARE_OF_WORK = 0.1


@dataclass(frozen=True)
class Cut:
    # The layer whose input is stored.
    layer: str
    # One row's shape, and the order in which a batch's axes lie in memory.
    shape: tuple[int, ...]
    order: tuple[int, ...]
    # A hash of the outputs for a fixed input. It follows the model's code and the libraries' kernels too.
    behaviour: str


class _Reached(Exception):
    """Ends a forward pass at the cut."""


class FrozenPart:
    def __init__(self, model: nn.Module, layer: str, blank: Tensor, is_head: bool = False) -> None:
        """`blank` is one row of input. `is_head` says that the layer's output is the model's."""
        self.model, self.layer, self.blank, self.is_head = model, layer, blank, is_head

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> Tensor:
        """In float32, so that training and scoring share them."""

        def stop(_: nn.Module, arguments: tuple[Any, ...]) -> None:
            raise _Reached(arguments[0])

        try:
            with self._cut().register_forward_pre_hook(stop), torch.autocast(inputs.device.type, enabled=False):
                self.model(inputs)
        except _Reached as reached:
            return reached.args[0]
        raise RuntimeError(f"The model did not call {self.layer}.")

    def rest(self, outputs: Tensor) -> Tensor:
        """The model's answer to the inputs that gave these `outputs`."""
        if self.is_head:
            return self._cut()(outputs)
        # The model's own forward pass runs on one blank row, which the outputs replace at the cut.
        with self._cut().register_forward_pre_hook(lambda _, arguments: (outputs, *arguments[1:])):
            return self.model(self.blank)

    def _cut(self) -> nn.Module:
        return self.model.get_submodule(self.layer)


def find_cut(model: nn.Module, shape: tuple[int, ...]) -> Cut | None:
    """The latest worthwhile place through which all of an input passes, and before which nothing trains or varies."""
    model = light_copy(model)
    inputs = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    with torch.random.fork_rng(devices=[]):
        for layer in reversed(_candidates(model, inputs)):
            # NaN spreads even through a weight of zero, so it shows any path that goes around the cut.
            part = FrozenPart(model, layer, torch.full_like(inputs[:1], torch.nan))
            if _gives_the_same(part, inputs):
                outputs = part.outputs(inputs)
                order = (0, *sorted(range(1, outputs.ndim), key=outputs.stride, reverse=True))
                behaviour = hashlib.sha256(outputs.numpy().tobytes()).hexdigest()[:16]
                return Cut(layer, tuple(outputs.shape[1:]), order, behaviour)
    return None


@torch.enable_grad()
def _candidates(model: nn.Module, inputs: Tensor) -> list[str]:
    """The layers that are called once, on a row for each input, before anything has trained or been drawn."""
    calls: Counter[str] = Counter()
    work_before: dict[str, int] = {}
    work, untouched = 0, torch.get_rng_state()

    def called(name: str, arguments: tuple[Any, ...]) -> None:
        calls[name] += 1
        if not arguments or not isinstance(value := arguments[0], Tensor) or value.requires_grad:
            return
        by_row = value.ndim > 1 and len(value) == len(inputs) and value.dtype == torch.float32
        if by_row and torch.get_rng_state().equal(untouched):
            work_before[name] = work

    def count(layer: Any, _: Any, output: Tensor) -> None:
        nonlocal work
        work += output.numel() * layer.weight[0].numel()

    # On a copy, since a training pass moves BatchNorm's statistics.
    training_mode(model := light_copy(model))
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, given, name=name: called(name, given)))
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(count))
        model(inputs)
    return [name for name, done in work_before.items() if calls[name] == 1 and done > LEAST_SHARE_OF_WORK * work]


@torch.no_grad()
def _gives_the_same(part: FrozenPart, inputs: Tensor) -> bool:
    """In scoring and in training, from outputs that were made a row at a time."""
    try:
        part.model.eval()
        outputs = torch.cat([part.outputs(row) for row in inputs.split(1)])
        for training in (False, True):
            answers = []
            for from_outputs in (True, False):
                twin = FrozenPart(light_copy(part.model), part.layer, part.blank)
                if training:
                    training_mode(twin.model)
                torch.default_generator.manual_seed(0)
                answers.append(twin.rest(outputs.clone()) if from_outputs else twin.model(inputs))
            if answers[0].shape != answers[1].shape or not torch.allclose(answers[0], answers[1], rtol=1e-3, atol=1e-3):
                return False
        # A head that starts at zero would hide any difference.
        training_mode(twin.model)
        scale = outputs.abs().max().item()
        return torch.allclose(twin.outputs(inputs), outputs, rtol=0, atol=1e-3 * scale)
    except (RuntimeError, ValueError, AssertionError):
        return False
