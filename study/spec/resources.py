"""Fitting a trial's request to the machines at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from study.spec.study_file import Resources
from trainables.errors import InputError
from trainables.training.hardware import usable_cpus

DEFAULT_WAIT_MINUTES = 20
MOST_CPUS_FOR_A_GPU = 8


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    """What each of a trial's workers gets, and how many trials fit at once."""

    cpus: float
    gpus: float
    slots: int
    # Those that `at_once` leaves unused. They stand in for workers with a faulty GPU.
    spare: int = 0
    workers: int = 1

    def slots_on(self, node: Node) -> int:
        """For single workers."""
        by_gpu = math.floor(1 / self.gpus) * int(node.gpus) if self.gpus else math.inf
        return int(min(math.floor(node.cpus / self.cpus), by_gpu))


def this_machine() -> Node:
    import torch

    return Node(usable_cpus(), torch.cuda.device_count())


def allocate(request: Resources, nodes: Sequence[Node]) -> Allocation:
    most_cpus, most_gpus = max(node.cpus for node in nodes), max(node.gpus for node in nodes)
    workers = request.team_size
    gpus = min(1, most_gpus) if request.gpus is None else request.gpus / workers
    # A GPU needs CPUs to decode its images, so a trial takes its share of the node's.
    spare = min((node.cpus / node.gpus * gpus for node in nodes if node.gpus), default=0)
    cpus = request.cpus or max(1, min(MOST_CPUS_FOR_A_GPU, math.floor(spare)))
    if gpus > most_gpus:
        raise InputError(
            f"resources.gpus: each trial asks for {gpus * workers:g}, but no machine has more than {most_gpus:g} GPUs. "
            f"Use {min(1, most_gpus):g}."
        )
    if not (room := sum(map(Allocation(cpus, gpus, 0).slots_on, nodes))):
        usable = max(node.cpus for node in nodes if node.gpus >= gpus) if gpus else most_cpus
        raise InputError(
            f"resources.cpus: each trial asks for {cpus:g}, but no machine has more than {usable:g}."
            + (f" Use {usable:g} or less." if usable else " Add workers, or wait for them with resources.wait_minutes.")
        )
    if not (slots := room // workers):
        raise InputError(
            f"resources.{'workers' if request.workers else 'gpus'}: each trial asks for {workers} workers, but there "
            f"is room for {room} with {cpus:g} CPUs and {gpus:g} GPUs each. Use {room}."
        )
    used = min(slots, request.at_once or slots)
    return Allocation(cpus, gpus, used, slots - used, workers)
