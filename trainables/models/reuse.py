"""Pretrained networks with frozen parts, which a process loads once and all its runs then share."""

import copy
import hashlib
from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import nn

from trainables.training.hardware import to_device

ModuleT = TypeVar("ModuleT", bound=nn.Module)

MOST_KEPT = 3
_kept: dict[Hashable, nn.Module] = {}


def reused(key: Hashable, build: Callable[[], ModuleT]) -> ModuleT:
    """A copy of what `build` gave for this key. Its parameters are the original's until `own_unfrozen` is called."""
    if (original := _kept.pop(key, None)) is None:
        # A run must draw the same numbers afterwards whether it loaded the network or found it.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            original = to_device(build(), "cpu")
        original.origin = state_digest(original)  # type: ignore[assignment]
    _kept[key] = original
    if len(_kept) > MOST_KEPT:
        del _kept[next(iter(_kept))]
    return light_copy(original)  # type: ignore[return-value]


def light_copy(module: ModuleT) -> ModuleT:
    """With its own layers and buffers, on the same parameters' memory."""
    views = {id(each): nn.Parameter(each.detach(), each.requires_grad) for each in module.parameters()}
    return copy.deepcopy(module, views)


def own_unfrozen(network: nn.Module, shared: set[str]) -> None:
    """Give all parameters but the `shared` ones memory of their own, so that writing to them harms no other run."""
    for name, parameter in network.named_parameters():
        if name not in shared:
            parameter.data = parameter.data.clone()


def origin_of(model: nn.Module) -> str | None:
    """The hash of the weights that a reused network in `model` started with."""
    return next(filter(None, (vars(layer).get("origin") for layer in model.modules())), None)


def state_digest(module: nn.Module) -> str:
    found = hashlib.sha256()
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        found.update(name.encode())
        found.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return found.hexdigest()[:16]
