"""Yao et al., "Improving Out-of-Distribution Robustness via Selective Augmentation", ICML 2022."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from trainables.config import Share
from trainables.regularizers.base import Batch, Context
from trainables.regularizers.mixing import Mixer, blended, pasted
from trainables.regularizers.resample import inverse_frequencies
from trainables.validation import Section


class Lisa(Mixer):
    """Mixes images of one class from different groups, or of one group from different classes."""

    title = "LISA"

    class Settings(Section):
        alpha: PositiveFloat = 2.0
        # The share of batches whose pairs have the same class.
        same_class: Share = 0.5
        kind: Literal["mixup", "cutmix"] = "mixup"

    settings: Settings
    search_space: ClassVar = {"same_class": {"low": 0.0, "high": 1.0}, "kind": {"choice": ["mixup", "cutmix"]}}

    def needs(self) -> set[str]:
        return {"mixing", "row_labels", "train_groups"}

    def prepare(self, context: Context) -> Tensor:
        super().prepare(context)
        assert context.labels is not None and context.attributes is not None
        # A cell is a class in a group. All are drawn equally often, as partners too.
        cells, self.cell_of = torch.stack([context.labels, context.attributes], 1).unique(dim=0, return_inverse=True)
        self.cells = cells.numpy()
        self.members = [np.flatnonzero(self.cell_of == cell) for cell in range(len(cells))]
        return inverse_frequencies(self.cell_of)

    def mix(self, batch: Batch) -> Batch:
        random, alpha = self.random_for(batch), self.settings.alpha
        shared = 0 if random.random() < self.settings.same_class else 1
        rows = [self._partner(cell, shared, random) for cell in self.cell_of[batch.rows.cpu()].tolist()]
        partners, share = self.drawn(torch.tensor(rows), batch), random.beta(alpha, alpha)
        return (
            blended(batch, partners, share) if self.settings.kind == "mixup" else pasted(batch, partners, share, random)
        )

    def _partner(self, cell: int, shared: int, random: np.random.Generator) -> int:
        """From another cell with the same class or group, or from its own if there is none."""
        others = [
            other
            for other in np.flatnonzero(self.cells[:, shared] == self.cells[cell, shared]).tolist()
            if other != cell
        ]
        return int(random.choice(self.members[random.choice(others or [cell])]))
