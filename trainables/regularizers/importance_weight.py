"""Importance weights from a small reference set, with no attribute labels.

Choi, Grover, Singh, Shu and Ermon, "Fair Generative Modeling via Weak Supervision", ICML 2020.
"""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from trainables.config import ModelSettings
from trainables.metrics.density_ratio import (
    balanced_loss,
    effective_share,
    group_shares,
    lowest_possible_loss,
    reliability,
    tells_sets_apart,
)
from trainables.models.build import build_network
from trainables.pictures import Picture
from trainables.regularizers.base import Context, RowWeights
from trainables.regularizers.density_ratio import DensityRatioSettings, held_out_logits, require_enough_images

PICTURED = 8


def tempered(ratios: Tensor, flatten: float, clip: float | None) -> Tensor:
    return ratios.pow(flatten).clamp(max=clip or torch.inf)


class ImportanceWeight(RowWeights):
    """Weighs each biased image by its estimated density ratio. Reference images keep the weight 1."""

    title = "Importance weights"

    class Settings(DensityRatioSettings):
        # The paper's alpha: weights are raised to this power, so 0 is no weighting.
        flatten: NonNegativeFloat = 1.0
        clip: PositiveFloat | None = None

    settings: Settings
    search_space: ClassVar = {"flatten": {"low": 0.5, "high": 1.5}, "clip": {"choice": [None, 5, 20]}}

    def needs(self) -> set[str]:
        return {"reference"}

    def check(self, context: Context) -> None:
        assert context.sources is not None
        require_enough_images(self.settings, context.sources)
        preprocessing = context.sources.preprocessing
        build_network(ModelSettings(name=self.settings.classifier), preprocessing.channels, preprocessing.size, 1)

    def row_weights(self, context: Context) -> Tensor:
        sources = context.sources
        assert sources is not None
        biased, reference = held_out_logits(self.settings, context)
        weights = tempered(biased.exp(), self.settings.flatten, self.settings.clip)
        self.informative = tells_sets_apart(biased, reference)
        self.checks = {
            "held_out_loss": balanced_loss(biased, reference).item(),
            "mean_weight": weights.mean().item(),
            "effective_sample_size": effective_share(weights) * len(weights),
            "effective_sample_share": effective_share(weights),
            **reliability(biased, reference),
        }
        if sources.groups:
            self.checks["lowest_possible_loss"] = lowest_possible_loss(*map(group_shares, sources.groups))
        return sources.over_training_rows(weights, 1.0)

    def diagnostics(self) -> dict[str, Any]:
        return self.checks

    def doubt(self) -> str | None:
        loss = self.checks["held_out_loss"]
        return (
            None if self.informative else f"its weight classifier is no better than chance (held-out loss {loss:.3f})"
        )

    def pictures(self, context: Context) -> dict[str, Picture]:
        sources = context.sources
        assert sources is not None
        order = self.weights[: len(sources.biased)].argsort(descending=True, stable=True).tolist()
        ends = {"highest": order[:PICTURED], "lowest": order[::-1][:PICTURED]}
        return {
            f"{end}-weights": Picture(
                [[sources.preprocessing.decoder(ref) for ref in sources.biased.take(rows).refs]],
                f"The biased images with the {end} weights.",
                [f"{weight:.3g}" for weight in self.weights[rows].tolist()],
            )
            for end, rows in ends.items()
        }
