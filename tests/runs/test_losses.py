"""Each method's loss on a small case, against a value worked by hand or by another library."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fairlearn.metrics import MetricFrame, demographic_parity_difference
from sklearn.metrics import f1_score, jaccard_score
from timm.loss import AsymmetricLossMultiLabel, SoftTargetCrossEntropy

from tests.helpers import merged, small_run, start_run
from trainables.conventions import VOID
from trainables.errors import InputError
from trainables.regularizers import Batch, Context, Head, Stack, build_regularizer
from trainables.regularizers.afr import error_weights
from trainables.regularizers.correction import Features
from trainables.regularizers.distil import divergence
from trainables.regularizers.mislas import smoothed_loss
from trainables.tasks import parse_config, without_corrections
from trainables.testing import CLASSIFICATION, GENERATION, finish

LN2, LN3 = math.log(2), math.log(3)


def cross_entropy(logits, targets):
    return F.cross_entropy(logits, targets, ignore_index=VOID, reduction="none")


def stack_of(known=None, **methods):
    stack = Stack(build_regularizer(name, settings) for name, settings in methods.items())
    stack.weights = stack.prepare(Context(0, (0.5,), None, epochs=10, **(known or {})))
    return stack


def losses(stack, logits, targets, criterion=cross_entropy, inputs=None, **more):
    logits, targets = torch.as_tensor(logits).float(), torch.as_tensor(targets)
    inputs = torch.zeros(len(targets), 1, 2, 2) if inputs is None else inputs
    total, parts = stack.objective(
        stack.probe(Batch(inputs, targets, torch.arange(len(targets)), 1.0)), logits, criterion, **more
    )
    return {name: value.item() for name, value in (parts | {"total": total}).items()}


LABELS, ATTRIBUTES = torch.tensor([0] * 9 + [1] * 3), torch.tensor([0] * 8 + [1, 0, 1, 1])


def flat_images(rows, _=None):
    """Each image is filled with its row's number."""
    return rows.float()[:, None, None, None].expand(-1, 1, 8, 8)


@pytest.mark.parametrize(
    "method", [{"mixup": {}}, {"cutmix": {"probability": 1}}, {"cmo": {"probability": 1}}, {"lisa": {}}]
)
def test_mixed_losses_follow_the_pixels_and_no_probe_is_mixed(method):
    stack = stack_of(
        {"labels": LABELS, "attributes": ATTRIBUTES, "inputs_of": flat_images}, zero_input={"alpha": 0}, **method
    )
    rows, logits, partners = torch.arange(12), torch.randn(13, 2, generator=torch.Generator().manual_seed(0)), []
    for step in range(40):
        probed = stack.probe(Batch(flat_images(rows), LABELS, rows, 1 + step / 40))
        mixed = probed.batch.mixed
        assert not probed.inputs[0].any()
        assert probed.inputs[1:].mean((1, 2, 3)) == pytest.approx(rows + mixed.share * (mixed.rows - rows), abs=1e-4)
        soft = (1 - mixed.share) * F.one_hot(LABELS, 2) + mixed.share * F.one_hot(LABELS[mixed.rows], 2)
        assert stack.objective(probed, logits, cross_entropy)[0] == pytest.approx(
            SoftTargetCrossEntropy()(logits[1:], soft)
        )
        partners.append(mixed.rows)
    partners = torch.stack(partners)
    if "cmo" in method:
        assert LABELS[partners].float().mean() == pytest.approx(0.5, abs=0.07)
    if "lisa" in method:
        same_class, same_group = (LABELS[partners] == LABELS), (ATTRIBUTES[partners] == ATTRIBUTES)
        assert (same_class ^ same_group).all()
        assert set(same_class.sum(1).tolist()) == {0, 12}


def test_two_mixers_take_turns_and_group_dro_takes_none():
    stack, rows = stack_of(mixup={}, cutmix={"probability": 1}), torch.arange(12)
    batches = [stack.probe(Batch(flat_images(rows), LABELS, rows, step / 30)).inputs for step in range(30)]
    assert 8 < sum((inputs % 1 > 0).any() for inputs in batches) < 22
    with pytest.raises(InputError, match="another method here mixes images"):
        parse_config(CLASSIFICATION | {"regularizers": {"mixup": {}, "group_dro": {}}})


def test_vector_scaling():
    stack = stack_of({"class_counts": torch.tensor([16, 1])}, vector_scaling={"gamma": 0.5, "tau": 1})
    # The rare logit becomes 4 ln 2 / 4, and the odds against it are 16 to 2.
    assert losses(stack, [[0, 4 * LN2]], [1])["total"] == pytest.approx(math.log(9))


def test_bias_balanced():
    stack = stack_of({"labels": LABELS, "attributes": ATTRIBUTES, "class_counts": LABELS.bincount()}, bias_balanced={})
    shares = [8 / 9] * 8 + [1 / 3, 1 / 9, 2 / 3, 2 / 3]
    assert losses(stack, torch.zeros(12, 2), LABELS)["total"] == pytest.approx(-np.log(shares).mean())


def test_spectral_decoupling():
    found = losses(stack_of(spectral_decoupling={"weight": 0.5}), [[1, -1], [3, 1]], [0, 0])
    assert (found["squared_logits"], found["total"] - found["task_loss"]) == pytest.approx((3, 1.5))


def test_mislas_smooths_by_class_size():
    counts, logits = torch.tensor([100, 40, 10]), torch.tensor([[2.0, 0, -1]])
    for label, smoothing in enumerate([0.4, 0.25, 0.1]):
        expected = F.cross_entropy(logits, torch.tensor([label]), label_smoothing=smoothing)
        assert smoothed_loss(logits, torch.tensor([label]), counts, 0.4, 0.1) == pytest.approx(expected)


def test_afr_weighs_errors_and_fits_only_on_what_training_never_saw(tmp_path):
    weights = error_weights(torch.tensor([[LN3, 0], [0, LN3], [0, LN3]]), torch.tensor([0, 0, 1]), 2 * LN2)
    assert weights.tolist() == pytest.approx([0.2, 0.4, 0.4])
    run = start_run(tmp_path, CLASSIFICATION, regularizers={"afr": {"gamma": 3}})
    drawn = torch.cat([batch.rows for epoch in range(9) for batch in run.task.batches(epoch, run.sampling_weights)])
    aside = run.stack.methods[0].aside
    assert (aside[drawn].any(), run.context.labels[aside].bincount().tolist()) == (False, [16, 8, 4])
    other = parse_config(CLASSIFICATION | {"regularizers": {"afr": {"gamma": 9, "steps": 5}}})
    assert without_corrections(other) == without_corrections(run.config) != run.config


def test_lff_weighs_by_the_biased_networks_share_of_the_loss():
    class Biased(torch.nn.Module):
        def forward(self, inputs):
            return torch.tensor([[LN3, 0], [0, LN3]])

    known = {"labels": torch.tensor([0, 0]), "class_counts": torch.tensor([2, 0]), "model_copy": Biased}
    stack, biased = stack_of(known, lff={"q": 0.5}), np.log([4 / 3, 4])
    hardness = biased / biased.max()
    found = losses(stack, torch.zeros(2, 2), [0, 0])
    assert found["task_loss"] == pytest.approx((hardness / (hardness + 1)).mean() * LN2)
    assert found["biased_loss"] == pytest.approx((0.5 * np.sqrt([3 / 4, 1 / 4]) * biased).mean())
    losses(stack, [[LN3, 0], [0, 0]], [0, 0])
    assert stack.methods[0].averages[1].tolist() == pytest.approx([0.7 * LN2 + 0.3 * biased[0], LN2])


def test_the_gap_penalty_agrees_with_fairlearn():
    random = np.random.default_rng(0)
    positive, labels, groups = random.random(60), random.integers(2, size=60), random.integers(-1, 3, size=60)
    logits, known = np.log(np.stack([1 - positive, positive], 1)), {"attributes": torch.from_numpy(groups)}

    def gap(rows):
        rows = rows & (groups >= 0)
        frame = MetricFrame(
            metrics=lambda _, p: p.mean(), y_true=labels[rows], y_pred=positive[rows], sensitive_features=groups[rows]
        )
        return frame.difference()

    for kind, expected in {
        "demographic_parity": gap(labels >= 0),
        "equalised_odds": gap(labels == 0) + gap(labels == 1),
    }.items():
        assert losses(stack_of(known, gap_penalty={"gap": kind}), logits, labels)["gap"] == pytest.approx(
            expected, rel=1e-4
        )
    assert losses(stack_of({"attributes": torch.tensor([0, 1])}, gap_penalty={}), [[0, 1], [1, 0]], [0, 1])["gap"] == 0


def test_the_adversary_learns_the_group_and_the_features_unlearn_it():
    stack = stack_of({"attributes": ATTRIBUTES, "feature_width": 3}, adversary={"weight": 0.5})
    features, guess = torch.randn(12, 3, requires_grad=True), stack.methods[0].guess
    probed = stack.probe(Batch(flat_images(LABELS), LABELS, torch.arange(12), 0))
    loss = stack.objective(probed, torch.zeros(12, 2), cross_entropy, features=features)[1]["adversary_loss"]
    found, plain = (
        torch.autograd.grad(each, [features, guess[0].weight])
        for each in (loss, F.cross_entropy(guess(features), ATTRIBUTES))
    )
    torch.testing.assert_close(found, (-0.5 * plain[0], plain[1]))


def test_group_thresholds_close_a_gap_without_needing_the_group():
    random = torch.Generator().manual_seed(0)
    labels, groups = torch.randint(2, (2, 2000), generator=random)
    values = torch.stack([2 * labels - 1 + 1.5 * groups + torch.randn(2000, generator=random), groups], 1)
    trained = type("Trained", (), {"features": lambda self, part: Features(values, labels, groups, groups)})()
    head, method = (
        Head(torch.tensor([[0.0, 0], [1, 0]]), torch.zeros(2)),
        build_regularizer("group_thresholds", {"gap": "demographic_parity"}),
    )
    before, after = (
        F.linear(values, *each).argmax(1) for each in (head, method.correct(head, trained, Context(0, (), None)))
    )
    gaps = [demographic_parity_difference(labels, each, sensitive_features=groups) for each in (before, after)]
    assert (gaps[0] > 0.3, gaps[1] <= 0.02) == (True, True)
    assert (after == labels).float().mean() > 0.82


def test_the_asymmetric_loss_agrees_with_timm():
    random = torch.Generator().manual_seed(0)
    logits, targets = 3 * torch.randn(6, 5, generator=random), torch.randint(2, (6, 5), generator=random).float()
    expected = AsymmetricLossMultiLabel(gamma_neg=4, gamma_pos=1, clip=0.05)(logits, targets)
    stack = stack_of(asymmetric={"gamma_positive": 1})
    assert losses(stack, logits, targets, reduce=lambda each: each.sum(1).mean())["total"] == pytest.approx(
        expected.item(), rel=1e-5
    )
    assert losses(stack, logits, -torch.ones(6, 5))["total"] == 0


def test_the_distribution_balanced_loss():
    tags = torch.tensor([[1, 1], [1, 0], [0, 0], [0, 0]]).bool()
    stack = stack_of({"tags": tags}, distribution_balanced={"kappa": 0, "mu": 1 / 3})
    assert stack.weights.tolist() == [1.5, 0.5, 0.5, 0.5]
    # At zero logits each term is 2 (1/2)² ln 2 times its weight. The ratios are 1/3 and 2/3, then 1 and 2.
    weight = [0.1 + 1 / (1 + math.exp(-10 * (rarity - 1 / 3))) for rarity in (1 / 3, 2 / 3, 1, 2)]
    expected = LN2 / 2 * (sum(weight[:3]) + weight[3] / 5)
    assert losses(stack, torch.zeros(2, 2), tags[:2].float(), reduce=torch.sum)["total"] == pytest.approx(expected)


def test_dice_and_lovasz_are_f1_and_iou_where_answers_are_certain():
    predicted, masks = torch.randint(3, (2, 2, 6, 6), generator=torch.Generator().manual_seed(0))
    masks[:, 0] = VOID
    found = losses(stack_of(dice={}, lovasz={}), 50 * F.one_hot(predicted).movedim(-1, 1), masks)
    pair = masks[masks != VOID], predicted[masks != VOID]
    assert found["dice_loss"] == pytest.approx(1 - f1_score(*pair, average="macro"), abs=1e-5)
    assert found["lovasz_loss"] == pytest.approx(1 - jaccard_score(*pair, average="macro"), abs=1e-5)
    # Class 0 has the errors 1/2 and 1/4, which each cost half of its IoU. Class 1 is absent.
    assert losses(stack_of(lovasz={}), [[[[0, LN3]], [[0, 0]]]], [[[0, 0]]])["lovasz_loss"] == pytest.approx(3 / 8)


@pytest.mark.parametrize(("at_least", "kept"), [(0.1, [0.5, 0.6]), (0.6, [0.5, 0.6, 0.8])])
def test_hard_pixels(at_least, kept):
    true = torch.tensor([0.5, 0.9, 0.6, 0.8, 0.1])
    stack, logits = stack_of(hard_pixels={"at_least": at_least}), torch.stack([true, 1 - true]).log()[None, :, None]
    found = losses(stack, logits, [[[0, 0, 0, 0, VOID]]], reduce=lambda each: each.sum() / 4)
    assert found["total"] == pytest.approx(-np.log(kept).mean())


def test_fair_tl_is_the_baseline_and_then_the_reference_alone(tmp_path):
    run, baseline = (
        start_run(tmp_path / name, GENERATION, regularizers=methods)
        for name, methods in {"a": {"fair_tl": {}}, "b": {}}.items()
    )
    assert run.train_epoch().train == baseline.train_epoch().train
    rows = torch.cat([batch.rows for batch in run.task.batches(1, run.stack.sampling_at(1, None))])
    assert rows.min() >= len(run.task.data.sets["biased"])


@pytest.mark.parametrize("loss", ["std", "mean", "entropy"])
def test_the_position_prior_is_the_probes_target(loss):
    prior = torch.tensor([[[0.899], [0.099]], [[0.099], [0.899]]])
    stack = stack_of({"position_prior": lambda: prior}, zero_input={"target": "position_prior", "loss": loss})
    answer = math.log(3) * torch.tensor([[[1.0], [-1]], [[-1], [1]]])
    found = [
        losses(stack, torch.stack([each, answer]), [[[0], [1]]])["uniformity_loss"] for each in (answer, 0 * answer)
    ]
    expected = {"std": math.sqrt(2) * LN3, "mean": LN3, "entropy": LN2 + 0.9 * math.log(0.9) + 0.1 * math.log(0.1)}
    assert found == pytest.approx([0, expected[loss]], abs=1e-5)


def test_a_segmentation_run_takes_its_prior_from_the_training_masks(tmp_path):
    run = start_run(
        tmp_path / "run", small_run("segmentation", tmp_path), regularizers={"zero_input": {"target": "position_prior"}}
    )
    assert run.context.position_prior().sum(0).max() == pytest.approx(1)
    assert run.train_epoch().train["uniformity_loss"] > 0
    with pytest.raises(InputError, match="position prior"):
        start_run(tmp_path, regularizers={"zero_input": {"target": "position_prior"}})


def test_distillation_matches_classes_by_name_and_otherwise_features(tmp_path):
    student, teacher = torch.tensor([[0.0, 0]]), torch.tensor([[2 * LN3, 0]])
    expected = 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert [divergence(student, teacher, 2, kind).item() for kind in (False, True)] == pytest.approx([expected] * 2)

    plain = merged(CLASSIFICATION, {"data": {"shortcut": None}})
    finish(trained := start_run(tmp_path / "teacher", plain))
    method = {"distil": {"teacher": str(tmp_path / "teacher")}}
    run = start_run(tmp_path / "same", plain, data={"classes": ["2", "1", "0"]}, regularizers=method)
    pixels = torch.rand(2, 8, 8, 1) * 255
    answer = run.stack.methods[0].teacher.answer(run.task.preprocessing.normalise(pixels))
    torch.testing.assert_close(
        answer, trained.task.model(trained.task.preprocessing.normalise(pixels)).flip(1), atol=1e-4, rtol=1e-4
    )
    other = start_run(tmp_path / "other", CLASSIFICATION, data={"classes": ["4", "5"], "size": 12}, regularizers=method)
    assert 0 < other.train_epoch().train["distillation_loss"] < 2
