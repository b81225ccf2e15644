"""`fairtrial evaluate`, on saved models, models from elsewhere and tables."""

import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import stats
from scipy.special import softmax

from study.commands.model_input import Input, outside_preprocessing
from study.commands.named_model import NamedModel
from study.findings.interval import interval_of_model
from study.findings.model_audit import Subject, audit_of
from study.findings.spread import Spread
from study.outputs.export import export_study
from tests.device_cases import task_runs
from tests.helpers import DIGITS, ROOT, classified, merged, noise, save_image, start_run, write_digits, write_study
from tests.predicted import evaluated
from tests.studies.in_process import Study
from tests.trees import write_classes
from trainables import plugins
from trainables.config import ModelSettings
from trainables.data.images import ImageRef
from trainables.errors import InputError
from trainables.metrics.estimate import Blocks
from trainables.predict import load_model
from trainables.storage.files import read_json
from trainables.tasks.classification import Classification
from trainables.testing import finish

CLASSES = ["cat", "dog", "sea eel"]


def folder_study(folder, **data):
    base = {"task": "classification", "data": {"format": "folder", "path": str(folder), **data}}
    return write_study(folder.with_suffix(".yaml"), base | {"train": {"epochs": 1, "batch_size": 8}})


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    root = tmp_path_factory.mktemp("pets")
    write_classes(root / "images", CLASSES, 20)
    base = {"task": "classification", "data": {"format": "folder", "path": str(root / "images")}}
    finish(start_run(root / "run", base, train={"epochs": 1, "batch_size": 8}))
    return root


def new_images(folder, classes, each=6):
    for number in range(each * len(classes)):
        save_image(folder / classes[number % len(classes)] / f"{number}.png", noise(1000 + number))
    return folder


@pytest.mark.parametrize("task", ["classification", "multilabel", "segmentation", "reid", "generation"])
def test_a_saved_model_on_its_own_data_gets_exactly_its_recorded_scores(tmp_path, task):
    run = task_runs(tmp_path)[task]
    run = merged(run, {"data": {"path": str(path)} if (path := run["data"].get("path")) else {}, "seed": 3})
    finish(start_run(tmp_path / "run", run))
    # The study file's model and batch size play no part.
    study = write_study(tmp_path / "study.yaml", run, seed=0, train={"batch_size": 12})
    metrics, audit, predictions = evaluated(tmp_path / "run", study, tmp_path / "out")
    recorded = read_json(tmp_path / "run/metrics.json")
    assert [metrics[key] for key in ("validation", "test", "details")] == [
        recorded[key] for key in ("validation", "test", "details")
    ]
    pandas.testing.assert_frame_equal(
        predictions, pandas.read_parquet(tmp_path / "run/predictions.parquet"), check_exact=True
    )
    assert audit["metrics"][audit["main_metric"]]["mean"] == recorded["test"][audit["main_metric"]]


@pytest.mark.parametrize("freeze", ["backbone", ["conv1", "bn1", "layer1"]])
def test_an_export_whose_frozen_outputs_were_stored_gets_them_too(tmp_path, freeze):
    base = merged(DIGITS, {"model": {"name": "test_resnet", "freeze": freeze}, "data": {"size": 32}})
    base |= {"arms": {"cosine": {"ldam": {"margin": 0.1}}}, "confirm": {"seeds": 1}}
    study = Study(tmp_path / "study", base, train={"epochs": 1}).run()
    study.record.note(summary=study.findings)
    export_study(study.folder, tmp_path / "export", "cosine")
    card = read_json(tmp_path / "export/model.json")
    metrics, audit, _ = evaluated(tmp_path / "export", write_study(tmp_path / "study.yaml", base), tmp_path / "out")
    assert "cut" in card
    assert (metrics["validation"], metrics["test"]) == (card["origin"]["validation"], card["origin"]["test"])
    assert not [caveat for caveat in audit["caveats"] if "trained on" in caveat]


def test_a_plug_in_task_scores_its_saved_model(tmp_path):
    plugins.search_in([ROOT / "examples/super_resolution"])
    base = {"task": "enlarging.py:SuperResolution", "data": {"format": "shapes", "options": {"count": 60}}}
    result = finish(start_run(tmp_path / "run", base, train={"epochs": 1, "batch_size": 8}))
    for folder in (tmp_path, tmp_path / "run"):
        shutil.copy(ROOT / "examples/super_resolution/enlarging.py", folder)
    metrics, audit, _ = evaluated(tmp_path / "run", write_study(tmp_path / "study.yaml", base), tmp_path / "out")
    assert metrics["test"] == result.test
    assert audit["metrics"]["psnr"]["low"] < result.test["psnr"] < audit["metrics"]["psnr"]["high"]


def test_classes_are_matched_by_name_in_any_order_and_spelling(pets, tmp_path):
    study = folder_study(new_images(tmp_path / "new", ["Sea_Eel", "cat", "dog"]))
    _, _, predictions = evaluated(pets / "run", study, tmp_path / "out", everything=True)
    expected = load_model(pets / "run").probabilities([tmp_path / "new" / item for item in predictions["item"]])
    assert len(predictions) == 18
    np.testing.assert_allclose(predictions[["p.cat", "p.dog", "p.Sea_Eel"]], expected, atol=1e-6)


def test_other_classes_are_refused_and_a_subset_must_be_declared(pets, tmp_path):
    other = folder_study(new_images(tmp_path / "other", ["cat", "dog", "fox"]))
    with pytest.raises(InputError, match=r"Only the data has fox\. Only the model has sea eel"):
        evaluated(pets / "run", other, tmp_path / "out", subset=True)
    fewer = folder_study(new_images(tmp_path / "fewer", ["dog", "sea eel"]))
    with pytest.raises(InputError, match=r"Only the model has cat\. .* --subset"):
        evaluated(pets / "run", fewer, tmp_path / "out")
    metrics, _, predictions = evaluated(pets / "run", fewer, tmp_path / "out", everything=True, subset=True)
    assert list(predictions.predicted) == load_model(pets / "run").predict(tmp_path / "fewer" / predictions["item"])
    assert metrics["test"]["accuracy"] == (predictions.predicted == predictions.label).mean()


def test_data_with_only_a_test_split_is_scored_whole(pets, tmp_path):
    new_images(tmp_path / "new/test", CLASSES)
    metrics, audit, predictions = evaluated(pets / "run", folder_study(tmp_path / "new"), tmp_path / "out")
    [caveat] = audit["caveats"]
    assert (len(predictions), metrics["validation"]) == (18, {})
    assert caveat.endswith("they decide no worst score or gap (images in brackets): cat (6), dog (6), sea eel (6).")
    # The model had 13 training images of each class.
    assert metrics["test"]["few_shot_accuracy"] == metrics["test"]["balanced_accuracy"]


@pytest.mark.parametrize("task", ["multilabel", "segmentation", "reid"])
def test_every_image_of_other_tasks_can_be_scored(tmp_path, task):
    run = task_runs(tmp_path)[task]
    run["data"]["path"] = str(run["data"]["path"])
    trained = start_run(tmp_path / "run", run)
    finish(trained)
    (tmp_path / "run/seen.npz").unlink()
    _, audit, predictions = evaluated(
        tmp_path / "run", write_study(tmp_path / "s.yaml", run), tmp_path / "out", everything=True
    )
    images = trained.task.data.images_by_split()
    queries = task == "reid" and len(trained.task.data.held_out["test"][0].spans)
    assert len(predictions) == (queries or sum(map(len, images.values())))
    assert "trained on is unknown" in audit["caveats"][0]


def test_images_that_the_model_has_trained_on_are_never_scored(pets, tmp_path):
    own = pandas.read_parquet(pets / "run/predictions.parquet")
    _, audit, predictions = evaluated(pets / "run", folder_study(pets / "images"), tmp_path / "out", everything=True)
    assert (len(predictions), audit["test_images"]) == (21, 21)
    assert set(own["item"]) < set(predictions["item"])
    assert audit["caveats"][0].startswith("Left out: 39 of the 60 test images, which the model has trained on.")
    assert audit["caveats"][1].startswith("9 test images were in the model's validation split")

    shutil.copytree(pets / "images", tmp_path / "seen")
    for item in predictions["item"]:
        (tmp_path / "seen" / item).unlink()
    with pytest.raises(InputError, match=r"has trained on (\d+) of the \1 test images"):
        evaluated(pets / "run", folder_study(tmp_path / "seen"), tmp_path / "out")


def test_a_file_of_weights_needs_its_classes_and_is_scored_in_their_order(tmp_path):
    import timm

    model, order = timm.create_model("test_resnet", num_classes=3).eval(), ["sea eel", "cat", "dog"]
    torch.save({"model_state_dict": model.state_dict(), "epoch": 3}, weights := tmp_path / "mine.pt")
    study = folder_study(new_images(tmp_path / "new", CLASSES), mean=[0.5] * 3, std=[0.25] * 3)
    with pytest.raises(InputError, match="does not name its classes"):
        evaluated(NamedModel("test_resnet", str(weights)), study, tmp_path / "out")
    (tmp_path / "classes.txt").write_text("\n".join(order))
    named = NamedModel("test_resnet", str(weights), tmp_path / "classes.txt")
    with pytest.raises(InputError, match="does not say what size"):
        evaluated(named, study, tmp_path / "out")
    named = replace(named, input=Input(size=12))
    _, _, predictions = evaluated(named, study, tmp_path / "out", everything=True)
    pixels = np.stack([Image.open(tmp_path / "new" / item) for item in predictions["item"]])
    expected = model((torch.from_numpy(pixels).movedim(-1, 1) / 255 - 0.5) / 0.25).softmax(1).detach()
    np.testing.assert_allclose(predictions[[f"p.{name}" for name in order]], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.tv_in1k", "vit_base_patch16_224"])
@pytest.mark.parametrize("shape", [(160, 213), (501, 333), (224, 224)])
def test_a_timm_model_gets_exactly_timms_input(name, shape):
    import timm

    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    )
    ours, pixels = outside_preprocessing(ModelSettings(name=name), Input(), None, None), noise(0, *shape)
    found = ours.normalise(torch.from_numpy(ours.decoder(ImageRef(pixels, "noise")))[None])[0]
    torch.testing.assert_close(found, transform(Image.fromarray(pixels)))


def test_a_transformers_classifier_keeps_its_own_head_names_and_processor(tmp_path):
    import transformers as t

    torch.manual_seed(0)
    order = ["sea eel", "cat", "dog"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 7}
    config = t.ViTConfig(**sizes, id2label=dict(enumerate(order)), initializer_range=0.3)
    model, processor = t.ViTForImageClassification(config).eval(), t.ViTImageProcessor(size={"height": 28, "width": 28})
    for folder, network in {"classifier": model, "headless": model.vit}.items():
        for part in (network, processor):
            part.save_pretrained(tmp_path / folder)
    study = folder_study(new_images(tmp_path / "new", CLASSES))
    _, _, predictions = evaluated(tmp_path / "classifier", study, tmp_path / "out", everything=True)
    images = [Image.open(tmp_path / "new" / item) for item in predictions["item"]]
    expected = model(**processor(images, return_tensors="pt")).logits.softmax(1).detach()
    assert expected.std(0).max() > 0.05
    np.testing.assert_allclose(predictions[[f"p.{name}" for name in order]], expected, atol=0.01)
    with pytest.raises(InputError, match="has no trained classifier"):
        evaluated(tmp_path / "headless", study, tmp_path / "out")

    save_file(model.state_dict(), weights := tmp_path / "mine.safetensors")
    (tmp_path / "classes.txt").write_text("\n".join(order))
    named = NamedModel(str(tmp_path / "headless"), str(weights), tmp_path / "classes.txt")
    pandas.testing.assert_frame_equal(evaluated(named, study, tmp_path / "out", everything=True)[2], predictions)


@pytest.mark.parametrize("prefix", ["", "/elsewhere/images/", "C:\\images\\"])
def test_a_table_takes_its_labels_from_the_data_whatever_its_paths_start_with(pets, tmp_path, prefix):
    own, recorded = pandas.read_parquet(pets / "run/predictions.parquet"), read_json(pets / "run/metrics.json")["test"]
    table = own.drop(columns="label").assign(item=prefix + own["item"])[::-1]
    # A row of a training image is no part of any score.
    pandas.concat([table, table[:1].assign(item="other.png")]).to_csv(tmp_path / "mine.csv", index=False)
    metrics, audit, _ = evaluated(tmp_path / "mine.csv", study := folder_study(pets / "images"), tmp_path / "out")
    assert metrics["test"] == recorded | {"blank_top_probability": None}
    assert audit["left_out"] == {"rows of the table that are no test images": 1}
    table[1:].to_csv(tmp_path / "mine.csv")
    with pytest.raises(InputError, match=f"has no row for 1 of the test images: {own['item'].iloc[-1]}"):
        evaluated(tmp_path / "mine.csv", study, tmp_path / "out")
    own.assign(label="cat").to_csv(tmp_path / "mine.csv")
    with pytest.raises(InputError, match="labels are not the data's"):
        evaluated(tmp_path / "mine.csv", study, tmp_path / "out")


def test_a_tables_units_count_beside_the_datas(pets, tmp_path):
    own, study = pandas.read_parquet(pets / "run/predictions.parquet"), folder_study(pets / "images")
    own.assign(patient=np.arange(12) // 3).to_csv(tmp_path / "mine.csv")
    with pytest.raises(InputError, match="--unit patient"):
        evaluated(tmp_path / "mine.csv", study, tmp_path / "out")
    assert evaluated(tmp_path / "mine.csv", study, tmp_path / "out", unit="patient")[1]["test_units"] == 4


def test_the_row_numbers_of_a_longer_file_are_refused(tmp_path):
    write_digits(tmp_path / "digits")
    study = write_study(
        tmp_path / "s.yaml", {"task": "classification", "data": {"format": "parquet", "path": "digits"}}
    )
    pandas.DataFrame({"item": range(202), "predicted": 1}).to_csv(tmp_path / "mine.csv")
    with pytest.raises(InputError, match="from 0 to 199, but the table has 200, 201"):
        evaluated(tmp_path / "mine.csv", study, tmp_path / "out")


def test_an_edited_output_and_other_peoples_files_are_kept(pets, tmp_path):
    table = pets / "run/predictions.parquet"
    with pytest.raises(InputError, match="is not part of a fairtrial evaluation"):
        evaluated(table, None, pets / "run")
    evaluated(table, None, tmp_path)
    (tmp_path / "audit.html").write_text("mine")
    with pytest.raises(InputError, match="has been edited"):
        evaluated(table, None, tmp_path)


def audit_for(right, **groups):
    labels = np.arange(len(right)) % 2
    predictions = classified(labels, np.eye(2)[labels ^ ~right], **groups)
    subject = Subject(model="m", data="d", task="classification", main_metric="accuracy")
    return audit_of(subject, Classification, Classification.scores_from(predictions), [], {})


@pytest.mark.parametrize("hits", [0, 3, 25, 49, 50])
def test_an_accuracy_gets_the_exact_binomial_interval(hits):
    found = audit_for(np.arange(50) < hits).metrics["accuracy"]
    # The jackknife's variance is that of 49 images.
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(hits, 50).proportion_ci()), abs=0.003)


def test_only_a_group_that_is_served_worse_is_said_to_be():
    random, groups = np.random.default_rng(0), np.arange(1200) // 2 % 6
    assert audit_for(random.random(1200) < np.where(groups == 4, 0.6, 0.8), group=groups).underserved == ["4"]
    assert np.mean([bool(audit_for(random.random(1200) < 0.8, group=groups).underserved) for _ in range(40)]) <= 0.05


@pytest.mark.parametrize(("skill", "per_unit"), [(1.5, 1), (3.5, 1), (1.5, 4)])
def test_one_models_intervals_seldom_miss_its_true_scores(skill, per_unit):
    random, names = (
        np.random.default_rng(0),
        {"accuracy", "balanced_accuracy", "auroc", "brier", "worst_group_accuracy"},
    )
    labels, groups = random.choice(3, 20_000, p=[0.7, 0.2, 0.1]), random.integers(3, size=20_000)
    logits = np.eye(3)[labels] * (skill - 0.2 * groups[:, None]) + random.normal(size=(20_000, 3))
    population = classified(labels, softmax(logits, 1), group=groups)
    truth = Classification.estimates(population, Blocks.none(20_000), names)
    blocks, misses = Blocks.of_units(np.arange(160 * per_unit) // per_unit), dict.fromkeys(names, 0)
    for _ in range(200):
        found = Classification.estimates(
            population.take(random.integers(20_000, size=160).repeat(per_unit)), blocks, names
        )
        for name in names:
            low, high = interval_of_model(Spread.of(found[name], blocks), 0.05, Classification.metrics[name].is_rate)
            misses[name] += not low <= truth[name].score <= high
    # Two standard errors of 200 draws at 5% are 3 points.
    assert max(misses.values()) <= 0.08 * 200
