"""A trial and a confirm round, as the record holds them."""

from typing import Any, Literal

from pydantic import BaseModel

from search_spaces.space import Point
from trainables.run.resolved import ResolvedConfig
from trainables.storage.run_folder import Metrics, Outcome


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
    # The search metric on validation, after each epoch.
    curve: list[float] = []
    # Of training and corrections. Work that trials share counts for the first of them.
    seconds: float = 0.0
    ended: float | None = None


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
