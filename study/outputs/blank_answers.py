"""A model's answers to the four blank inputs."""

from dataclasses import dataclass

import numpy as np
import pandas
import torch

from trainables.errors import InputError
from trainables.regularizers import ZeroInput
from trainables.regularizers.zero_input import BLANK_INPUTS
from trainables.tasks import Predictor

CAVEAT = (
    "A flat answer after zero-input training shows only that its loss was optimised, which the classifier's bias can "
    "do alone. It does not show that the model is fair."
)


@dataclass(frozen=True)
class Answer:
    # For each class. In segmentation, from the logits averaged over space.
    probabilities: np.ndarray
    # In segmentation, the probabilities at each position: (classes, height, width).
    maps: np.ndarray | None

    @property
    def shares(self) -> np.ndarray:
        """Multi-label probabilities need not sum to 1, and these do."""
        return self.probabilities / self.probabilities.sum()

    @property
    def distance_from_uniform(self) -> float:
        """Total variation: the share of probability that would have to move. 0 is flat."""
        return float(np.abs(self.shares - 1 / len(self.shares)).sum() / 2)

    def favourites(self, count: int) -> list[int]:
        return np.argsort(-self.probabilities, kind="stable")[:count].tolist()

    def follows(self, counts: np.ndarray) -> float | None:
        """Spearman's correlation with the classes' training counts, unless either is constant."""
        if np.ptp(counts) == 0 or np.ptp(self.probabilities) == 0:
            return None
        return float(pandas.DataFrame([self.probabilities, counts]).T.corr("spearman").iloc[0, 1])


@torch.no_grad()
def answer_to(predictor: Predictor, inputs: torch.Tensor) -> Answer:
    logits = predictor.model(inputs)[0].double().cpu()
    if logits.ndim == 3:
        averaged = predictor.class_probabilities(logits.mean((1, 2)))
        return Answer(averaged.numpy(), predictor.class_probabilities(logits).numpy())
    return Answer(predictor.class_probabilities(logits).numpy(), None)


def blank_answers(predictor: Predictor) -> dict[str, Answer]:
    if not predictor.takes_images:
        raise InputError("A generator takes no image, so it has no answer to a blank one.")
    preprocessing = predictor.preprocessing
    like = preprocessing.blank(1, predictor.device)
    probes = {kind: ZeroInput(input=kind, channel_mean=preprocessing.mean).blank_like(like) for kind in BLANK_INPUTS}
    return {kind: answer_to(predictor, probe) for kind, probe in probes.items()}
