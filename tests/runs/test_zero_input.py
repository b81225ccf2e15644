import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from trainables.conventions import IMAGENET_MEAN, IMAGENET_STD
from trainables.data.preprocessing import Preprocessing
from trainables.regularizers import Batch, Context, LogitAdjust, Regularizer, Stack, ZeroInput, uniformity_loss


def close(expected):
    return pytest.approx(expected, abs=1e-5)


def batch_of(inputs, targets=None, epoch=0.0):
    return Batch(inputs, targets, torch.arange(len(inputs)), epoch)


def cross_entropy(logits, targets):
    return F.cross_entropy(logits, targets, reduction="none")


@pytest.mark.parametrize("shift", [0, 100])
def test_std_loss_is_unbiased_and_ignores_a_shift(shift):
    logits = (torch.tensor([[1.0, 2, 3, 6]]) + shift).requires_grad_()
    loss = uniformity_loss(logits, "std")
    loss.backward()
    assert loss.item() == close(2.160247)
    assert logits.grad[0].tolist() == close([-0.308607, -0.154303, 0, 0.462910])


@pytest.mark.parametrize("kind", ["std", "mean", "entropy"])
def test_equal_logits_give_no_loss_and_no_gradient(kind):
    logits = torch.zeros(1, 4, requires_grad=True)
    loss = uniformity_loss(logits, kind)
    loss.backward()
    assert loss.item() == close(0)
    assert logits.grad[0].tolist() == close([0, 0, 0, 0])


def test_mean_and_entropy_losses():
    assert uniformity_loss(torch.tensor([[1.0, -2, 3, -6]]), "mean").item() == close(3)
    assert uniformity_loss(torch.tensor([[math.log(9), 0]]), "entropy").item() == close(0.368064)


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=2, max_size=20), st.sampled_from(["std", "mean", "entropy"]))
def test_losses_are_finite_and_not_negative_even_in_bfloat16(values, kind):
    logits = torch.tensor([values], dtype=torch.bfloat16, requires_grad=True)
    loss = uniformity_loss(logits, kind)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() >= -1e-6
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(("adjusted", "task_loss", "total"), [(False, 0.895495, 1.395495), (True, 1.327180, 1.827180)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_whole_step_adjusts_only_the_real_rows(adjusted, task_loss, total, order):
    stack = Stack([ZeroInput(alpha=0.5), *[LogitAdjust(tau=1)] * adjusted][::order])
    stack.prepare(Context(0, (0.5,), None, class_counts=torch.tensor([70, 20, 10])))
    probed = stack.probe(batch_of(torch.ones(2, 1, 2, 2), torch.tensor([0, 2])))
    loss, parts = stack.objective(probed, torch.tensor([[1.0, 2, 3], [2, 0, 0], [0, 1, 0]]), cross_entropy)
    assert probed.inputs.flatten(1).sum(1).tolist() == [0, 4, 4]
    assert (parts["task_loss"].item(), parts["uniformity_loss"].item(), loss.item()) == close((task_loss, 1, total))


def test_the_probe_shares_batch_norm_statistics_even_at_alpha_zero():
    norm = nn.BatchNorm1d(1)
    outputs, penalty = ZeroInput(alpha=0, loss="mean").run(norm, torch.tensor([[2.0], [4.0]]))
    assert outputs.flatten().tolist() == close([0, 1.224743])
    assert (norm.running_mean.item(), norm.running_var.item(), penalty.item()) == close((0.2, 1.3, 0))


def test_probes_live_in_normalised_space():
    mean, std = torch.tensor(IMAGENET_MEAN), torch.tensor(IMAGENET_STD)
    preprocessing = Preprocessing(
        channels=3, size=(1, 1), fit="crop", crop_share=1, mean=IMAGENET_MEAN, std=IMAGENET_STD
    )
    black = preprocessing.normalise(torch.zeros(1, 1, 1, 3, dtype=torch.uint8))
    probes = {kind: ZeroInput(input=kind).probe(batch_of(black)).flatten() for kind in ("zero", "one", "mean")}
    assert black.flatten().tolist() == close([-2.117904, -2.035714, -1.804444])
    assert probes["zero"].tolist() == [0, 0, 0]
    assert probes["one"].tolist() == [1, 1, 1]
    assert (probes["mean"] * std + mean).tolist() == close([0.596065, 0.558144, 0.497350])


def test_the_random_probe_is_fresh_each_step_and_leaves_the_global_generator_alone():
    method, batch, before = ZeroInput(input="random"), batch_of(torch.zeros(2, 3, 32, 32)), torch.get_rng_state()
    first, second = method.probe(batch), method.probe(batch)
    assert not torch.equal(first, second)
    assert (first.mean().item(), first.std().item()) == pytest.approx((0, 1), abs=0.06)
    assert torch.equal(torch.get_rng_state(), before)


def test_alpha_warms_up_linearly():
    method, logits = ZeroInput(alpha=2, warmup_epochs=4), torch.tensor([[1.0, 2, 3]])
    assert [method.penalty(logits, logits, batch_of(logits, epoch=at)).weight for at in (0, 1, 4, 9)] == [0, 0.5, 2, 2]
    with pytest.raises(ValueError, match="pass `epoch`"):
        method.run(nn.Identity(), logits)


def test_in_another_training_loop():
    model, images = nn.Linear(4, 3), torch.randn(5, 4)
    logits, penalty = ZeroInput(alpha=0.1, input="zero", loss="std").run(model, images)
    assert torch.allclose(logits, model(images), atol=1e-6)
    assert penalty.item() == close(0.1 * model.bias.std().item())


class Weights(Regularizer):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.tensor(weights)

    def prepare(self, context):
        return self.weights

    def weigh(self, losses, batch):
        return self.weights


def test_weights_stack_by_product_and_never_broadcast():
    stack, batch = Stack([Weights([1.0, 2]), Weights([3.0, 4])]), batch_of(torch.ones(2, 1))
    assert stack.weigh(torch.ones(2), batch).tolist() == [3, 8]
    assert stack.prepare(Context(0, (0.5,), None)).tolist() == [3, 8]
    with pytest.raises(ValueError, match="shape"):
        stack.weigh(torch.ones(2, 1), batch)
