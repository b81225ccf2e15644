"""What the methods that mix two images share."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trainables.regularizers.base import Batch, Context, Mixed, Regularizer
from trainables.training.randomness import derive_seed, stream


class Mixer(Regularizer):
    """A subclass chooses each row's partner, and blends or pastes it in."""

    def needs(self) -> set[str]:
        return {"mixing"}

    def prepare(self, context: Context) -> Tensor | None:
        self.context = context
        return None

    def random_for(self, batch: Batch) -> np.random.Generator:
        """It depends on the step alone, so a checkpoint needs no state."""
        return np.random.default_rng(derive_seed(self.context.seed, type(self).__name__, batch.epoch))

    def shuffled(self, batch: Batch, random: np.random.Generator) -> Batch:
        order = torch.from_numpy(random.permutation(len(batch.rows))).to(batch.rows.device)
        return Batch(batch.inputs[order], batch.targets[order], batch.rows[order], batch.epoch)

    def drawn(self, rows: Tensor, batch: Batch) -> Batch:
        """Any training rows, as partners for `batch`."""
        assert self.context.inputs_of is not None and self.context.labels is not None
        inputs = self.context.inputs_of(rows, stream(self.context.seed, "partners", batch.epoch))
        return Batch(inputs, self.context.labels[rows].to(inputs.device), rows.to(inputs.device), batch.epoch)


def blended(batch: Batch, partners: Batch, share: float) -> Batch:
    inputs = torch.lerp(batch.inputs, partners.inputs, share)
    return replace(batch, inputs=inputs, mixed=Mixed(partners.rows, partners.targets, share))


def pasted(batch: Batch, partners: Batch, share: float, random: np.random.Generator) -> Batch:
    """A box with that `share` of the area, at any centre. The border clips it, and the labels follow what is left."""
    size = np.array(batch.inputs.shape[-2:])
    centre, half = random.integers(size), size * math.sqrt(share) / 2
    (top, left), (bottom, right) = (np.round(centre + side).clip(0, size).astype(int) for side in (-half, half))
    inputs = batch.inputs.clone()
    inputs[..., top:bottom, left:right] = partners.inputs[..., top:bottom, left:right]
    share = float((bottom - top) * (right - left) / size.prod())
    return replace(batch, inputs=inputs, mixed=Mixed(partners.rows, partners.targets, share))
