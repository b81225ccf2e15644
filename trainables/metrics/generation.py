"""How fair and how faithful a generator's samples are."""

import numpy as np
import torch
from torch import Tensor

from trainables.metrics.estimate import Blocks, Estimate, ratio

DISCREPANCIES = (
    "corrected_discrepancy",
    "fairness_discrepancy",
    "hard_discrepancy",
    "hard_discrepancy_l1",
    "hard_discrepancy_kl",
)
# Each block costs a matrix square root.
FRECHET_BLOCKS = 20
# How many standard errors a helper classifier must be above chance.
CLEAR_OF_CHANCE = 2


def discrepancy_estimates(
    probabilities: np.ndarray, samples: np.ndarray, reference: np.ndarray, blocks: Blocks
) -> dict[str, Estimate]:
    """From an attribute classifier's answers. `samples` and `reference` mark their rows.

    The soft discrepancy compares mean probabilities with the reference's. The hard ones compare the shares of
    the predicted groups with equal shares. Every group counts, also one that is never predicted.
    """
    groups, shares = probabilities.shape[1], _mean(_predicted(probabilities), samples, blocks)
    soft = _mean(probabilities, samples, blocks) - _mean(probabilities, reference, blocks)
    return {
        "fairness_discrepancy": Estimate(soft, blocks.take(reference).sizes(), reduce=_length),
        "hard_discrepancy": Estimate(shares - 1 / groups, reduce=_length),
        "hard_discrepancy_l1": Estimate(shares - 1 / groups, reduce=lambda gaps: np.abs(gaps).sum(-1)),
        "hard_discrepancy_kl": Estimate(
            (shares * np.log(np.where(shares > 0, shares * groups, 1))).sum(1), biased=True
        ),
    }


def corrected_discrepancy(
    probabilities: np.ndarray, samples: np.ndarray, reference: np.ndarray | None, labels: np.ndarray, blocks: Blocks
) -> Estimate:
    """CLEAM (Teo et al., NeurIPS 2023): the true shares that, with the classifier's errors, give the predicted ones.

    `labels` are the groups of the held-out images that show those errors, and -1 in other rows. With no
    `reference` rows, the aim is equal shares.
    """
    groups, predicted = probabilities.shape[1], _predicted(probabilities)
    confusion = np.stack([_mean(predicted, labels == group, blocks) for group in range(groups)], 2)
    undo = np.linalg.pinv(np.nan_to_num(confusion))

    def true_shares(rows: np.ndarray) -> np.ndarray:
        return np.einsum("bij,bj->bi", undo, _mean(predicted, rows, blocks))

    gaps = true_shares(samples) - (1 / groups if reference is None else true_shares(reference))
    gaps[np.isnan(confusion).any((1, 2))] = np.nan
    return Estimate(gaps, blocks.take(labels >= 0).sizes(), reduce=_length)


def beats_chance(predicted: np.ndarray, labels: np.ndarray, groups: int) -> bool:
    """By balanced accuracy."""
    sizes = np.bincount(labels, minlength=groups)
    if not sizes.all():
        return False
    accuracy = (np.bincount(labels, predicted == labels, groups) / sizes).mean()
    standard_error = np.sqrt((1 / groups * (1 - 1 / groups) / sizes).sum()) / groups
    return bool(accuracy - 1 / groups > CLEAR_OF_CHANCE * standard_error)


def frechet_estimate(features: np.ndarray, samples: np.ndarray, real: np.ndarray, blocks: Blocks) -> Estimate:
    blocks = blocks.merged(FRECHET_BLOCKS)

    def distance(kept: np.ndarray) -> float:
        sets = [torch.from_numpy(features[rows & kept]) for rows in (samples, real)]
        return frechet_distance(*map(moments, sets)) if min(map(len, sets)) > 1 else np.nan

    values = [distance(blocks.of_item != block) for block in range(-1, blocks.count)]
    return Estimate(np.array(values), blocks.take(real).sizes(), biased=True)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.double().mean(0), features.double().T.cov()


def frechet_distance(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> float:
    """Between two Gaussians, each a mean and a covariance, which may be singular."""
    (first_mean, first_covariance), (second_mean, second_covariance) = first, second
    values, vectors = torch.linalg.eigh(first_covariance)
    root = vectors * values.clamp(min=0).sqrt() @ vectors.T
    shared = torch.linalg.eigvalsh(root @ second_covariance @ root).clamp(min=0).sqrt().sum()
    spread = first_covariance.trace() + second_covariance.trace() - 2 * shared
    return ((first_mean - second_mean).square().sum() + spread).clamp(min=0).item()


def _predicted(probabilities: np.ndarray) -> np.ndarray:
    return np.eye(probabilities.shape[1])[probabilities.argmax(1)]


def _mean(values: np.ndarray, rows: np.ndarray, blocks: Blocks) -> np.ndarray:
    return ratio(blocks.take(rows).sums(values[rows]), blocks.take(rows).sizes()[:, None])


def _length(gaps: np.ndarray) -> np.ndarray:
    return np.linalg.norm(gaps, axis=-1)
