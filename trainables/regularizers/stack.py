"""Several regularizers applied to one step."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trainables.errors import InputError
from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.regularizers.correction import Correction
from trainables.training import team
from trainables.training.randomness import derive_seed


@dataclass(frozen=True)
class Probed:
    """A batch with every method's probes in front of its real rows."""

    batch: Batch
    probes: list[Tensor]
    probe_counts: list[int]
    probes_head_alone: bool

    @cached_property
    def inputs(self) -> Tensor:
        return torch.cat([*self.probes, self.batch.inputs]) if self.probes else self.batch.inputs

    def head_passes(self) -> list[slice]:
        """The rows that pass through a decode head together, in order. A follower's first pass has none."""
        probes = sum(self.probe_counts) * team.leads()
        return [slice(probes), slice(probes, None)] if self.probes_head_alone else [slice(None)]

    def real(self, outputs: Tensor) -> Tensor:
        return outputs[sum(self.probe_counts) :]

    def split(self, outputs: Tensor) -> Sequence[Tensor]:
        """Each method's probes' rows, and then the real ones."""
        if any(self.probe_counts):
            return outputs.split([*self.probe_counts, len(self.batch.inputs)])
        # The gradient of a split is a copy in another layout, which costs time and rounds later sums differently.
        return [*(outputs[:0] for _ in self.probe_counts), outputs]


class Stack(nn.Module):
    def __init__(self, methods: Iterable[Regularizer]) -> None:
        super().__init__()
        self.methods = list(methods)
        self.corrections = [method for method in self.methods if isinstance(method, Correction)]
        self.registered = nn.ModuleList(self.methods)
        self.mixers = [method for method in self.methods if method.has_hook("mix")]
        # What `Context` knows of each training row, by the field of `Batch` that gets it.
        self.by_row: dict[str, Tensor] = {}

    def needs(self) -> frozenset[str]:
        return frozenset(need for method in self.methods for need in method.needs())

    def prepare(self, context: Context) -> Tensor | None:
        known = {"groups": context.groups, "attributes": context.attributes}
        self.by_row = {name: values.to(context.device) for name, values in known.items() if values is not None}
        self.seed = context.seed
        return _product([method.prepare(context) for method in self.methods])

    def sampling_at(self, epoch: int, prepared: Tensor | None) -> Tensor | None:
        return _product([prepared, *(method.sampling(epoch) for method in self.methods)])

    def probe(self, batch: Batch) -> Probed:
        """Mixing comes first, so no probe is mixed. Of several methods that mix, each batch gets one."""
        batch = self._described(batch)
        if self.mixers:
            mixer = self.mixers[derive_seed(self.seed, "mixer", batch.epoch) % len(self.mixers)]
            _require(isinstance(batch := mixer.mix(batch), Batch), mixer, "mix must return a Batch")
        probes = [method.probe(batch) for method in self.methods]
        extra = [probe for probe in probes if probe is not None]
        counts = [0 if probe is None else len(probe) for probe in probes]
        return Probed(batch, extra, counts, any(method.probes_head_alone() for method in self.methods))

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        """The unreduced `losses` times every method's weights."""
        unweighted = losses
        for method in self.methods:
            if (weights := method.weigh(unweighted, batch)) is not None:
                # Broadcasting a row against a column would give a wrong loss and no error.
                if weights.shape != losses.shape:
                    raise ValueError(
                        f"{type(method).__name__}.weigh returned shape {tuple(weights.shape)}, "
                        f"but the losses have {tuple(losses.shape)}."
                    )
                losses = losses * weights
        return losses

    def objective(
        self,
        probed: Probed,
        logits: Tensor,
        criterion: Callable[[Tensor, Tensor], Tensor],
        reduce: Callable[[Tensor], Tensor] = torch.mean,
        features: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise, and its parts by name.

        `logits` and `features` have a row for each of `probed.inputs`.
        `criterion(logits, targets)` is the unreduced task loss.
        """
        *probe_logits, real = by_owner = probed.split(logits.float())
        *probe_features, real_features = [None] * len(by_owner) if features is None else probed.split(features.float())
        batch = replace(probed.batch, features=real_features)
        total = reduce(self._losses(real, batch, criterion))
        if mixed := batch.mixed:
            second = self._described(replace(batch, rows=mixed.rows, targets=mixed.targets))
            total = (1 - mixed.share) * total + mixed.share * reduce(self._losses(real, second, criterion))
        parts = {"task_loss": total}
        for method, its_logits, its_features in zip(self.methods, probe_logits, probe_features, strict=True):
            if (penalty := method.penalty(real, its_logits, replace(batch, probe_features=its_features))) is not None:
                _require(penalty.value.numel() == 1, method, "penalty must have one value")
                parts[penalty.name] = penalty.value
                total = total + penalty.weight * penalty.value
        return total, parts

    def curve_points(self) -> dict[str, float]:
        """A value that is not finite leaves a gap."""
        points = {name: float(value) for method in self.methods for name, value in method.curve_points().items()}
        return {name: value for name, value in points.items() if math.isfinite(value)}

    def _losses(self, logits: Tensor, batch: Batch, criterion: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        for method in self.methods:
            logits = method.adjust(logits, batch)
        for method in self.methods:
            if (losses := method.loss(logits, batch)) is not None:
                _require(losses.shape[:1] == logits.shape[:1], method, "loss must have a row for each image")
                return self.weigh(losses, batch)
        return self.weigh(criterion(logits, batch.targets), batch)

    def _described(self, batch: Batch) -> Batch:
        found: dict[str, Any] = {name: values[batch.rows] for name, values in self.by_row.items()}
        return replace(batch, **found)


def stack_conflict(method: Regularizer, before: Sequence[Regularizer], after: Sequence[Regularizer]) -> str | None:
    """Why `method` cannot stand between the others: by the rules for all methods, or by its own."""
    others = (*before, *after)
    if method.needs_plain_rows and any(other.has_hook("mix") for other in others):
        return "it goes by each image's one class and group, and another method here mixes images"
    if method.has_hook("loss") and any("likelihood_loss" in other.all_needs() for other in others):
        return "it replaces the loss, which another method here replaces too, or needs as it is"
    return method.conflict(before, after)


def _require(holds: bool, method: Regularizer, rule: str) -> None:
    if not holds:
        raise InputError(f"{type(method).__name__}.{rule}.")


def _product(weights: list[Tensor | None]) -> Tensor | None:
    given = [each.double() for each in weights if each is not None]
    return torch.stack(given).prod(0) if given else None
