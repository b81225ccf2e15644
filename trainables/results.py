"""What a run leaves in its folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from trainables.files import read_json, write_json

# None marks a metric that the data leaves undefined, such as few-shot accuracy without few-shot classes.
Metrics = dict[str, float | None]
Outcome = Literal["complete", "pruned", "failed"]


@dataclass(frozen=True)
class Epoch:
    number: int
    ended: float
    seconds: float
    train: dict[str, float]
    validation: Metrics


@dataclass(frozen=True)
class Result:
    """`validation`, `test` and the saved weights all come from `epoch`."""

    outcome: Outcome
    reason: str | None = None
    epoch: int | None = None
    validation: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    # By split: scores for each class, and the like.
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    # By method: what it reports about itself.
    diagnostics: dict[str, dict[str, Any]] = field(default_factory=dict)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.pt"
        self.history = path / "history.json"
        self.result = path / "metrics.json"
        self.weights = path / "model.safetensors"
        self.card = path / "model.json"
        self.pictures = path / "pictures"
        self.bootstrap = path / "bootstrap.safetensors"
        self.traceback = path / "traceback.txt"

    def read_history(self) -> list[Epoch]:
        return [Epoch(**epoch) for epoch in read_json(self.history)] if self.history.exists() else []

    def write_history(self, history: list[Epoch]) -> None:
        write_json(self.history, [asdict(epoch) for epoch in history])

    def read_result(self) -> Result | None:
        return Result(**read_json(self.result)) if self.result.exists() else None

    def write_result(self, result: Result) -> None:
        """End the run. The result is written last, so where it exists, all else does."""
        write_json(self.result, asdict(result))
        self.checkpoint.unlink(missing_ok=True)
