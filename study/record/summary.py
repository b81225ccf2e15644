"""What a study found, as `summary.json` holds it."""

from typing import Any, Literal

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from search_spaces.space import Point
from study.spec.study_file import BASELINE
from trainables.storage.run_folder import Metrics

Verdict = Literal["better", "worse", "inconclusive"]
# A score for each seed. None stands for a run that failed, or for a metric that is undefined.
SeedScores = list[float | None]


class _Sparse(BaseModel):
    """A field that was never set is left out of the JSON, as the baseline's `verdict` is."""

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}


class Difference(BaseModel):
    """Arm minus reference. One seed gives no interval."""

    mean: float
    low: float | None
    high: float | None


class Comparison(BaseModel):
    arm: str
    reference: str
    difference: Difference | None
    verdict: Verdict
    reason: str | None = None


class SearchFindings(BaseModel):
    # A count for each outcome.
    trials: dict[str, int]
    best_trial: str | None
    # The luckiest of many on one seed. It is never evidence of a gain.
    best_validation: float | None
    feasible: bool


class ArmFindings(_Sparse):
    params: Point | None
    # Earlier rounds do not repeat it.
    search: SearchFindings | None = None
    # By metric, from a confirm round.
    validation: dict[str, SeedScores] = {}
    test: dict[str, SeedScores] = {}
    # Its comparison with the baseline.
    difference: Difference | None = None
    verdict: Verdict | None = None
    reason: str | None = None
    descriptive_differences: dict[str, Difference] = {}


class Findings(_Sparse):
    """Those of a confirm round, or with no `round` those of the search alone."""

    round: int | None
    seeds: list[int]
    metric: str
    better_is: Literal["higher", "lower"] | None = None
    winner: str | None
    arms: dict[str, ArmFindings]
    comparisons: list[Comparison]

    def search_of(self, arm: str) -> SearchFindings:
        search = self.arms[arm].search
        assert search is not None
        return search

    def label(self, arm: str) -> str:
        """What may be claimed for `arm`. It goes wherever the arm is shown as a winner or exported."""
        search, found = self.search_of(arm), self.arms[arm]
        if search.best_trial is None:
            return "without a complete search trial"
        if not search.feasible and self.winner != arm:
            return "infeasible: none of its search trials met the constraints"
        if self.round is None:
            return "not confirmed: chosen on the search's own scores, with no verdict"
        if arm == BASELINE:
            return "the baseline, with no method"
        if found.verdict == "inconclusive":
            return f"inconclusive, not shown to be better than the baseline: {found.reason}"
        return f"{found.verdict} than the baseline on {self.metric}"


class SearchTrial(BaseModel):
    trial: str
    params: Point
    validation: Metrics


class Infeasible(BaseModel):
    nearest_trial: SearchTrial


class Summary(Findings):
    format: int
    name: str
    task: str
    search_metric: str
    # A count for each outcome of the search trials.
    trials: dict[str, int]
    winner_label: str | None
    objectives: list[str]
    goal: str
    pareto_front: list[SearchTrial]
    # Only where the constraints leave no winner.
    infeasible: Infeasible | None
    earlier_rounds: list[Findings]
