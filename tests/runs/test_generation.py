"""Generators and their helper classifiers, trained."""

import dataclasses
import math
import urllib.request

import numpy as np
import pytest
import torch

from study.findings.spread import Spread
from tests.helpers import CPU, load_data, noise, plan_of, save_image, start_run, write_parquet
from tests.processes import free_port
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.tasks.generation.scorer import inception_distance
from trainables.tasks.generation.task import Generation
from trainables.testing import GENERATION, finish, same_weights

GAN = {
    "task": "generation",
    "data": {"format": "digits", "size": 8, "bias": {"shares": {"0": 0.9, "1": 0.1}, "reference": 0.5}},
    "model": {"width": 4},
    "train": {"epochs": 2, "batch_size": 16, "scoring": {"samples": 50, "epochs": 1}},
}
WEIGHTED = {"importance_weight": {"epochs": 12, "batch_size": 8}}


def test_helper_classifiers_that_learn_nothing_leave_a_doubt(tmp_path):
    write_parquet(tmp_path / "noise.parquet", (noise(row, 8, 8) for row in range(400)), [0, 1] * 200)
    data = {
        "format": "parquet",
        "path": tmp_path / "noise.parquet",
        "bias": {"shares": {"0": 0.9, "1": 0.1}, "reference": 0.5},
    }
    blind = finish(start_run(tmp_path / "blind", GENERATION, data=data))
    assert "the attribute classifier is no better than chance" in blind.doubts["corrected_discrepancy"]
    assert "frechet_autoencoder" not in blind.doubts
    weighted = finish(start_run(tmp_path / "weighted", GENERATION, data=data, regularizers=WEIGHTED))
    assert "weight classifier is no better than chance" in weighted.doubts["frechet_autoencoder"]


def test_built_sets_have_their_shares_and_share_no_image():
    data = load_data(
        "generation", format="digits", bias={"shares": {"3": 0.2, "1": 0.8}, "size": 100, "reference": 0.5}
    )
    counts = {"biased": (80, 20), "reference": (25, 25), "validation": (18, 18), "test": (36, 36)}
    assert data.overview().counts == {name: dict(zip("13", by_group, strict=True)) for name, by_group in counts.items()}
    assert len({ref.name for images in data.sets.values() for ref in images.refs}) == 258


def test_weights_favour_the_rare_group_without_reading_any_group_label(tmp_path):
    run = start_run(tmp_path / "first", GAN, regularizers=WEIGHTED)
    data, [method] = run.task.data, run.stack.methods
    biased, reference = method.weights.split([len(data.sets["biased"]), len(data.sets["reference"])])
    assert biased[data.groups["biased"] == 1].mean() > 2 * biased[data.groups["biased"] == 0].mean()
    assert (reference == 1).all()

    shuffled = dataclasses.replace(
        data, groups={name: np.random.default_rng(0).permutation(members) for name, members in data.groups.items()}
    )
    again = Run(run.config, shuffled, CPU, RunFolder(tmp_path / "again"), tmp_path / "other fits")
    assert torch.equal(again.stack.methods[0].weights, method.weights)


def test_a_classifier_that_can_only_memorise_leaves_the_weights_near_one(tmp_path):
    # Enough that each calibration sees about 100 images. With a few dozen, its own noise hides the effect.
    for number in range(720):
        save_image(tmp_path / ("reference" if number % 2 else "biased") / f"{number}.png", noise(number, 8, 8))
    data = {"format": "folder", "path": tmp_path / "biased", "reference": tmp_path / "reference", "bias": None}
    checks = start_run(tmp_path / "run", GAN, data=data, regularizers=WEIGHTED).stack.methods[0].diagnostics()
    assert checks["mean_weight"] == pytest.approx(1, abs=0.25)
    assert checks["held_out_loss"] == pytest.approx(math.log(2), abs=0.06)


@pytest.mark.parametrize("flip", [False, True])
def test_helper_classifiers_that_train_on_mirrored_images_cannot_tell_left_from_right(tmp_path, monkeypatch, flip):
    # Calibration would magnify whatever trace of the side is left.
    monkeypatch.setattr("trainables.regularizers.density_ratio.calibration", lambda *_: (1.0, 0.0))
    for number in range(600):
        side = "left" if number % 2 else "right"
        image = noise(number, 8, 8) // 4
        image[:, :4] += 128
        save_image(tmp_path / "sides" / side / f"{number}.png", image if side == "left" else image[:, ::-1])
    data = {
        "format": "folder",
        "path": tmp_path / "sides",
        "bias": {"shares": {"left": 0.9, "right": 0.1}, "reference": 1},
    }
    settings = {"augment": {"flip": flip}}
    train = {"scoring": settings | {"samples": 10, "epochs": 6}}
    run = start_run(
        tmp_path / "run",
        GAN | {"data": data},
        train=train,
        regularizers={"importance_weight": settings | WEIGHTED["importance_weight"]},
    )
    scorer = run.task.scorer
    confidence = scorer._on_real(scorer.classifier, "labelled test").softmax(1).amax(1).mean()
    assert confidence < 0.7 if flip else confidence > 0.95
    right = run.task.data.groups["biased"] == 1
    logits = run.stack.methods[0].weights[: len(right)].log()
    gap = logits[right].mean() - logits[~right].mean()
    # The true weights of the two sides differ ninefold.
    assert (gap < math.log(9) / 2) == flip


def test_trials_that_differ_only_in_flattening_share_one_fit(tmp_path):
    for changes in ({"flatten": 0.5}, {"clip": 2}, {"lr": 0.01}):
        start_run(tmp_path, GAN, regularizers={"importance_weight": changes})
    assert len(list(tmp_path.glob("fits/density-ratio-*.pt"))) == 2


def test_the_other_arms(tmp_path):
    oracle = start_run(tmp_path, GAN, data={"bias": {"size": 100}}, regularizers={"oracle_weight": {}})
    assert oracle.stack.methods[0].weights.unique().tolist() == pytest.approx([5 / 9, 1, 5], abs=1e-5)
    only = start_run(tmp_path, GAN, data={"bias": {"size": 100}}, regularizers={"reference_only": {}})
    assert min(batch.rows.min() for batch in only.task.batches(0, only.sampling_weights)) >= 100
    conditional = start_run(tmp_path, GAN, data={"bias": {"size": 100}}, regularizers={"conditional": {}})
    assert all(torch.equal(batch.targets, (batch.rows >= 100).long()) for batch in conditional.task.batches(0, None))


@pytest.mark.parametrize("model", [{"name": "small_gan"}, {"name": "biggan", "width": 2}])
def test_a_resumed_gan_equals_an_unbroken_one_and_exports_what_was_scored(tmp_path, model):
    train = {"discriminator_steps": 2, "steps_per_epoch": 3, "average_start": 1}
    changes = {"model": model, "data": {"size": 64}, "train": train, "regularizers": {"conditional": {}}}
    run = start_run(tmp_path / "unbroken", GAN, **changes)
    unbroken = finish(run)
    start_run(tmp_path / "resumed", GAN, **changes).train_epoch()
    assert finish(start_run(tmp_path / "resumed", GAN, **changes)) == unbroken
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")
    assert [int(next(iter(each.optimizer.state.values()))["step"]) for each in run.updaters.values()] == [3, 6]
    assert not torch.equal(run.task.model.project.bias, run.task.generator.project.bias)
    assert unbroken.test["fid"] is None
    assert unbroken.details["test"]["attribute_accuracy"] > 0.9
    assert not any("attribute" in doubt for doubt in unbroken.doubts.values())

    exported = load_model(tmp_path / "unbroken")
    noise_and_labels = torch.randn(3, 128), torch.ones(3, dtype=torch.long)
    assert torch.equal(exported.model(*noise_and_labels), run.task.model(*noise_and_labels))
    assert (exported.sample(5).shape, exported.sample(5).dtype) == ((5, 64, 64), np.uint8)


def test_plain_sets_without_labels_are_judged_by_frechet_distance(tmp_path):
    write_parquet(tmp_path / "biased.parquet", map(noise, range(30)), [None] * 30)
    write_parquet(tmp_path / "reference/part.parquet", map(noise, range(30, 60)), [None] * 30)
    data = {
        "format": "parquet",
        "path": str(tmp_path / "biased.parquet"),
        "reference": str(tmp_path / "reference"),
        "bias": None,
    }
    assert (plan_of(GAN).verdict_metric, plan_of(GAN, data=data).verdict_metric) == (
        "corrected_discrepancy",
        "frechet_autoencoder",
    )
    result = finish(start_run(tmp_path / "run", GAN, data=data))
    assert [name for name, score in result.test.items() if score is not None] == ["frechet_autoencoder"]
    with pytest.raises(InputError, match=r"arms\.a\.oracle_weight: this method needs the true groups"):
        plan_of(GAN, data=data, arms={"a": {"oracle_weight": {}}})


def test_with_plain_sets_fairness_is_measured_against_the_whole_reference(tmp_path):
    for number in range(120):
        folder = ["biased", "reference", f"labelled/{number % 2}"][number // 40]
        save_image(tmp_path / folder / f"{number}.png", noise(number, 8, 8) // 8 + 200 * (number % 2))
    paths = {"path": tmp_path / "biased", "reference": tmp_path / "reference", "labelled": tmp_path / "labelled"}
    scorer = start_run(tmp_path / "run", GAN, data={"format": "folder", "bias": None, "seed": 2, **paths}).task.scorer
    assert np.mean([int(ref.source.stem) % 2 for ref in scorer.data.sets["test"].refs]) != 0.5
    with torch.no_grad():
        predictions = scorer.predictions(scorer.feed.plain("train", [torch.arange(40)]), "test", with_inception=False)
    found = Generation.estimates(predictions, blocks := predictions.blocks(), set())
    assert found["fairness_discrepancy"].value < 0.01
    # The interval redraws the samples too: 40 of them put the share of one group within about 0.08 of a half.
    assert 0.05 < np.linalg.norm(Spread.of(found["hard_discrepancy"], blocks).deviations) < 0.15


def test_zero_input_is_refused_with_the_reason():
    with pytest.raises(InputError, match="needs a model that outputs class logits, which generation does not have"):
        plan_of(GAN, arms={"zut": {"zero_input": {}}})


def test_importance_weights_in_classification_favour_rare_classes(tmp_path):
    data = {"reference_per_class": 20, "long_tail": {"ratio": 20, "head": 100}}
    run = start_run(tmp_path, data=data, regularizers=WEIGHTED)
    weights, labels = run.stack.methods[0].weights, run.task.targets
    assert weights[labels >= 7].mean() > 2 * weights[labels == 0].mean()
    assert run.stack.methods[0].doubt() is None
    with pytest.raises(InputError, match=r"needs a reference set \(data.reference\)"):
        plan_of(arms={"a": WEIGHTED})


@pytest.mark.slow
def test_fid_agrees_with_torchmetrics(tmp_path, monkeypatch):
    # The standard weights cannot be fetched offline, so seeded ones stand in their place in torch's cache.
    from torch_fidelity import feature_extractor_inceptionv3 as inception

    with monkeypatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.manual_seed(0)
        network = inception.FeatureExtractorInceptionV3("inception", ["2048"])
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / "hub/checkpoints" / inception.URL_INCEPTION_V3.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    data = {"validation_per_class": 2, "test_per_class": 2}
    run = start_run(tmp_path / "run", GAN, data=data, train={"scoring": {"fid": True, "samples": 4}})
    fid, scorer, metric = finish(run).test["fid"], run.task.scorer, inception_distance()
    for real, batches in {True: scorer.feed.plain("test", [torch.arange(4)]), False: run.task._samples("test")}.items():
        for batch in batches:
            metric.update(scorer.preprocessing.pixels(batch).movedim(-1, 1).expand(-1, 3, -1, -1), real=real)
    assert fid == pytest.approx(metric.compute().item(), rel=1e-3)


def test_inception_weights_out_of_reach_stop_a_run_before_it_trains(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    proxied = urllib.request.build_opener(urllib.request.ProxyHandler({"https": f"127.0.0.1:{free_port()}"}))
    monkeypatch.setattr(urllib.request, "_opener", proxied)
    run = start_run(tmp_path / "run", GAN, train={"scoring": {"fid": True}})
    with pytest.raises(OSError, match="cannot download the Inception weights"):
        run.train_epoch()
