"""What a search is after: its objectives, its constraints, and the rule that picks from the Pareto front."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from study.spec.study_file import Bounds, Search
from trainables.errors import InputError, suggestion
from trainables.metrics import Breakdown, Direction, Metric

Scores = Mapping[str, float | None]


# What a search by a gap may lose on the task's main metric, unless the study has its own constraint on that.
DEFAULT_GUARD = Bounds(max_loss=0.02)
# Where the main metric is no rate, as a generator's Fréchet distance is not.
DEFAULT_GUARD_OF_A_DISTANCE = Bounds(max_loss_share=0.1)


@dataclass(frozen=True)
class Goal:
    objectives: dict[str, Direction]
    # The pick is the best sum of the objectives, each times its weight and counted in its better direction.
    weights: dict[str, float]
    # On a metric, or on a breakdown, for each of its classes or groups.
    constraints: dict[str, Bounds]
    # Of all that can be constrained.
    directions: dict[str, Direction]
    breakdowns: frozenset[str] = frozenset()
    # The task's main metric, where a useless model could do well on an objective.
    main: str | None = None
    # Whether the constraint on `main` is the default one.
    guarded: bool = False
    # The baseline's scores, for relative constraints.
    reference: Scores | None = None

    @classmethod
    def of(
        cls,
        search: Search,
        metric: str,
        metrics: Mapping[str, Metric],
        breakdowns: Mapping[str, Breakdown] | None = None,
        main: str | None = None,
    ) -> "Goal":
        # A metric over one column's groups is known to `metrics`, but not listed.
        asked = (name for name in (metric, *search.objectives, *search.constraints) if name in metrics)
        scored: dict[str, Metric | Breakdown] = {**metrics, **{name: metrics[name] for name in asked}}
        scored |= breakdowns or {}
        directions = {name: each.direction for name, each in scored.items()}
        for key, names, known in [
            ("objectives", search.objectives, metrics),
            ("constraints", search.constraints, directions),
        ]:
            for name in names:
                if name not in known:
                    raise InputError(f"search.{key}: this task has no metric '{name}'. {suggestion(name, known)}")
        objectives = {name: directions[name] for name in search.objectives or (metric,)}
        weights = search.pick or {metric: 1.0}
        for name in (*weights, metric):
            if name not in objectives:
                key = "pick" if name in weights else "metric"
                raise InputError(f"search.{key}: '{name}' is not among the objectives. {suggestion(name, objectives)}")
        goal = cls(objectives, weights, search.constraints, directions, frozenset(breakdowns or ()))
        if main is None or not any(metrics[name].needs_guard for name in weights):
            return goal
        if main in search.constraints:
            return replace(goal, main=main)
        guard = DEFAULT_GUARD if metrics[main].is_rate else DEFAULT_GUARD_OF_A_DISTANCE
        return replace(goal, main=main, guarded=True, constraints=search.constraints | {main: guard})

    @property
    def metrics(self) -> list[str]:
        return [name for name in {**self.objectives, **self.constraints} if name not in self.breakdowns]

    @property
    def is_relative(self) -> bool:
        return any(bounds.is_relative for bounds in self.constraints.values())

    def against(self, reference: Scores) -> "Goal":
        return replace(self, reference=reference)

    def plain(self, metric: str) -> "Goal":
        """The goal of the best `metric`, and nothing else."""
        return Goal({metric: self.directions[metric]}, {metric: 1.0}, {}, self.directions)

    def values(self, scores: Scores) -> list[float]:
        """The objectives, signed so that larger is better."""
        return [direction.sign * _number(scores, name) for name, direction in self.objectives.items()]

    def excesses(self, scores: Scores) -> dict[str, float]:
        """By how much each constraint is missed, by the class or group that misses it most. Zero or less meets it."""
        found = {}
        for name, bounds in self.constraints.items():
            parts = [key for key in scores if key.startswith(f"{name}/")] if name in self.breakdowns else [name]
            each = (
                bounds.excess(score, (self.reference or {}).get(key), self.directions[name].sign)
                for key in parts
                if (score := scores.get(key)) is not None
            )
            found[name] = round(max(each, default=0.0), 12)
        return found

    def shortfall(self, scores: Scores, with_guard: bool = True) -> float:
        spared = self.main if self.guarded and not with_guard else None
        return sum(max(0.0, excess) for name, excess in self.excesses(scores).items() if name != spared)

    def rank(self, scores: Scores) -> tuple[float, ...]:
        """Larger is better: feasible first, then the pick. Ties go by the objectives, to stay on the front."""
        values = self.values(scores)
        picked = sum(self.weights.get(name, 0) * value for name, value in zip(self.objectives, values, strict=True))
        shortfalls = (-self.shortfall(scores, with_guard) for with_guard in (False, True))
        # Rounded, so that scores that differ only in floating-point error tie.
        return tuple(round(each, 12) for each in (*shortfalls, picked, *values))

    def front(self, candidates: Sequence[Scores]) -> list[int]:
        """The positions of the feasible candidates that no other dominates."""
        feasible = {place: self.values(each) for place, each in enumerate(candidates) if not self.shortfall(each)}
        return [
            place
            for place, values in feasible.items()
            if not any(other != values and all(map(float.__ge__, other, values)) for other in feasible.values())
        ]

    def __str__(self) -> str:
        picked = " + ".join(
            f"{weight:g} x {name}" if len(self.weights) > 1 else name for name, weight in self.weights.items()
        )
        front = f", from the Pareto front of {' and '.join(self.objectives)}" if len(self.objectives) > 1 else ""
        return f"the best {picked}{front}" + "".join(
            f", with {'every ' if name in self.breakdowns else ''}{name} {bounds}"
            for name, bounds in self.constraints.items()
        )


def _number(scores: Scores, name: str) -> float:
    score = scores[name]
    assert score is not None, f"{name} is undefined"
    return float(score)
