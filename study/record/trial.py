"""A trial and a confirm round, as the record holds them."""

from typing import Any, Literal

from pydantic import BaseModel

from search_spaces.space import Point, Position
from trainables.run.resolved import ResolvedConfig
from trainables.storage.run_folder import Metrics, Outcome

# What a round's intervals cover. Rounds of format 1 kept no predictions, so theirs cover only the seeds.
Coverage = Literal["seeds", "seeds and items"]


class Suggestion(BaseModel):
    """A trial's searched settings as Optuna names and stores them."""

    params: dict[str, Any]
    # Each in Optuna's JSON form.
    distributions: dict[str, str]


class Ending(BaseModel):
    """What a trial's run adds to it."""

    outcome: Outcome | Literal["running"] = "running"
    reason: str | None = None
    epoch: int | None = None
    validation: Metrics = {}
    test: Metrics = {}
    # On validation, the scores of the classes or groups that a constraint goes by, as `BREAKDOWN/NAME`.
    parts: Metrics = {}
    # By metric: why its test score cannot support a verdict.
    doubts: dict[str, str] = {}
    # The search metric on validation, after each epoch.
    curve: list[float] = []
    # Of training and corrections. Work that trials share counts for the first of them.
    seconds: float = 0.0
    ended: float | None = None
    # That trained it together.
    workers: int = 1


class Trial(Ending):
    stage: Literal["search", "confirm"]
    arm: str
    # Counts from 0 within an arm's search, or within its seeds of one confirm round.
    index: int
    # Confirm rounds count from 1.
    round: int | None
    params: Point
    suggestion: Suggestion
    config: ResolvedConfig
    # Names the folder of the run. Trials with the same settings and data share one, so it is trained once.
    key: str
    # The key of the same run without its corrections.
    training_key: str
    started: float
    # By epoch, as text, since the record is JSON.
    prune_below: dict[str, float] = {}
    # Only in a search that smooths its scores.
    position: Position = {}

    @property
    def name(self) -> str:
        place = "search" if self.round is None else f"confirm-{self.round}"
        return f"{self.arm}/{place}/{self.index}"

    @property
    def running(self) -> bool:
        return self.outcome == "running"

    @property
    def complete(self) -> bool:
        return self.outcome == "complete"

    @property
    def scores(self) -> Metrics:
        """All that a goal may go by."""
        return self.validation | self.parts

    @property
    def score(self) -> float:
        """The search metric on validation. Only complete and pruned trials have one."""
        score = self.validation[self.config.metric]
        assert score is not None
        return score


class Round(BaseModel):
    number: int
    seeds: list[int]
    # Each arm's best setting. None if no trial of the arm completed.
    settings: dict[str, Point | None]
    metric: str
    compare: list[list[str]]
    margin: float | None
    covers: Coverage = "seeds and items"
