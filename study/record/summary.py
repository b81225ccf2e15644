"""What a study found, as `summary.json` holds it."""

from typing import Any, Literal

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from search_spaces.ranges import End
from search_spaces.space import Point
from study.record.trial import Coverage
from study.spec.study_file import BASELINE
from trainables.storage.run_folder import Metrics

Verdict = Literal["better", "worse", "equivalent", "trade-off", "inconclusive"]
HarmKind = Literal["group", "class"]
# A score for each seed. None stands for a run that failed, or for a metric that is undefined.
SeedScores = list[float | None]


class _Sparse(BaseModel):
    """A field that was never set is left out of the JSON, as the baseline's `verdict` is."""

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}


class Difference(BaseModel):
    """Usually arm minus reference. An interval that cannot be estimated is blank."""

    mean: float
    low: float | None
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    def lies_within(self, margin: float | None) -> bool:
        return self.low is not None and self.high is not None and max(-self.low, self.high) <= (margin or 0)

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:+z.4f} to {self.high:+z.4f})"
        return f"{self.mean:+z.4f}{interval}"

    def clipped(self, lowest: float, highest: float) -> "Difference":
        if self.low is None or self.high is None:
            return self
        return Difference(mean=self.mean, low=max(self.low, lowest), high=min(self.high, highest))


class Harm(_Sparse):
    kind: HarmKind
    name: str
    # What the change is in, as a label. Summaries of 0.2 do not say.
    metric: str | None = None
    change: Difference


class WithoutHandful(BaseModel):
    """A comparison without the rarest classes or groups."""

    # Each with its number of test images.
    left_out: dict[str, int]
    difference: Difference | None
    verdict: Verdict


class Comparison(_Sparse):
    arm: str
    reference: str
    difference: Difference | None
    verdict: Verdict
    # Why it is inconclusive or equivalent, or what a trade-off costs.
    reason: str | None = None
    # What would settle an interval that includes zero.
    advice: str | None = None
    # In the round's `main_metric`.
    main_difference: Difference | None = None
    # In each of the round's metrics `beside`.
    beside: dict[str, Difference] = {}
    # The largest loss first.
    harmed: list[Harm] = []
    without_handful: WithoutHandful | None = None
    # From the baseline after its correction for the class prior.
    from_corrected_baseline: Difference | None = None


class GroupScore(BaseModel):
    # The number of test images behind it.
    size: int
    score: Difference
    # From the baseline's.
    change: Difference | None


class Gap(_Sparse):
    score: float
    # The mean gap between groups of these sizes that are all served alike.
    chance: float
    # Of one model: how often such groups show a gap this large, and whether that is rare enough for all gaps together.
    p_value: float | None = None
    beyond_chance: bool | None = None


class SearchFindings(BaseModel):
    # A count for each outcome.
    trials: dict[str, int]
    best_trial: str | None
    # That of `best_trial`, one of the luckiest of many. It is never evidence of a gain.
    best_validation: float | None
    feasible: bool


class ArmFindings(_Sparse):
    params: Point | None
    # By method, all its settings. And the arm's own or searched settings of `model` and `train`, by dotted name.
    methods: dict[str, dict[str, Any]] = {}
    recipe: dict[str, Any] = {}
    # The searched settings whose chosen value is the lowest or the highest that the search could try.
    at_range_end: dict[str, End] = {}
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
    # By breakdown, then by group.
    groups: dict[str, dict[str, GroupScore]] = {}
    # The same for the score by class that shows harm.
    classes: dict[str, dict[str, GroupScore]] = {}
    # Those with the lowest mean score.
    worst_group: str | None = None
    worst_class: str | None = None
    # By column or intersection, then by metric.
    gaps: dict[str, dict[str, Gap]] = {}


class Findings(_Sparse):
    """Those of a confirm round, or with no `round` those of the search alone."""

    round: int | None
    made_elsewhere: bool = False
    # Of runs that were made elsewhere, the baseline's.
    seeds: list[int | str]
    paired: bool = True
    metric: str
    better_is: Literal["higher", "lower"] | None = None
    covers: Coverage | None = None
    margin: float | None = None
    # The task's main metric, where the verdicts go by another.
    main_metric: str | None = None
    # Other metrics that a gain is often paid with.
    beside: list[str] = []
    # The baseline's mean score after a correction for the class prior, where that changes it.
    corrected_baseline: float | None = None
    baseline_searched: bool | None = None
    # Those with too few units for an interval, each with its number of test images.
    small_groups: dict[str, int] = {}
    # The classes, groups and classes within groups that decide no minimum or gap, likewise.
    small_cells: dict[str, int] = {}
    # By column: the classes that its groups' AUROCs are the mean over, where those are not all.
    auroc_classes: dict[str, list[str]] = {}
    # What the data's reading found that bears on the verdicts, such as units in several splits.
    data_caveats: list[str] = []
    # The number of rows that are in no split, by the reason.
    left_out: dict[str, int] = {}
    group_columns: list[str] = []
    test_images: int | None = None
    test_units: int | None = None
    # The class that sensitivity, specificity and the groups' true- and false-positive rates are of.
    positive_class: str | None = None
    # Where `sensitivity_at_specificity` reads the ROC curve.
    specificity: float | None = None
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
        if not search.feasible and self.winner != arm and found.difference is None:
            return "infeasible: none of its search trials met the constraints"
        if self.round is None:
            return "not confirmed: chosen on the search's own scores, with no verdict"
        if arm == BASELINE:
            return "the baseline, with no method"
        if found.verdict == "inconclusive":
            return f"inconclusive, not shown to be better than the baseline: {found.reason}"
        if found.verdict == "trade-off":
            assert found.difference is not None
            overall = "equivalent to" if found.difference.lies_within(self.margin) else "better than"
            return f"a trade-off: {overall} the baseline on {self.metric}, but {found.reason}"
        if found.verdict == "equivalent":
            within = f", within {self.margin:g}" if self.margin else ""
            return f"equivalent to the baseline on {self.metric}{within}" + (
                f": {found.reason}" if found.reason else ""
            )
        seeds_only = ", by an interval that covers seeds only" if self.covers == "seeds" else ""
        return f"{found.verdict} than the baseline on {self.metric}{seeds_only}"


class SearchTrial(BaseModel):
    trial: str
    params: Point
    validation: Metrics


class Infeasible(BaseModel):
    nearest_trial: SearchTrial


class MetricFacts(BaseModel):
    label: str
    better_is: Literal["higher", "lower"]
    is_rate: bool


class Results(Findings):
    """All that tables and figures need, of a study or of runs that were made elsewhere."""

    format: int
    name: str
    task: str
    metrics: dict[str, MetricFacts] = {}
    # Those that a paper's table shows.
    table_metrics: list[str] = []
    # The sentences that go with the verdicts.
    caveats: list[str] = []


class Summary(Results):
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

    def rounds(self) -> list[Findings]:
        """Each confirm round's own findings, without what the summary adds to the last."""
        added = {"data_caveats": True, "left_out": True, "arms": {"__all__": {"search", "at_range_end"}}}
        last = Findings(**self.model_dump(include=set(Findings.model_fields), exclude=added))  # type: ignore[arg-type]
        return [*self.earlier_rounds, *[last] * bool(self.round)]
