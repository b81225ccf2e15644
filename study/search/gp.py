"""The `gp` sampler: the default setting, a few spread over the space, and then those that may well be best."""

import random
from collections.abc import Sequence
from typing import Any

from search_spaces.ranges import Choice, Dimension
from search_spaces.space import Point
from study.findings.surface import Surface, correlation, distances
from study.record.trial import Trial
from study.spec.arms import Arm
from study.spec.goal import Goal
from trainables.training.randomness import derive_seed

SEEDS = 3
SPREAD_START = 4
# The farthest of so few lies apart from the earlier settings, and seldom in a corner of the space.
SPREAD_CANDIDATES = 3
CANDIDATES = 128
# In standard deviations of the surface.
OPTIMISM = 1.5
# In lengths of a range: how far around it a running trial is expected to answer for.
RUNNING_REACH = 0.3


def search_seeds(study_seed: int) -> list[int]:
    """Trials take these in turn. On one seed, nearby settings share their luck, and no smoothing would remove it."""
    return [study_seed, *(derive_seed(study_seed, "search", number) for number in range(1, SEEDS))]


def next_point(arm: Arm, earlier: Sequence[Trial], known: int, goal: Goal) -> Point | None:
    """Only the first `known` results are used. None if it has drawn only settings that `earlier` trials have."""
    if not earlier:
        return arm.default_point
    chance = random.Random(derive_seed(arm.file.seed, "sampler", len(earlier)))

    def pick(name: str, dimension: Dimension) -> Any:
        return (
            chance.choice(dimension.options) if isinstance(dimension, Choice) else dimension.at_share(chance.random())
        )

    tried = [trial.params for trial in earlier]
    learns = len(earlier) >= SPREAD_START and any(trial.complete for trial in earlier[:known])
    drawn = (arm.space.draw(pick) for _ in range(CANDIDATES))
    if not (points := [point for point in drawn if point not in tried][: None if learns else SPREAD_CANDIDATES]):
        return None
    positions = [*map(arm.space.position, points)]
    if learns:
        mean, deviation = Surface(earlier[:known], goal).predict(positions)
        if running := [trial.position for trial in earlier[known:]]:
            deviation *= (1 - correlation(distances(positions, running), RUNNING_REACH) ** 2).clip(min=0).prod(1) ** 0.5
        merit = mean + OPTIMISM * deviation
    else:
        merit = distances(positions, [trial.position for trial in earlier]).min(1)
    # Rounded, so that a tie goes to the first on any machine.
    return points[merit.round(9).argmax()]
