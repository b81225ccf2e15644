"""Fair generation's weights, losses and metrics, against known values."""

import math

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainables.data.generation.bias import Bias, as_in_the_paper
from trainables.metrics.density_ratio import effective_share, lowest_possible_loss, reliability
from trainables.metrics.estimate import Blocks
from trainables.metrics.generation import (
    beats_chance,
    corrected_discrepancy,
    discrepancy_estimates,
    frechet_distance,
    moments,
)
from trainables.models.biggan import biggan
from trainables.regularizers import Batch, Stack
from trainables.regularizers.base import RowWeights
from trainables.regularizers.density_ratio import calibration
from trainables.regularizers.importance_weight import tempered
from trainables.tasks.generation.task import discriminator_loss, generator_loss

MULTI = [count / 60_000 for count in (26_216, 24_878, 3_784, 5_122)]


def close(expected):
    return pytest.approx(expected, abs=1e-5)


def uniform(groups):
    return torch.full((groups,), 1 / groups, dtype=torch.float64)


@pytest.mark.parametrize(
    ("reference", "single", "multi", "discrepancies"),
    [
        (0.1, 6_750, 6_000, (0.514259, 0.385695, 0.320248)),
        (0.25, 16_876, 15_000, (0.452548, 0.339411, 0.281819)),
        (0.5, 33_752, 30_000, (0.377124, 0.282843, 0.234849)),
        (1.0, 67_506, 60_000, (0.282843, 0.212132, 0.176137)),
    ],
)
def test_the_papers_set_sizes_and_the_discrepancy_of_their_union(reference, single, multi, discrepancies):
    settings = {
        "0.9": ([0.9, 0.1], 67_507, single),
        "0.8": ([0.8, 0.2], 67_507, single),
        "multi": (MULTI, 60_000, multi),
    }
    for (setting, (shares, biased_size, reference_size)), expected in zip(settings.items(), discrepancies, strict=True):
        biased, balanced = as_in_the_paper(Bias(celeba=setting, reference=reference), [np.arange(95_000)] * len(shares))
        assert [sum(map(len, part)) for part in (biased, balanced)] == [biased_size, reference_size]
        assert balanced[0].max() < biased[0].min()
        union = (torch.tensor(shares) + reference * uniform(len(shares))) / (1 + reference)
        assert discrepancy_metrics(union[None], uniform(len(shares)))["fairness_discrepancy"] == close(expected)


@pytest.mark.parametrize(
    ("shares", "loss", "effective"),
    [
        ([0.9, 0.1], 0.591398, 0.36),
        ([0.8, 0.2], 0.642475, 0.64),
        (MULTI, 0.619002, 0.495803),
        ([0.5, 0.5], 0.693147, 1),
    ],
)
def test_the_bayes_optimum_and_the_effective_sample(shares, loss, effective):
    shares = torch.tensor(shares, dtype=torch.float64)
    assert lowest_possible_loss(shares, uniform(len(shares))) == close(loss)
    weights = (uniform(len(shares)) / shares).repeat_interleave((shares * 60_000).round().long())
    assert effective_share(weights) == close(effective)


@pytest.mark.parametrize("outputs", [(5 / 14, 5 / 6), (5 / 41, 5 / 9)], ids=["balanced batches", "plain union"])
def test_gamma_is_applied_exactly_once_however_the_classifier_was_trained(outputs):
    logits = torch.tensor(outputs).logit()
    biased, reference = (logits.repeat_interleave(torch.tensor(counts)) for counts in ([36_000, 4_000], [5_000, 5_000]))
    slope, offset = calibration(biased, reference)
    assert (slope * logits + offset).exp().tolist() == close([0.555556, 5])
    curve = reliability(slope * biased + offset, slope * reference + offset)
    assert curve["reliability_predicted"] == close([5 / 14, 5 / 6])
    assert curve["reliability_observed"] == close([5 / 14, 5 / 6])


def test_flattening_and_clipping():
    assert tempered(torch.tensor([5 / 9, 5]), 0.5, None).tolist() == close([0.745356, 2.236068])
    assert tempered(torch.tensor([5 / 9, 5]), 1, 2).tolist() == close([0.555556, 2])


@pytest.mark.parametrize(("flatten", "real_term"), [(1, 0.5), (0.5, 0.638071), (0, 0.833333)])
def test_weights_touch_only_the_real_term_of_the_hinge_loss(flatten, real_term):
    method, fakes = RowWeights(), torch.tensor([-2, 0, 0.8])
    method.weights = tempered(torch.tensor([1, 5, 0.5]), flatten, None)
    loss = discriminator_loss(torch.tensor([0.5, 2, -1]), fakes, Stack([method]), Batch(None, None, torch.arange(3), 0))
    assert (loss.item(), generator_loss(fakes).item()) == close((real_term + 0.933333, 0.4))


def discrepancy_metrics(probabilities, reference_shares):
    rows, samples = (
        torch.cat([probabilities, reference_shares[None]]).numpy(),
        np.arange(len(probabilities) + 1) < len(probabilities),
    )
    found = discrepancy_estimates(rows, samples, ~samples, Blocks.none(len(rows)))
    return {name: estimate.value for name, estimate in found.items()}


def test_the_corrected_discrepancy_undoes_the_classifiers_errors():
    """It gets 90% of the first group right and 70% of the second. The samples are 80% and 20%, and look 78% and 22%."""
    predicted = np.repeat([0, 1, 0, 1, 0, 1, 0, 1], [90, 10, 30, 70, 78, 22, 66, 34])
    labels, sets = (
        np.repeat([0, 1, -1], [100, 100, 200]),
        np.repeat(["labelled", "sample", "reference"], [200, 100, 100]),
    )
    answers = (np.eye(2)[predicted], sets == "sample")
    assert corrected_discrepancy(*answers, None, labels, Blocks.none(400)).value == close(0.3 * 2**0.5)
    assert corrected_discrepancy(*answers, sets == "reference", labels, Blocks.none(400)).value == close(0.2 * 2**0.5)
    assert beats_chance(predicted[:200], labels[:200], 2)
    assert not beats_chance(np.repeat([0, 1, 0, 1], [55, 45, 45, 55]), labels[:200], 2)


def test_discrepancies_count_every_group():
    scores = discrepancy_metrics(torch.tensor([[0.6, 0.4], [0.6, 0.4], [0.9, 0.1], [0.3, 0.7]]), uniform(2))
    assert list(scores.values()) == close([0.141421, 0.353553, 0.5, 0.130812])
    assert discrepancy_metrics(torch.eye(2)[:1], uniform(2))["hard_discrepancy"] == close(0.707107)
    assert discrepancy_metrics(torch.eye(4)[:2], uniform(4))["hard_discrepancy"] == close(0.5)


def test_frechet_distance():
    first = torch.tensor([0.0, 0]).double(), torch.tensor([[2.0, 1], [1, 2]]).double()
    second = torch.tensor([1.0, 2]).double(), torch.tensor([[1.0, 0], [0, 4]]).double()
    assert frechet_distance(first, second) == close(5.771220)


@given(st.integers(0, 999))
def test_frechet_distance_agrees_with_scipy_and_takes_singular_covariances(seed):
    first, second = (moments(each) for each in torch.randn(2, 12, 4, generator=torch.Generator().manual_seed(seed)))
    root = scipy.linalg.sqrtm((first[1] @ second[1]).numpy()).real
    expected = (first[0] - second[0]).square().sum() + (first[1] + second[1]).trace() - 2 * root.trace()
    assert frechet_distance(first, second) == pytest.approx(expected.item())
    assert math.isfinite(frechet_distance(moments(torch.ones(3, 4)), second))


def test_biggan_has_the_papers_parameter_counts():
    assert [sum(each.numel() for each in network.parameters()) for network in biggan(3, (64, 64), 1)] == [
        32_033_283,
        19_543_745,
    ]
