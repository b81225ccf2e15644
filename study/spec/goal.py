"""What a search is after: its objectives, its constraints, and the rule that picks from the Pareto front."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from study.spec.study_file import Bounds, Search
from trainables.errors import InputError, suggestion
from trainables.metrics import Direction, Metric

Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class Goal:
    objectives: dict[str, Direction]
    # The pick is the best sum of the objectives, each times its weight and counted in its better direction.
    weights: dict[str, float]
    constraints: dict[str, Bounds]

    @classmethod
    def of(cls, search: Search, metric: str, metrics: Mapping[str, Metric]) -> "Goal":
        for key, names in {"objectives": search.objectives, "constraints": search.constraints}.items():
            for name in names:
                if name not in metrics:
                    raise InputError(f"search.{key}: this task has no metric '{name}'. {suggestion(name, metrics)}")
        objectives = {name: metrics[name].direction for name in search.objectives or (metric,)}
        weights = search.pick or {metric: 1.0}
        for name in (*weights, metric):
            if name not in objectives:
                key = "pick" if name in weights else "metric"
                raise InputError(f"search.{key}: '{name}' is not among the objectives. {suggestion(name, objectives)}")
        return cls(objectives, weights, search.constraints)

    @property
    def metrics(self) -> list[str]:
        return list(self.objectives | self.constraints)

    def values(self, scores: Scores) -> list[float]:
        """The objectives, signed so that larger is better."""
        return [direction.sign * _number(scores, name) for name, direction in self.objectives.items()]

    def excesses(self, scores: Scores) -> dict[str, float]:
        """By how much each constraint is missed. Zero or less meets it."""
        return {name: round(bounds.excess(_number(scores, name)), 12) for name, bounds in self.constraints.items()}

    def shortfall(self, scores: Scores) -> float:
        return sum(max(0.0, excess) for excess in self.excesses(scores).values())

    def rank(self, scores: Scores) -> tuple[float, ...]:
        """Larger is better: feasible first, then the pick. Ties go by the objectives, to stay on the front."""
        values = self.values(scores)
        picked = sum(self.weights.get(name, 0) * value for name, value in zip(self.objectives, values, strict=True))
        # Rounded, so that scores that differ only in floating-point error tie.
        return tuple(round(each, 12) for each in (-self.shortfall(scores), picked, *values))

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
            f", with {name} {bounds}" for name, bounds in self.constraints.items()
        )


def _number(scores: Scores, name: str) -> float:
    score = scores[name]
    assert score is not None, f"{name} is undefined"
    return float(score)
