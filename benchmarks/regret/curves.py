"""Recorded runs, standing in for training: a setting gets the run of the nearest recorded one."""

import json
from pathlib import Path

import numpy as np

from benchmarks.regret.recording import EPOCHS
from search_spaces.space import Point, Space
from study.search.gp import SEEDS

# Of a run that diverged: chance, with ten classes.
DIVERGED_SCORE = 0.1


class Curves:
    def __init__(self, file: Path, space: Space) -> None:
        runs = [json.loads(line) for line in file.read_text().splitlines()]
        self.space, self.seeds = space, 1 + runs[-1]["seed"]
        self.points = [run["point"] for run in runs if run["seed"] == 0]
        positions = [*map(space.position, self.points)]
        self.names = sorted({name for position in positions for name in position})
        self.places = np.array([[position.get(name, 0.0) for name in self.names] for position in positions])
        self.curves = [run["curve"] for run in runs]
        tests = [DIVERGED_SCORE if run["test"] is None else run["test"] for run in runs]
        self.tests = np.reshape(tests, (self.seeds, len(positions)))

    def nearest(self, point: Point) -> int:
        position = self.space.position(point)
        return int(np.square(self.places - [position.get(name, 0.0) for name in self.names]).sum(1).argmin())

    def curve(self, point: Point, seed: int) -> list[float]:
        """On validation. It is all that a search sees."""
        return self.curves[seed * len(self.places) + self.nearest(point)]

    def seeds_for(self, repeat: int) -> tuple[list[int], list[int]]:
        """Those that a search may see, and the others."""
        order = np.random.default_rng(repeat).permutation(self.seeds).tolist()
        return order[:SEEDS], order[SEEDS:]

    def regret(self, point: Point, unseen: list[int]) -> float:
        """The best setting's mean on test, less that of `point` on seeds that the search did not see."""
        return float(self.tests.mean(0).max() - self.tests[unseen, self.nearest(point)].mean())

    def best_on_validation(self, seen: list[int]) -> tuple[Point, int]:
        """Of every recorded setting, by its mean on all the `seen` seeds. Also the epochs that this takes."""
        by_point = [[self.curve(point, seed) for seed in seen] for point in self.points]
        sums = [sum(curve[-1] for curve in curves if len(curve) == EPOCHS) for curves in by_point]
        return self.points[sums.index(max(sums))], sum(len(curve) for curves in by_point for curve in curves)
