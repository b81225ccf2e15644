"""Preparing batches ahead of the training thread.

A batch starts as a plan: its rows, and every random number that it needs. Plans are drawn in order on the calling
thread, and all else is a function of the plan. So the number of workers changes no result.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from trainables import heartbeat
from trainables.errors import InputError

# Each worker holds a whole batch in memory.
MOST_WORKERS = 16
# Work on one image holds Python's lock for about a fifth of its time, which limits threads and delays the one that
# trains. Processes take longer to start and to hand a batch over, so they pay only for many workers and images.
WORKERS_WORTH_FORKING, IMAGES_WORTH_FORKING = 4, 5000

Plan = TypeVar("Plan")
Ready = TypeVar("Ready")


def workers_for(device: str, streamed: bool) -> int:
    """One for each of the run's threads. Beside a model on one CPU, only decoding is worth a thread."""
    threads = torch.get_num_threads()
    return 0 if (device, threads) == ("cpu", 1) and not streamed else min(threads, MOST_WORKERS)


def prefetched(
    plans: Iterable[Plan],
    prepare: Callable[[Plan], list[Tensor]],
    finish: Callable[[Plan, list[Tensor]], Ready],
    device: str,
    workers: int,
    seeds_globals: bool = False,
    single_images: int = 0,
) -> Iterator[Ready]:
    """For each plan, `prepare` makes 8-bit tensors on the host, and `finish` gets them on the device.

    Threads share the global generators with dropout, so a `prepare` that `seeds_globals` runs in processes.
    `single_images` is how many images it works on one by one, over all the plans.
    """
    pin = device.startswith("cuda")

    def finished(plan: Plan, tensors: list[Tensor]) -> Ready:
        heartbeat.beat()
        return finish(plan, [tensor.to(device, non_blocking=True) for tensor in tensors])

    def whole(plan: Plan) -> Ready:
        return finished(plan, prepare(plan))

    def pinned(plan: Plan) -> tuple[Plan, list[Tensor]]:
        return plan, [tensor.pin_memory() if pin else tensor for tensor in prepare(plan)]

    forking_pays = workers >= WORKERS_WORTH_FORKING and single_images >= IMAGES_WORTH_FORKING
    # Only Linux can safely fork.
    if workers and (seeds_globals or forking_pays) and sys.platform == "linux":
        return (finished(*each) for each in _in_processes(prepare, list(plans), workers, pin))
    if not workers or seeds_globals:
        return map(whole, plans)
    if device == "cpu":
        return mapped_ahead(whole, plans, workers)
    return (finished(*each) for each in mapped_ahead(pinned, plans, workers))


def mapped_ahead(work: Callable[[Plan], Ready], plans: Iterable[Plan], workers: int) -> Iterator[Ready]:
    """`map` in threads, which stay one plan each ahead of the caller."""
    # The number of threads is set for the worker alone, as in PyTorch's own thread that pins memory.
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    pending: deque[Future[Ready]] = deque()
    try:
        for plan in plans:
            heartbeat.beat()
            pending.append(pool.submit(work, plan))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _in_processes(
    prepare: Callable[[Plan], list[Tensor]], plans: list[Plan], workers: int, pin: bool
) -> Iterator[tuple[Plan, list[Tensor]]]:
    def attempt(plan: Any) -> list[Tensor] | Exception:
        """The loader would put a traceback into a message that is meant for the user."""
        try:
            return prepare(plan)
        except (InputError, OSError) as error:
            return error

    loader: DataLoader[Any] = DataLoader(
        plans,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=attempt,
        num_workers=min(workers, len(plans)),
        pin_memory=pin,
        multiprocessing_context="fork",
        # Without one of its own, it would draw from the generator that dropout uses.
        generator=torch.Generator(),
    )
    for plan, tensors in zip(plans, loader, strict=True):
        if isinstance(tensors, Exception):
            raise tensors
        yield plan, tensors
