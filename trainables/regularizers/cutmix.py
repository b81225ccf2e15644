"""Yun et al., "CutMix", ICCV 2019."""

from typing import ClassVar

from pydantic import PositiveFloat

from trainables.config import Share
from trainables.regularizers.base import Batch
from trainables.regularizers.mixing import Mixer, pasted
from trainables.validation import Section


class CutMix(Mixer):
    """Pastes in a box from another image of the batch, and mixes their losses by area."""

    title = "CutMix"

    class Settings(Section):
        alpha: PositiveFloat = 1.0
        # The share of batches that are mixed.
        probability: Share = 0.5

    settings: Settings
    search_space: ClassVar = {"probability": {"low": 0.1, "high": 1.0}}

    def mix(self, batch: Batch) -> Batch:
        random, alpha = self.random_for(batch), self.settings.alpha
        if random.random() >= self.settings.probability:
            return batch
        return pasted(batch, self.shuffled(batch, random), random.beta(alpha, alpha), random)
