"""One trial, as the record holds it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from search_spaces.space import Point
from trainables.storage.run_folder import Metrics, Outcome


@dataclass
class Trial:
    stage: Literal["search", "confirm"]
    arm: str
    # Counts from 0 within an arm's search, or within its seeds of one confirm round.
    index: int
    # Confirm rounds count from 1.
    round: int | None
    params: Point
    config: dict[str, Any]
    # Names the folder of the run. Trials with the same settings share one, so it is trained once.
    key: str
    # The key of the same run without its corrections.
    training_key: str
    started: float
    # By epoch, as text, since the record is JSON.
    prune_below: dict[str, float] = field(default_factory=dict)

    outcome: Outcome | Literal["running"] = "running"
    reason: str | None = None
    epoch: int | None = None
    validation: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    # The search metric on validation, after each epoch.
    curve: list[float] = field(default_factory=list)
    seconds: float = 0.0
    ended: float | None = None

    @property
    def name(self) -> str:
        place = "search" if self.round is None else f"confirm-{self.round}"
        return f"{self.arm}/{place}/{self.index}"

    def located_by(self, file: dict[str, Any]) -> dict[str, Any]:
        """Its config, with the data and the starting weights where the study file now has them."""
        weights = file.get("model", {}).get("weights")
        model = self.config["model"] | ({"weights": weights} if isinstance(weights, str) else {})
        return self.config | {"data": file["data"], "model": model}

    @property
    def running(self) -> bool:
        return self.outcome == "running"

    @property
    def complete(self) -> bool:
        return self.outcome == "complete"

    @property
    def score(self) -> float:
        """The search metric on validation. Only complete and pruned trials have one."""
        score = self.validation[self.config["metric"]]
        assert score is not None
        return score
