"""What a model's frozen layers make of each image. A machine computes it once, for all trials, arms and seeds."""

import hashlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainables import plugins
from trainables.data.augment import Augment, draw_shifts_and_flips
from trainables.data.feed import Feed
from trainables.data.files.cache import is_cached
from trainables.data.files.parts import cached_in_parts
from trainables.data.preprocessing import Preprocessing
from trainables.data.store import DECODING_VERSION
from trainables.models.frozen_part import Cut, FrozenPart, find_cut
from trainables.models.reuse import origin_of, state_digest
from trainables.storage.files import digest
from trainables.training.hardware import Hardware
from trainables.training.randomness import stream

# The same on every machine, since a run with stored outputs rounds differently from one without.
MOST_STORED_BYTES = 16 * 10**9
# Workers that need the same outputs each take other parts.
ROWS_IN_A_PART = 512
MOST_ROWS_IN_A_PASS, MOST_PIXELS_IN_A_PASS = 32, 2**21
MOST_PROBE_BYTES = 64 * 2**20
MOST_MODELS_REMEMBERED = 8

# As scoring sees an image, its mirror image, or the number of a random view.
View = str | int


@dataclass(frozen=True)
class Analysis:
    """Of one frozen part. It outlives a run, so the next one with that part finds it."""

    weights: str
    cut: Cut | None
    # The outputs for probes, by the hash of their inputs.
    probes: dict[bytes, Tensor] = field(default_factory=dict)


_analyses: dict[str, Analysis] = {}


def analyse(model: nn.Module, preprocessing: Preprocessing, settings: object, hardware: Hardware) -> Analysis:
    """`model` is on the CPU, and was built from `settings`."""
    shape = (preprocessing.channels, *preprocessing.size)
    if not (origin := origin_of(model)):
        return Analysis(digest([state_digest(model), repr(settings), _plug_ins()]), find_cut(model, shape))
    if (key := repr([origin, shape, settings, hardware])) not in _analyses:
        if len(_analyses) == MOST_MODELS_REMEMBERED:
            del _analyses[next(iter(_analyses))]
        _analyses[key] = Analysis(origin, find_cut(model, shape))
    return _analyses[key]


def _plug_ins() -> list[str]:
    return [path.read_bytes().hex() for path in plugins.used_files().values()]


def training_views(augment: Augment, stored_views: int | None) -> list[View] | None:
    """None if augmentation gives more views than can be stored."""
    if augment.model_copy(update={"flip": False}) == Augment():
        return ["plain", "mirrored"] if augment.flip else ["plain"]
    return list(range(stored_views)) if stored_views else None


class StoredOutputs:
    def __init__(
        self, part: FrozenPart, analysis: Analysis, feed: Feed, views: list[View] | None, hardware: Hardware
    ) -> None:
        """With no `views`, training computes its outputs at each step, and only scoring finds them stored."""
        assert analysis.cut is not None
        self.part, self.analysis, self.cut, self.feed, self.views = part, analysis, analysis.cut, feed, views
        self.hardware = hardware
        pixels = math.prod(feed.preprocessing.size)
        self.rows_in_a_pass = max(1, min(MOST_ROWS_IN_A_PASS, MOST_PIXELS_IN_A_PASS // pixels))
        # While a step is timed: any outputs serve, so none are made.
        self.rehearsing = False
        self._opened: dict[tuple[str, View], np.ndarray] = {}

    @property
    def size(self) -> int:
        """In bytes."""
        return 4 * math.prod(self.cut.shape) * sum(len(self.feed.splits[split]) for split, _ in self._needed())

    def plain(self, split: str, row_batches: Iterable[Tensor]) -> Iterator[Tensor]:
        values = self._values(split, "plain")
        return (self._as_batch(values[rows.numpy()]) for rows in row_batches)

    def augmented(self, row_batches: Iterable[Tensor], random: torch.Generator) -> Iterator[Tensor]:
        """An image is mirrored just when `Feed.augmented` would mirror it."""
        assert self.views is not None
        first, *others = (self._values("train", view) for view in self.views)
        for rows in row_batches:
            batch = first[numbers := rows.numpy()]
            if others:
                if self.views[1] == "mirrored":
                    chosen = draw_shifts_and_flips(len(rows), self.feed.augmentation, random)[1].numpy()
                else:
                    chosen = torch.randint(len(self.views), rows.shape, generator=random).numpy()
                for view, values in enumerate(others, 1):
                    batch[chosen == view] = values[numbers[chosen == view]]
            yield self._as_batch(batch)

    def of_probes(self, inputs: Tensor) -> Tensor:
        """Most are the same at every step, and random ones are the same in all runs on a seed."""
        if not inputs.is_cpu and not self.part.is_head:
            # Hashing would make the host wait for a GPU that has real work queued.
            return self.part.outputs(inputs)
        known, key = self.analysis.probes, hashlib.sha256(inputs.detach().cpu().contiguous().numpy().data).digest()
        if key in known:
            return known[key].clone()
        outputs = self.part.outputs(inputs)
        if len(known) * outputs.nbytes < MOST_PROBE_BYTES:
            known[key] = outputs.clone()
        return outputs

    def seconds_to_fill(self) -> float:
        """For the outputs that this machine lacks, from a timed pass."""
        rows = sum(
            len(self.feed.splits[split]) for split, view in self._needed() if not is_cached(self._name(split, view))
        )
        inputs = self.feed.preprocessing.blank(self.rows_in_a_pass, self.hardware.device)
        seconds = []
        for _ in range(3 if rows else 0):
            started = time.perf_counter()
            self.part.outputs(inputs).cpu()
            seconds.append(time.perf_counter() - started)
        return min(seconds, default=0.0) * rows / len(inputs)

    def _needed(self) -> list[tuple[str, View]]:
        held_out: list[tuple[str, View]] = [(split, "plain") for split in self.feed.splits if split != "train"]
        return [*held_out, *(("train", view) for view in self.views or ())]

    def _as_batch(self, values: np.ndarray) -> Tensor:
        batch = torch.from_numpy(values).to(self.hardware.device, non_blocking=True)
        return batch if batch.ndim == 2 else batch.permute(*np.argsort(self.cut.order).tolist())

    def _values(self, split: str, view: View) -> np.ndarray:
        count = len(self.feed.splits[split])
        shape = [count, *(self.cut.shape[axis - 1] for axis in self.cut.order[1:])]
        if self.rehearsing:
            return np.broadcast_to(np.full(shape[1:], 0.1, np.float32), shape)
        if (split, view) not in self._opened:
            parts = torch.arange(count).split(ROWS_IN_A_PART)

            def write(number: int, path: Path) -> None:
                with path.open("wb") as file:
                    for inputs in self._inputs(split, view, parts[number].split(self.rows_in_a_pass), number):
                        file.write(self.part.outputs(inputs).permute(self.cut.order).cpu().numpy().tobytes())

            path = cached_in_parts(self._name(split, view), len(parts), write)
            self._opened[split, view] = np.memmap(path, np.float32, "r").view(np.ndarray).reshape(shape)
        return self._opened[split, view]

    def _inputs(self, split: str, view: View, row_batches: Sequence[Tensor], part: int) -> Iterator[Tensor]:
        if isinstance(view, int):
            return self.feed.augmented(row_batches, stream("stored view", view, part))
        return (inputs.flip(-1) if view == "mirrored" else inputs for inputs in self.feed.plain(split, row_batches))

    def _name(self, split: str, view: View) -> str:
        augment, feed = self.feed.augmentation, self.feed
        made_by = [self.analysis.weights, repr(self.cut), repr(self.hardware), self.rows_in_a_pass]
        pixels = [DECODING_VERSION, feed.splits[split].digest, repr(feed.preprocessing), view]
        if isinstance(view, int):
            pixels += [repr(augment), _plug_ins() if augment.transform else None]
        return f"outputs/{digest([made_by, pixels])}.floats"


def stored_outputs(
    model: nn.Module, head: str | None, analysis: Analysis, feed: Feed, views: list[View] | None, hardware: Hardware
) -> StoredOutputs | None:
    """With the training `views` if they fit, or else for scoring alone. None if there is nothing to gain."""
    if not (cut := analysis.cut):
        return None
    part = FrozenPart(model, cut.layer, feed.preprocessing.blank(1, hardware.device), is_head=cut.layer == head)
    options = (StoredOutputs(part, analysis, feed, each, hardware) for each in (views, None))
    return next((stored for stored in options if stored.size <= MOST_STORED_BYTES), None)
