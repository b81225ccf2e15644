"""`fairtrial check --time`: how long a study would take on this machine."""

import heapq
import math
import random
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console

from search_spaces.ranges import Dimension, Range
from study.commands.rehearsal import Cost, Rehearsal
from study.console import say
from study.search.sampling import Sampler
from study.spec.arms import Arm
from study.spec.plan import Plan
from study.spec.resources import allocate, this_machine
from trainables.errors import InputError, NonFiniteError

# So many settings stand for an arm's space. Choices of two or three options come up equally often.
POINTS = 6
# Starting Ray and its workers, and writing the report, are mostly imports, and the driver's work for a trial is plain
# Python. So both are counted in multiples of what this process took to import PyTorch.
IMPORTS_TO_START, IMPORTS_FOR_A_TRIAL = 6.0, 0.05


@dataclass(frozen=True)
class Estimate:
    """In seconds."""

    # Starting and ending, and what the machine computes once.
    fixed: float
    search: float
    confirm: float
    slots: int
    device: str

    @property
    def seconds(self) -> float:
        return self.fixed + self.search + self.confirm


@dataclass(frozen=True)
class ArmCost:
    """The mean over the arm's settings."""

    training: Cost
    correcting: Cost | None
    shared_training: str | None


def estimate(plan: Plan, import_seconds: float) -> Estimate:
    if plan.file.resources.team_size > 1:
        raise InputError("--time: it times trials with one worker. Leave out resources.workers, and use at most 1 GPU.")
    machine = this_machine()
    allocation = allocate(plan.file.resources, [machine])
    hardware = plan.hardware(None, allocation.cpus, allocation.gpus > 0)
    # Trials that share a GPU are taken to slow each other down in proportion.
    slots = min(allocation.slots, int(machine.gpus)) if hardware.device == "cuda" else allocation.slots
    trials, seeds = plan.budgets, plan.file.confirm.seeds
    beside = min(slots, max(sum(trials.values()), seeds * len(trials))) - 1
    with tempfile.TemporaryDirectory(prefix="fairtrial-estimate-") as scratch:
        rehearsal = Rehearsal(plan, hardware, Path(scratch))
        with rehearsal.shortened(busy_cpus=beside * hardware.threads if hardware.device == "cpu" else 0):
            costs = {name: _arm_cost(arm, rehearsal) for name, arm in plan.arms.items()}
    schedule = Schedule(slots, IMPORTS_FOR_A_TRIAL * import_seconds)
    samplers = {name: Sampler(arm, plan.search_with(), plan.goal) for name, arm in plan.arms.items()}
    turns = ((name, index) for index in range(max(trials.values())) for name in trials if index < trials[name])
    search = schedule.stage(((costs[name], samplers[name].seed_at(index)) for name, index in turns), confirms=False)
    confirm = schedule.stage(((cost, seed) for seed in range(seeds) for cost in costs.values()), confirms=True)
    fixed = IMPORTS_TO_START * import_seconds + rehearsal.warming_up + sum(rehearsal.shared_work.values()) / slots
    return Estimate(fixed, search, confirm, allocation.slots, hardware.device)


def show_estimate(console: Console, plan: Plan, found: Estimate) -> None:
    parts = {"the search": found.search, "the confirm round": found.confirm, "what is done once": found.fixed}
    say(
        console,
        f"Estimate: about {duration(found.seconds)} on this machine, {found.slots} at a time on {found.device}: "
        + ", ".join(f"{duration(seconds)} for {part}" for part, seconds in parts.items() if seconds)
        + (". Pruning will make the search shorter." if plan.file.search.prune else "."),
    )
    if (hours := plan.file.search.hours) and found.seconds > 3600 * hours:
        say(console, "That is over search.hours, so the search will have fewer trials.")


def duration(seconds: float) -> str:
    for unit, length in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if (count := seconds / length) >= 2:
            return f"{count:,.{1 if count < 10 else 0}f} {unit}"
    return f"{math.ceil(seconds)} s"


class Schedule:
    """Each run takes the first free slot. What runs share is done by the first that needs it, while others wait."""

    def __init__(self, slots: int, overhead: float) -> None:
        self.slots, self.overhead, self.now = slots, overhead, 0.0
        self.ready: dict[object, float] = {}

    def stage(self, runs: Iterable[tuple[ArmCost, int]], confirms: bool) -> float:
        """Its seconds. Each run comes with its seed, and no two stages share one."""
        started, free = self.now, [self.now] * self.slots
        for arm, seed in runs:
            time, model = heapq.heappop(free) + self.overhead, (arm.shared_training, seed, confirms)
            if not arm.shared_training or model not in self.ready:
                time = self.ready[model] = self._after(arm.training, time, seed, confirms)
            if arm.correcting:
                # In the confirm round, other seeds take the slot until the model is there.
                time = self._after(arm.correcting, time if confirms else max(time, self.ready[model]), seed, confirms)
            heapq.heappush(free, time)
        self.now = max(free)
        return self.now - started

    def _after(self, cost: Cost, time: float, seed: int, confirms: bool) -> float:
        fits = [*cost.fits.items(), *(((key, seed, confirms), seconds) for key, seconds in cost.fits_by_seed.items())]
        for key, seconds in fits:
            time = max(time, self.ready.setdefault(key, time + seconds))
        return time + cost.seconds + confirms * cost.test


def _arm_cost(arm: Arm, rehearsal: Rehearsal) -> ArmCost:
    costs, fault = [], None
    for point in _spread_points(arm):
        try:
            config = arm.config(point)
            costs.append((rehearsal.training(config), rehearsal.correcting(config) if arm.corrects else None))
        except (InputError, NonFiniteError) as error:
            # In the study, such a trial fails early too.
            fault = error
    if not costs:
        raise InputError(f"--time: no setting of the arm {arm.name} could be timed. {fault}")
    training, corrections = zip(*costs, strict=True)
    return ArmCost(_mean(training), _mean(corrections) if arm.corrects else None, arm.shared_training)


def _spread_points(arm: Arm) -> list[dict[str, Any]]:
    """Each setting goes through its values evenly, in an order of its own."""

    def pick(number: int, name: str, dimension: Dimension) -> Any:
        share = (random.Random(name).sample(range(POINTS), POINTS)[number] + 0.5) / POINTS
        if not isinstance(dimension, Range):
            return dimension.options[int(share * len(dimension.options))]
        # A rate or a weight does not change what a step costs, so its middle serves.
        return dimension.at_share(share if dimension.integer else 0.5)

    return [arm.space.draw(partial(pick, number)) for number in range(POINTS)]


def _mean(costs: Sequence[Cost]) -> Cost:
    return Cost(
        fmean(cost.seconds for cost in costs),
        fmean(cost.test for cost in costs),
        {key: seconds for cost in costs for key, seconds in cost.fits_by_seed.items()},
        {key: seconds for cost in costs for key, seconds in cost.fits.items()},
    )
