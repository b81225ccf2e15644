"""The workers that train one run together, and what passes between them.

All run the same program on the same batches, with the same seeds. Only the model's passes and the scoring are divided.
A process that has joined no team is a team of one, for which nothing here communicates.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn

from trainables.training.seat import Seat

TO_MEET = timedelta(minutes=5)
# One worker may wait hours for another's data. A study tells that from a hang by their heartbeats.
TO_ANSWER = timedelta(days=7)

Value = TypeVar("Value")

_rank, _size = 0, 1


class TeamLostError(ConnectionError):
    """Another worker has ended, or cannot be reached."""


def size() -> int:
    return _size


def rank() -> int:
    return _rank


def leads() -> bool:
    """Whether this is the one worker that writes."""
    return _rank == 0


def join(seat: Seat, device: str) -> None:
    global _rank, _size
    # Left to themselves, both would go by the host's name, which often leads to another network or to loopback.
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == seat.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")
    with _in_touch():
        store = dist.TCPStore(*seat.leader, seat.size, seat.rank == 0, TO_MEET, master_listen_fd=seat.listener)
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=seat.rank, world_size=seat.size, timeout=TO_ANSWER)
    _rank, _size = seat.rank, seat.size


def leave() -> None:
    global _rank, _size
    if _size > 1:
        _rank, _size = 0, 1
        dist.destroy_process_group()


@contextmanager
def alone() -> Iterator[None]:
    """For work that the others take no part in."""
    global _rank, _size
    before, (_rank, _size) = (_rank, _size), (0, 1)
    try:
        yield
    finally:
        _rank, _size = before


def own(count: int) -> slice:
    """This worker's share of so many items. The shares follow each other in the workers' order."""
    return slice(count * _rank // _size, count * (_rank + 1) // _size)


def from_leader(find: Callable[[], Value]) -> Value:
    """For what the workers might each see otherwise, such as a file that is being written."""
    found: list[Any] = [find() if leads() else None]
    if _size > 1:
        with _in_touch():
            dist.broadcast_object_list(found)
    return found[0]


def joined(parts: Sequence[Tensor]) -> Tensor:
    """All the workers' `parts` in their order, on the host."""
    everyones: list[Any] = [torch.cat([*parts]).cpu() if parts else None] * _size
    if _size == 1:
        return everyones[0]
    with _in_touch():
        dist.all_gather_object(everyones, everyones[_rank])
    return torch.cat([part for part in everyones if part is not None])


def add_up(tensor: Tensor) -> Tensor:
    """Over the workers, in place."""
    if _size > 1:
        with _in_touch():
            dist.all_reduce(tensor)
    return tensor


def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    if _size == 1:
        return
    # A model may use a layer for one worker's rows only. One that no worker has used must still get no update.
    users = add_up(torch.tensor([each.grad is not None for each in parameters], dtype=torch.int32))
    used = [each for each, count in zip(parameters, users.tolist(), strict=True) if count]
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in used]
    means = add_up(torch.cat([each.flatten() for each in gradients])).div_(_size)
    for parameter, gradient, mean in zip(used, gradients, means.split([each.numel() for each in used]), strict=True):
        parameter.grad = gradient.copy_(mean.view(gradient.shape))


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except (torch.AcceleratorError, torch.OutOfMemoryError):
        raise
    # Gloo raises nothing more specific.
    except RuntimeError as error:
        raise TeamLostError(f"a worker lost touch with the others ({str(error).splitlines()[0]})") from error
