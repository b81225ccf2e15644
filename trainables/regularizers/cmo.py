"""Context-rich minority oversampling. Park et al., "The Majority Can Help the Minority", CVPR 2022."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from trainables.config import Share
from trainables.regularizers.base import Batch, Context
from trainables.regularizers.mixing import Mixer, pasted
from trainables.regularizers.resample import inverse_frequencies
from trainables.validation import Section


class Cmo(Mixer):
    """CutMix whose pasted boxes come from images that are drawn by the rarity of their class."""

    title = "CMO"

    class Settings(Section):
        alpha: PositiveFloat = 1.0
        probability: Share = 0.5
        power: NonNegativeFloat = 1.0
        # The share of training at each end that is not mixed. The authors leave 3 epochs of 200.
        unmixed: Annotated[float, Field(ge=0, lt=0.5)] = 0.015

    settings: Settings
    search_space: ClassVar = {"probability": {"low": 0.1, "high": 1.0}, "power": {"low": 0.5, "high": 1.5}}

    def needs(self) -> set[str]:
        return {"mixing", "row_labels"}

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        assert context.labels is not None
        self.cumulative = (inverse_frequencies(context.labels) ** self.settings.power).cumsum(0).numpy()

    def mix(self, batch: Batch) -> Batch:
        settings, random, done = self.settings, self.random_for(batch), batch.epoch / self.context.epochs
        if not settings.unmixed <= done < 1 - settings.unmixed or random.random() >= settings.probability:
            return batch
        rows = self.cumulative.searchsorted(random.uniform(0, self.cumulative[-1], len(batch.rows)))
        return pasted(
            batch, self.drawn(torch.from_numpy(rows), batch), random.beta(settings.alpha, settings.alpha), random
        )
