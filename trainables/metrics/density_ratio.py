"""Checks on a classifier that tells reference images from biased ones. Its logits are the weights' logarithms."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.metrics.generation import CLEAR_OF_CHANCE

RELIABILITY_BINS = 10


def balanced_loss(biased_logits: Tensor, reference_logits: Tensor) -> Tensor:
    """Cross-entropy with both sets counting equally, whatever their sizes. Chance is ln 2."""
    return (F.softplus(biased_logits).mean() + F.softplus(-reference_logits).mean()) / 2


def tells_sets_apart(biased_logits: Tensor, reference_logits: Tensor) -> bool:
    """Whether `balanced_loss` is clearly below chance."""
    losses = F.softplus(biased_logits), F.softplus(-reference_logits)
    standard_error = math.sqrt(sum(each.var().item() / len(each) for each in losses)) / 2
    return math.log(2) - balanced_loss(biased_logits, reference_logits).item() > CLEAR_OF_CHANCE * standard_error + 1e-6


def group_shares(groups: Tensor) -> Tensor:
    return groups.bincount().double() / len(groups)


def lowest_possible_loss(biased_shares: Tensor, reference_shares: Tensor) -> float:
    """The Bayes optimum of `balanced_loss`, if the two sets differ only in their groups' shares."""
    both = (biased_shares + reference_shares).clamp(min=1e-300)
    return -sum(torch.xlogy(shares, shares / both).sum().item() for shares in (biased_shares, reference_shares)) / 2


def effective_share(weights: Tensor) -> float:
    """The effective sample size, as a share of the real one."""
    return (weights.mean() ** 2 / weights.square().mean()).item()


def reliability(biased_logits: Tensor, reference_logits: Tensor) -> dict[str, Any]:
    """By bin of the predicted chance of being a reference image: its mean, and the share that were."""
    predicted = torch.cat([biased_logits, reference_logits]).double().sigmoid()
    is_reference = torch.arange(len(predicted)) >= len(biased_logits)
    counts_for = torch.where(is_reference, 1 / len(reference_logits), 1 / len(biased_logits)).double()
    bins = (predicted * RELIABILITY_BINS).long().clamp(max=RELIABILITY_BINS - 1)
    mass = bins.bincount(counts_for)
    return {
        f"reliability_{name}": (bins.bincount(counts_for * values) / mass)[mass > 0].tolist()
        for name, values in {"predicted": predicted, "observed": is_reference}.items()
    }
