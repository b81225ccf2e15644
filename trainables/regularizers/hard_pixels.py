"""Online hard example mining (Shrivastava et al., CVPR 2016), for pixels as MMSegmentation does it."""

import math
from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from trainables.conventions import VOID
from trainables.regularizers.base import Batch, Regularizer
from trainables.validation import Section


class HardPixels(Regularizer):
    """Averages the loss over the pixels whose true class has a low probability."""

    title = "Hard-pixel mining"

    class Settings(Section):
        threshold: Annotated[float, Field(gt=0, le=1)] = 0.7
        # At least this share of the batch's pixels is kept, from the hardest.
        at_least: Annotated[float, Field(gt=0, le=1)] = 0.2

    settings: Settings
    search_space: ClassVar = {
        "threshold": {"low": 0.5, "high": 0.95},
        "at_least": {"low": 0.02, "high": 0.5, "log": True},
    }

    def needs(self) -> set[str]:
        return {"pixel_labels", "likelihood_loss"}

    def weigh(self, losses: Tensor, batch: Batch) -> Tensor:
        losses, labelled = losses.detach(), batch.targets != VOID
        easiest_kept = losses.flatten().topk(math.ceil(self.settings.at_least * losses.numel()), sorted=False)[0].amin()
        kept = labelled & ((losses > -math.log(self.settings.threshold)) | (losses >= easiest_kept))
        return kept * (labelled.sum() / kept.sum().clamp(min=1))
