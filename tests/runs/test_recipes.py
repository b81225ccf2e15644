"""Accumulation, rates, averaged weights and augmentation."""

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay

from study.search.pruning import pruning_thresholds
from tests.helpers import CPU, merged, small_run, start_run
from tests.studies.in_process import Study
from trainables import plugins
from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.storage.run_folder import RunFolder
from trainables.testing import CLASSIFICATION, finish, same_weights
from trainables.training.optimization import Updater, peak_rates

MINE = """
import random
import torch
from PIL import ImageOps

def plain(channels, classes):
    layers = [torch.nn.Conv2d(channels, 8, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(288, classes)]
    return torch.nn.Sequential(*layers)

def sometimes(image):
    return ImageOps.invert(image) if random.random() < 0.5 else image

def upside_down(image, mask):
    return ImageOps.flip(image), ImageOps.flip(mask)

def to_tensor(image):
    return torch.zeros(3, 8, 8)
"""


@pytest.fixture(autouse=True)
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    plugins.search_in([tmp_path])


@pytest.mark.parametrize(
    "methods",
    [
        {},
        {"zero_input": {"alpha": 1, "input": "random"}, "class_weights": {}, "group_dro": {}},
        {"adversary": {}, "gap_penalty": {}},
        {"cmo": {}},
    ],
)
def test_four_batches_of_8_equal_one_of_32(tmp_path, methods):
    sizes = []
    for name, train in {"whole": {"batch_size": 32}, "parts": {"batch_size": 8, "accumulate": 4}}.items():
        run = start_run(
            tmp_path / name, CLASSIFICATION, model={"name": "mine.py:plain"}, train=train, regularizers=methods
        )
        with run.task.model.register_forward_pre_hook(
            lambda model, inputs: sizes.append(len(inputs[0]) * model.training)
        ):
            sizes.clear()
            finish(run)
    assert max(sizes) == 8 + ("zero_input" in methods)
    torch.testing.assert_close(
        *(RunFolder(tmp_path / name).read_weights() for name in ("whole", "parts")), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("task", ["segmentation", "reid"])
def test_accumulating_counts_each_batch_once_in_batch_norm(tmp_path, task):
    run = start_run(
        tmp_path / "run", small_run(task, tmp_path), train={"accumulate": 2}, regularizers={"zero_input": {}}
    )
    layer = next(each for each in run.task.model.modules() if isinstance(each, torch.nn.BatchNorm2d))
    means = []
    layer.register_forward_pre_hook(lambda _, inputs: means.append(inputs[0].mean((0, 2, 3)).detach()) and None)
    run.task.train().step(next(run.task.batches(0, None)), run.stack, run.updaters)
    assert len(means) == 3
    torch.testing.assert_close(layer.running_mean, 0.09 * means[0] + 0.1 * means[1])


def test_rates_and_decay_by_layer_agree_with_timm():
    model = timm.create_model("vit_tiny_patch16_224", depth=3)
    train = TrainSettings(lr=1.0, layer_decay=0.5, decay_norms_and_biases=False, weight_decay=0.1)
    updater = Updater(model.parameters(), train, CPU, rates=peak_rates(model, list(model.head.parameters()), train))
    theirs = param_groups_layer_decay(model, 0.1, model.no_weight_decay(), layer_decay=0.5)
    ours = {
        each: (group["lr"], group["weight_decay"])
        for group in updater.optimizer.param_groups
        for each in group["params"]
    }
    assert ours == {each: (group["lr_scale"], group["weight_decay"]) for group in theirs for each in group["params"]}


@pytest.mark.parametrize(("name", "blocks"), [("convnext_atto", 12), ("resnet50", 16), ("poolformer_s12", 12)])
def test_layer_decay_goes_by_block_in_a_model_with_stages(name, blocks):
    model = timm.create_model(name)
    rates = peak_rates(model, list(model.get_classifier().parameters()), TrainSettings(lr=1.0, layer_decay=0.5))
    assert set(rates.values()) == {0.5**depth for depth in range(blocks + 2)}


def test_the_head_has_its_own_rate_on_the_same_schedule(tmp_path):
    run = start_run(tmp_path, train={"lr": 0.01, "head_lr": 0.5})
    rate = run.train_epoch().train["lr"]
    body, head = run.updaters["model"].optimizer.param_groups
    assert (body["lr"], head["lr"], len(head["params"])) == pytest.approx((rate, 50 * rate, 2))


def test_the_average_is_scored_and_exported_and_leaves_training_alone(tmp_path):
    plain, averaged = (start_run(tmp_path / name, train=train) for name, train in {"a": {}, "b": {"ema": 0.3}}.items())
    steps, updater = [], plain.updaters["model"]
    updater.optimizer.register_step_post_hook(lambda *_: steps.append(plain.task.head().bias.detach().clone()))
    result = (finish(plain), finish(averaged))[1]
    assert [epoch.train for epoch in plain.history] == [epoch.train for epoch in averaged.history]
    expected = steps[0]
    for step, bias in enumerate(steps):
        expected = torch.lerp(bias, expected, min(0.3, step / (step + 9)))
    torch.testing.assert_close(load_model(tmp_path / "b").model.head.bias, expected)
    test = averaged.task.data.splits["test"]
    predicted = load_model(tmp_path / "b").predict([ref.source for ref in test.images.refs])
    assert (test.labels.astype(str) == predicted).mean() == result.test["accuracy"]


@pytest.mark.parametrize(
    "train",
    [
        {"augment": {"rand_augment": 9}},
        {"augment": {"jitter": 0.4}},
        {"augment": {"transform": "mine.py:sometimes"}},
        {"label_smoothing": 0.1},
        {"ema": 0.9, "select": "best", "validate_every": 2, "head_lr": 0.1, "layer_decay": 0.7, "accumulate": 2},
    ],
)
def test_a_recipe_changes_the_run_and_resumes_exactly(tmp_path, train):
    base = merged(CLASSIFICATION, {"train": {"epochs": 3}})
    finish(start_run(tmp_path / "plain", base))
    unbroken = finish(start_run(tmp_path / "unbroken", base, train=train))
    start_run(tmp_path / "resumed", base, train=train).train_epoch()
    assert finish(start_run(tmp_path / "resumed", base, train=train)) == unbroken
    assert [same_weights(tmp_path / "unbroken", tmp_path / other) for other in ("resumed", "plain")] == [True, False]


def test_a_transform_gets_the_mask_too_and_must_return_an_image(tmp_path):
    base = small_run("segmentation", tmp_path)
    runs = [
        start_run(tmp_path / "run", base, train={"augment": {"transform": name}})
        for name in (None, "mine.py:upside_down")
    ]
    plain, turned = (next(run.task.batches(0, None)) for run in runs)
    assert (turned.inputs[0].flip(-2).equal(plain.inputs[0]), turned.targets[0].flip(-2).equal(plain.targets[0])) == (
        True,
        True,
    )
    with pytest.raises(InputError, match="must return a Pillow image"):
        start_run(tmp_path, train={"augment": {"transform": "mine.py:to_tensor"}}).task.check(fetch_weights=False)


def test_validating_every_few_epochs_still_selects_and_prunes(tmp_path):
    train = {"epochs": 5, "validate_every": 2, "select": "best", "lr": {"low": 1e-4, "high": 0.1, "log": True}}
    study = Study(
        tmp_path,
        {
            "task": "classification",
            "data": CLASSIFICATION["data"],
            "train": train,
            "search": {"trials": 9, "prune": True},
            "confirm": {"seeds": 0},
        },
    ).run()
    complete = [trial for trial in study.record.trials if trial.complete]
    history = study.folder.run(complete[0].key).read_history()
    assert [bool(epoch.validation) for epoch in history] == [False, True, False, True, True]
    assert {trial.epoch for trial in study.record.trials} <= {2, 4, 5}
    assert list(pruning_thresholds(complete, [2, 4, 5], study.plan.task.metrics["accuracy"].direction)) == ["2", "4"]


def test_arms_with_their_own_model_and_recipe(tmp_path):
    arms = {
        "tuned": {"model": {"freeze": []}, "train": {"lr": {"choice": [0.01, 0.02]}}},
        "flipped": {"train": {"augment": {"flip": True}}, "posthoc_adjust": {"tau": 1}},
    }
    study = Study(
        tmp_path / "out", CLASSIFICATION | {"model": {"freeze": "backbone"}, "arms": arms, "confirm": {"seeds": 2}}
    ).run()
    found = {
        trial.arm: (trial.config.model["freeze"], trial.config.train["augment"]["flip"], trial.config.train["epochs"])
        for trial in study.record.trials
    }
    assert found == {"baseline": ("backbone", False, 2), "tuned": ([], False, 2), "flipped": ("backbone", True, 2)}
    assert study.plan.budgets == {"baseline": 1, "tuned": 2, "flipped": 1}
    [frozen], [tuned] = (study.plan.parameters[arm].values() for arm in ("baseline", "tuned"))
    assert (frozen[0], tuned[0]) == (3 * 577, frozen[1])
    for mistake, message in [
        ({"train": {"lrr": 1}}, r"^arms\.a\.train\.lrr"),
        ({"train": {"threads": 1}}, "all arms share"),
    ]:
        with pytest.raises(InputError, match=message):
            Study(tmp_path / "other", CLASSIFICATION | {"arms": {"a": mistake}})
