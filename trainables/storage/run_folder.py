"""What a run leaves in its folder."""

import io
import json
import logging
import socket
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from trainables.storage.files import read_json_if_present, read_state, write_bytes, write_json, write_text
from trainables.storage.location import Location, read_if_present

# None marks a metric that the data leaves undefined, such as few-shot accuracy without few-shot classes.
Metrics = dict[str, float | None]
Outcome = Literal["complete", "pruned", "failed"]
# How the reason starts, for the failures that other `resources` may mend.
OUT_OF_MEMORY, NO_PROGRESS, DIED = "Out of memory.", "No progress.", "Its worker"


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
    # By metric: why it cannot support a verdict.
    doubts: dict[str, str] = field(default_factory=dict)
    # What the corrections after training took. The epochs' times are in the history.
    correction_seconds: float = field(default=0.0, compare=False)
    # That trained it together.
    workers: int = 1


class RunFolder:
    def __init__(self, path: Location, attempt: str | None = None) -> None:
        """With an `attempt`, writing is refused once the folder has been assigned to a later one."""
        self.path, self.attempt = path, attempt
        # These are written in turn, so that a damaged checkpoint leaves the one before it.
        self.checkpoints = (path / "checkpoint-even.pt", path / "checkpoint-odd.pt")
        self._next_checkpoint = 0
        self.history = path / "history.json"
        self.result = path / "metrics.json"
        self.weights = path / "model.safetensors"
        self.card = path / "model.json"
        self.pictures = path / "pictures"
        self.predictions = path / "predictions.parquet"
        self.seen = path / "seen.npz"
        self.traceback = path / "traceback.txt"
        self._assignment = path / "attempt"

    @property
    def outputs(self) -> list[Location]:
        model = [self.weights, self.card, self.seen]
        return [*self.checkpoints, self.history, self.result, *model, self.pictures, self.predictions]

    @property
    def in_study(self) -> bool:
        """Whether a study's worker writes it."""
        return self.attempt is not None

    def assign(self, attempt: str) -> None:
        write_text(self._assignment, attempt)

    def require_assignment(self) -> None:
        """A worker on a node that was given up for lost may still be running."""
        if self.attempt is None:
            return
        if (assigned := read_if_present(self._assignment)) is None:
            raise OSError(f"the node {socket.gethostname()} does not see the driver's files in {self.path}")
        if assigned.decode() != self.attempt:
            raise OSError(f"another worker has taken over {self.path}")

    def read_history(self) -> list[Epoch]:
        return [Epoch(**epoch) for epoch in read_json_if_present(self.history) or ()]

    def write_history(self, history: list[Epoch]) -> None:
        write_json(self.history, [vars(epoch) for epoch in history])

    def read_checkpoint(self) -> dict[str, Any] | None:
        """The latest that is whole. Training on from an earlier one, or from none, gives the same result."""
        states = {}
        for place, path in enumerate(self.checkpoints):
            if (content := read_if_present(path)) is not None:
                if _intact(content):
                    states[place] = read_state(content)
                else:
                    logging.getLogger(__name__).warning("%s is damaged, so its epochs are trained again.", path)
        if not states:
            return None
        latest = max(states, key=lambda place: len(states[place]["history"]))
        self._next_checkpoint = 1 - latest
        return states[latest]

    def write_checkpoint(self, content: bytes, history: list[Epoch]) -> None:
        self.require_assignment()
        write_bytes(self.checkpoints[self._next_checkpoint], content)
        self._next_checkpoint = 1 - self._next_checkpoint
        self.write_history(history)

    def read_weights(self, with_frozen: bool = True) -> dict[str, Any]:
        """A study's runs keep their frozen weights in one shared file, which each names in its metadata."""
        from safetensors.torch import load

        content = self.weights.read_bytes()
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        if not (with_frozen and (shared := header.get("__metadata__", {}).get("frozen"))):
            return load(content)
        return load(self.frozen_weights(shared).read_bytes()) | load(content)

    def frozen_weights(self, name: str) -> Location:
        """Of a run in a study's `trials/`."""
        return self.path.parent.parent / "fits" / f"frozen-{name}.safetensors"

    def shared_seen(self, name: str) -> Location:
        """In place of `seen`, for a run in a study's `trials/`."""
        return self.path.parent.parent / "fits" / f"seen-{name}.npz"

    def read_result(self) -> Result | None:
        return Result(**stored) if (stored := read_json_if_present(self.result)) else None

    def write_result(self, result: Result) -> None:
        """End the run. The result is written last, so where it exists, all else does."""
        self.require_assignment()
        write_json(self.result, asdict(result))
        self.drop_checkpoints()

    def forget_failure(self) -> None:
        if (result := self.read_result()) and result.outcome == "failed":
            self.traceback.unlink(missing_ok=True)
            self.result.unlink()

    def drop_checkpoints(self) -> None:
        for path in self.checkpoints:
            path.unlink(missing_ok=True)
        if isinstance(self.path, Path):
            for cut_short in self.path.glob(".checkpoint-*.partial"):
                cut_short.unlink(missing_ok=True)


def write_failure(reason: str, run: RunFolder, training: RunFolder) -> None:
    """If it is the training that failed, its folder says so too, so that other corrections do not repeat it."""
    for folder in (training, run):
        if not folder.result.is_file():
            folder.write_result(Result("failed", reason))


def _intact(checkpoint: bytes) -> bool:
    """A checkpoint is a zip archive, with a checksum for each tensor."""
    try:
        return zipfile.ZipFile(io.BytesIO(checkpoint)).testzip() is None
    except (zipfile.BadZipFile, ValueError, EOFError):
        return False
