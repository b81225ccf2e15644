"""Several regularizers applied to one step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainables.regularizers.base import Batch, Context, Regularizer
from trainables.regularizers.correction import Correction


@dataclass(frozen=True)
class Probed:
    """A batch with every method's probes in front of its real rows."""

    batch: Batch
    inputs: Tensor
    probe_counts: list[int]
    probes_head_alone: bool

    def head_passes(self) -> list[slice]:
        """The rows that pass through a decode head together, in order."""
        probes = sum(self.probe_counts)
        return [slice(probes), slice(probes, None)] if self.probes_head_alone else [slice(None)]

    def real(self, outputs: Tensor) -> Tensor:
        return outputs[sum(self.probe_counts) :]


class Stack(nn.Module):
    def __init__(self, methods: Iterable[Regularizer]) -> None:
        super().__init__()
        self.methods = list(methods)
        self.corrections = [method for method in self.methods if isinstance(method, Correction)]
        self.registered = nn.ModuleList(self.methods)

    def needs(self) -> frozenset[str]:
        return frozenset(need for method in self.methods for need in method.needs())

    def prepare(self, context: Context) -> Tensor | None:
        weights = [weight for method in self.methods if (weight := method.prepare(context)) is not None]
        return torch.stack([weight.double() for weight in weights]).prod(0) if weights else None

    def probe(self, batch: Batch) -> Probed:
        probes = [method.probe(batch) for method in self.methods]
        extra = [probe for probe in probes if probe is not None]
        inputs = torch.cat([*extra, batch.inputs]) if extra else batch.inputs
        counts = [0 if probe is None else len(probe) for probe in probes]
        return Probed(batch, inputs, counts, any(method.probes_head_alone() for method in self.methods))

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
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to minimise, and its parts by name.

        `logits` has a row for each of `probed.inputs`. `criterion(logits, targets)` is the unreduced task loss.
        """
        batch = probed.batch
        *probe_logits, real = logits.float().split([*probed.probe_counts, len(batch.inputs)])
        adjusted = real
        for method in self.methods:
            adjusted = method.adjust(adjusted, batch)
        total = reduce(self.weigh(criterion(adjusted, batch.targets), batch))
        parts = {"task_loss": total}
        for method, method_logits in zip(self.methods, probe_logits, strict=True):
            if (penalty := method.penalty(real, method_logits, batch)) is not None:
                parts[penalty.name] = penalty.value
                total = total + penalty.weight * penalty.value
        return total, parts
