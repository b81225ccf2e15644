"""Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018."""

from typing import ClassVar

from pydantic import NonNegativeFloat

from trainables.regularizers.base import Batch
from trainables.regularizers.mixing import Mixer, blended
from trainables.validation import Section


class Mixup(Mixer):
    """Blends each image with another of its batch, and their losses alike."""

    title = "Mixup"

    class Settings(Section):
        # Of the Beta distribution that the blend is drawn from. 0 is no mixing.
        alpha: NonNegativeFloat = 1.0

    settings: Settings
    search_space: ClassVar = {"alpha": {"low": 0.1, "high": 2, "log": True}}

    def mix(self, batch: Batch) -> Batch:
        random, alpha = self.random_for(batch), self.settings.alpha
        return blended(batch, self.shuffled(batch, random), random.beta(alpha, alpha)) if alpha else batch
