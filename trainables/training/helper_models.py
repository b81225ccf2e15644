"""Helper models that many runs share, such as a density ratio or a feature extractor."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from trainables import heartbeat
from trainables.errors import NonFiniteError
from trainables.storage.files import digest, read_state, write_state
from trainables.storage.lease import held
from trainables.storage.location import Location, read_if_present
from trainables.training import team
from trainables.training.hardware import helper_autocast
from trainables.training.randomness import derive_seed, gpus_in_use


class HelperModels:
    """Each is fitted once for a study, by the first run that needs it."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def get(self, name: str, inputs: Any, fit: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """`inputs` must cover all that decides the fit. They seed it too."""
        stem = f"{name}-{digest(inputs)}"
        path = self.folder / f"{stem}.pt"
        if (stored := read_if_present(path)) is not None:
            return read_state(stored)
        with held(self.folder / f".{stem}.lock", wait=True):
            if read_if_present(path) is None:
                # A run must draw the same numbers afterwards whether it made the fit or found it.
                with torch.random.fork_rng(gpus_in_use()), torch.enable_grad(), team.alone():
                    torch.manual_seed(derive_seed(stem))
                    write_state(path, fit())
        return read_state(path.read_bytes())


def fit_helper(
    model: nn.Module,
    losses: Callable[[int], Iterable[Tensor]],
    epochs: int,
    lr: float,
    held_out_loss: Callable[[], float] | None = None,
) -> None:
    """Minimise each of `losses(epoch)` with Adam. With a `held_out_loss`, keep the epoch at which it is lowest."""
    optimizer = torch.optim.Adam(model.parameters(), lr, foreach=True)
    device, lowest, kept = next(model.parameters()).device.type, torch.inf, None
    for epoch in range(epochs):
        model.train()
        for loss in _autocast(losses(epoch), device):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            heartbeat.beat()
        model.eval()
        if not loss.isfinite():
            raise NonFiniteError("A helper model's loss is not finite. Lower its learning rate.")
        if held_out_loss and (current := held_out_loss()) < lowest:
            lowest, kept = current, copy.deepcopy(model.state_dict())
    if kept:
        model.load_state_dict(kept)


def _autocast(losses: Iterable[Tensor], device: str) -> Iterator[Tensor]:
    """Each is computed in a block of its own, which leaves out the backward pass and forgets the cast weights."""
    remaining = iter(losses)
    while True:
        with helper_autocast(device):
            loss = next(remaining, None)
        if loss is None:
            return
        yield loss
