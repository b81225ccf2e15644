import dataclasses
import math

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import sigmoid_focal_loss

from tests import trees
from tests.helpers import CPU, plan_of, start_run
from trainables.conventions import VOID
from trainables.data.classification.source import Labelled
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.regularizers import REGULARIZERS, Batch, Context, Head, Stack, build_regularizer
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.tasks import TASKS, parse_config
from trainables.testing import CLASSIFICATION, finish, same_weights


def close(expected):
    return pytest.approx(expected, abs=1e-5)


def context_of(counts=(1, 1), **known):
    return Context(0, (0.5,), None, class_counts=torch.tensor(counts), **known)


def loss_with(name, settings, logits, targets, context, epoch=0.0, criterion=F.cross_entropy):
    stack = Stack([build_regularizer(name, settings)])
    stack.prepare(context)
    probed = stack.probe(Batch(logits, targets, torch.arange(len(targets)), epoch))
    return stack.objective(probed, logits, lambda *pair: criterion(*pair, reduction="none"))[0], stack.methods[0]


def test_class_weights_are_pytorchs_weighted_loss_and_can_be_deferred():
    logits, targets, context = torch.randn(5, 3), torch.tensor([0, 0, 0, 1, 2]), context_of((100, 10, 1), epochs=10)
    settings = {"kind": "effective", "beta": 0.99, "start": 0.8}
    loss, method = loss_with("class_weights", settings, logits, targets, context, epoch=8)
    assert method.weights.tolist() == close([0.042237, 0.280044, 2.677719])
    assert loss.item() == close(F.cross_entropy(logits, targets, method.weights).item())
    assert loss_with("class_weights", settings, logits, targets, context, 7.9)[0].item() == close(
        F.cross_entropy(logits, targets).item()
    )


def test_class_weights_tell_a_void_pixel_from_class_255():
    method = build_regularizer("class_weights", {})
    method.prepare(context_of([1] * 300))
    assert method.weigh(None, Batch(None, torch.tensor([VOID, 3]), None, 0)).tolist() == [1, 1]
    assert method.weigh(None, Batch(None, torch.tensor([[[VOID, 3]]]), None, 0)).tolist() == [[[0, 1]]]


def test_ldam():
    loss, method = loss_with(
        "ldam", {}, 30 * torch.tensor([[0.3, 0.4, 0.1]]), torch.tensor([1]), context_of((256, 16, 1))
    )
    assert (method.margins.tolist(), loss.item()) == (close([0.125, 0.25, 0.5]), close(4.513496))


def test_focal_loss_and_its_gradient():
    assert loss_with("focal", {}, torch.zeros(1, 4), torch.tensor([0]), context_of())[0].item() == close(0.779791)
    logits, targets = torch.randn(6, 3, requires_grad=True), torch.rand(6, 3).round()
    ours, _ = loss_with("focal", {}, logits, targets, context_of(), criterion=F.binary_cross_entropy_with_logits)
    theirs = sigmoid_focal_loss(logits, targets, alpha=-1, reduction="mean")
    assert torch.allclose(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs)), atol=1e-6)
    certain = torch.tensor([[200.0, 0]], requires_grad=True)
    loss_with("focal", {"gamma": 0.5}, certain, torch.tensor([0]), context_of())[0].backward()
    assert certain.grad.isfinite().all()


def test_posthoc_adjustment_and_tau_normalisation():
    head = Head(torch.tensor([[3.0, 4], [0, 1], [0, 4]]), torch.tensor([2, 1.5, 0]))
    adjusted = build_regularizer("posthoc_adjust", {}).correct(head, None, context_of((70, 20, 10)))
    assert adjusted.bias.tolist() == close([2.356675, 3.109438, 2.302585])
    assert build_regularizer("tau_norm", {}).correct(head, None, None).weight.norm(dim=1).tolist() == close([1, 1, 1])


def test_posthoc_adjustment_does_not_lift_a_class_that_was_never_trained():
    corrected = build_regularizer("posthoc_adjust", {}).correct(
        Head(None, torch.zeros(3)), None, context_of((900, 100, 0))
    )
    assert corrected.bias.argmin() == 2


def test_effective_numbers_that_level_off_are_refused():
    with pytest.raises(InputError, match=r"Use a beta near 0\.999999\."):
        build_regularizer("class_weights", {"kind": "effective"}).check(context_of((10**7, 10**5)))


def test_group_dro():
    method = build_regularizer("group_dro", {"step_size": 0.1})
    sampling = method.prepare(context_of(groups=torch.tensor([0, 0, 5])))
    losses = torch.tensor([0.5, 1.5, 3])
    assert (method.weigh(losses, Batch(None, None, torch.arange(3), 0)) * losses).mean().item() == close(2.099668)
    assert method.log_mixture.exp().tolist() == close([0.450166, 0.549834])
    assert sampling.tolist() == [0.5, 0.5, 1]


def test_probe_correction_flattens_the_blank_answer(tmp_path):
    assert finish(start_run(tmp_path, regularizers={"probe_correct": {}})).test["blank_top_probability"] == close(0.1)


def test_jtt_upweights_what_the_baseline_gets_wrong_early(tmp_path):
    baseline = start_run(tmp_path / "baseline", CLASSIFICATION)
    baseline.train_epoch()
    with torch.no_grad():
        wrong = baseline.task.logits("train").argmax(1) != baseline.task.targets
    assert 0 < wrong.sum() < len(wrong)
    weights = start_run(tmp_path / "jtt", CLASSIFICATION, regularizers={"jtt": {"upweight": 7}}).sampling_weights
    assert weights.tolist() == [7 if each else 1 for each in wrong]


def test_dfr_fits_on_no_image_that_scores_a_trial(tmp_path):
    run = start_run(tmp_path / "clean", CLASSIFICATION, regularizers={"dfr": {}})
    data, _ = run.task.data, finish(run)
    hashes = [content for split in data.splits.values() for content in split.images.looks]
    assert len(set(hashes)) == len(hashes)

    def unchanged_with_other(*parts):
        swapped = {
            name: Labelled(
                data.splits[name].images.take(range(len(data.splits[name].labels))[::-1]), data.splits[name].labels
            )
            for name in parts
        }
        folder = tmp_path / parts[0]
        finish(Run(run.config, dataclasses.replace(data, splits=data.splits | swapped), CPU, RunFolder(folder), folder))
        return same_weights(tmp_path / "clean", folder)

    assert unchanged_with_other("validation", "test")
    assert not unchanged_with_other("fit")


@pytest.mark.parametrize("classes", [["0", "1"], ["0", "1", "2"]])
@pytest.mark.parametrize(
    "methods", [{"dfr": {}}, {"retrain_head": {}, "tau_norm": {}}, {"ldam": {}, "posthoc_adjust": {}}]
)
def test_the_export_carries_a_changed_head(tmp_path, methods, classes):
    run = start_run(tmp_path, CLASSIFICATION, data={"shortcut": None, "classes": classes}, regularizers=methods)
    result, test = finish(run), run.task.data.splits["test"]
    predicted = load_model(tmp_path).predict(ref.source for ref in test.images.refs)
    assert (test.labels.astype(str) == predicted).mean() == result.test["accuracy"] > 0.8


OTHER_TASKS = {"multilabel": "voc", "segmentation": "ade20k", "reid": "prcc"}
# Two classes, a teacher, or pixels that are easy already. The conformance tests give them those.
NEED_OTHER_DATA = ("group_thresholds", "distil", "hard_pixels")
SERVED = [
    (task, name)
    for task in ("classification", *OTHER_TASKS)
    for name, method in REGULARIZERS.items()
    if name not in ("zero_input", *NEED_OTHER_DATA) and method().needs() <= TASKS[task].offers
    if task == "classification" or "train_groups" not in method().needs()
]


@pytest.mark.parametrize(("task", "name"), SERVED)
def test_every_method_stacks_with_zero_input_on_every_task_that_it_serves(tmp_path, task, name):
    base = CLASSIFICATION
    if layout := OTHER_TASKS.get(task):
        base = {"task": task, "data": {"format": layout, "path": trees.BY_FORMAT[layout](tmp_path), "size": 16}}
        base |= {"model": {"neck_width": 4, "head_width": 4}} if task == "segmentation" else {}
    # An imbalance for class weights to act on.
    for path in sorted(tmp_path.glob("prcc/rgb/train/00[135]/B_*")):
        path.unlink()
    train = {"epochs": 1} | ({"label_smoothing": 0} if task == "reid" else {})
    for folder, methods in {"alone": {}, "stacked": {name: {}}}.items():
        result = finish(start_run(tmp_path / folder, base, train=train, regularizers={"zero_input": {}} | methods))
        assert all(score is None or math.isfinite(score) for score in result.test.values())
    assert not same_weights(tmp_path / "alone", tmp_path / "stacked")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"ldam": {}, "tau_norm": {}}, "tau_norm: this stack cannot work: .* cosine head"),
        ({"posthoc_adjust": {}, "retrain_head": {}}, "retrain_head: this stack cannot work: .* would undo"),
        ({"group_dro": {}, "resample": {}}, "would invert the imbalance"),
        ({"group_dro": {}}, "group_dro: this method needs a group for each training image"),
        ({"jtt": {"first_epochs": 3}}, "jtt: first_epochs cannot exceed train.epochs"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(methods, message):
    with pytest.raises(InputError, match=message):
        plan_of(arms={"a": methods})


def test_sampling_weights_are_refused_where_batches_are_balanced_by_identity():
    with pytest.raises(InputError, match="which reid does not have"):
        parse_config({"task": "reid", "data": {"format": "prcc"}, "regularizers": {"resample": {}}})
