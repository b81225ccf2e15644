"""How fair and how faithful a generator's samples are."""

import torch
from torch import Tensor

DISCREPANCIES = ("fairness_discrepancy", "hard_discrepancy", "hard_discrepancy_l1", "hard_discrepancy_kl")


def discrepancy_metrics(probabilities: Tensor, reference_shares: Tensor) -> dict[str, float]:
    """From an attribute classifier's answers. Every group counts, also one that is never predicted.

    The soft discrepancy compares mean probabilities with the reference's. The hard ones compare the shares of
    the predicted groups with equal shares.
    """
    groups = probabilities.shape[1]
    shares = probabilities.argmax(1).bincount(minlength=groups).double() / len(probabilities)
    return {
        "fairness_discrepancy": (probabilities.double().mean(0) - reference_shares).norm().item(),
        "hard_discrepancy": (shares - 1 / groups).norm().item(),
        "hard_discrepancy_l1": (shares - 1 / groups).abs().sum().item(),
        "hard_discrepancy_kl": torch.xlogy(shares, shares * groups).sum().item(),
    }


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
