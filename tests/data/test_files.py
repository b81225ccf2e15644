"""Files that are left out, that change, or that are damaged in the cache. And what `check` says of them."""

import json
import os
import shutil

import numpy as np
import pytest

from study.commands.display import show_data
from study.console import make_console
from tests import trees
from tests.downloads import listed, photos, said, sizes, totals
from tests.helpers import DIGITS, fairtrial, load_data, noise, plan_of, save_image, start_run, write_digits, write_study
from trainables.errors import InputError
from trainables.metrics.predictions import Predictions
from trainables.testing import finish, same_weights


def load(path, **settings):
    return load_data("classification", format="folder", path=path, **settings)


@pytest.mark.parametrize("link", ["test", "train/c", "train/a/site2"])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, link):
    trees.write_classes(tmp_path / "train", "ab")
    (tmp_path / link).symlink_to("/unmounted/disk")
    with pytest.raises(InputError, match=rf"{link} is a link"):
        load(tmp_path)


def test_images_without_an_extension_are_used_and_a_loop_adds_none(tmp_path):
    trees.write_classes(tmp_path, "ab")
    photos(tmp_path / "a/site2", [f"{row}.png" for row in range(30)])
    for path in list((tmp_path / "a/site2").iterdir()):
        path.rename(path.with_suffix(""))
    (tmp_path / "a/latest").symlink_to(".")
    (tmp_path / "b/LICENSE").write_text("no image")
    data = load(tmp_path)
    assert totals(data) == {"a": 40, "b": 10}
    assert f"Not used: {tmp_path}/b/LICENSE." in said(data)


def test_names_that_are_not_utf_8_are_spelt_out(tmp_path):
    trees.write_classes(tmp_path / "data", [os.fsdecode(b"caf\xe9"), "tea"])
    data = {"format": "folder", "path": str(tmp_path / "data"), "long_tail": None}
    printed = fairtrial("train", write_study(tmp_path / "study.yaml", data=data), "--out", tmp_path / "run").stdout
    assert "Wrote" in printed
    predictions = Predictions.from_parquet((tmp_path / "run/predictions.parquet").read_bytes())
    assert list(predictions.classes) == ["caf\\xe9", "tea"]
    assert {item.partition("/")[0] for item in predictions.columns["item"]} == {"caf\\xe9", "tea"}


def test_lookalike_folders_and_excluding_one(tmp_path):
    trees.write_classes(tmp_path, ["cat", "Cat", "dog"])
    with pytest.raises(InputError, match=r"data\.lookalikes"):
        load(tmp_path, classes=["cat", "dog"])
    assert load(tmp_path, classes=["cat", "Cat"]).classes == ["cat", "Cat"]
    assert totals(load(tmp_path, exclude={"label": "Cat"})) == {"cat": 10, "dog": 10}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))
    data = {"format": "table", "path": listed(tmp_path / "data", 30, label=[*"ab"])}
    return {"task": "classification", "data": data, "train": {"epochs": 2, "batch_size": 4}}


@pytest.mark.parametrize("gigabytes", ["0", "1"])
@pytest.mark.parametrize("file", ["images/7.png", "list.csv"])
def test_a_file_that_changes_stops_a_run_and_one_that_is_touched_does_not(
    tmp_path, monkeypatch, study, gigabytes, file
):
    monkeypatch.setenv("FAIRTRIAL_CACHE_GB", gigabytes)
    run, path = start_run(tmp_path / "run", study), tmp_path / "data" / file
    run.train_epoch()
    before = path.read_bytes()
    path.write_bytes((tmp_path / "data/images/8.png").read_bytes())
    # An OSError stops a study, and does not become a trial's result.
    with pytest.raises(OSError, match=f"{file} has changed"):
        finish(run)
    assert not run.folder.result.exists()
    path.write_bytes(before)
    run.task.data.intake.require_unchanged()
    finish(start_run(tmp_path / "run", study))
    finish(start_run(tmp_path / "unbroken", study))
    assert same_weights(tmp_path / "run", tmp_path / "unbroken")


def test_the_cache_is_never_filled_from_changed_files(tmp_path, study):
    run = start_run(tmp_path / "run", study)
    save_image(run.task.data.splits["train"].images.refs[3].source, noise(999, 8, 8))
    with pytest.raises(InputError, match="has changed"):
        run.task.check(fetch_weights=False)
    assert not list(tmp_path.glob("cache/decoded/*.pixels"))


@pytest.mark.parametrize("damage", ["cut", "overwritten", "unsealed"])
def test_a_damaged_cache_is_rebuilt(tmp_path, study, damage):
    write_digits(tmp_path / "digits")
    study = study | {"data": {"format": "parquet", "path": tmp_path / "digits"}, "train": {"epochs": 1}}
    finish(start_run(tmp_path / "before", study))
    files = [path for path in tmp_path.glob("cache/*/*") if path.suffix in (".pixels", ".npy", ".arrow")]
    assert len({path.suffix for path in files}) == 3
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[:100] if damage == "cut" else content[:200] + bytes(len(content) - 200))
        if damage == "unsealed":
            path.with_suffix(".seal").unlink()
    finish(start_run(tmp_path / "after", study))
    assert same_weights(tmp_path / "before", tmp_path / "after")


def test_a_copied_cache_is_not_made_again(tmp_path, monkeypatch, study):
    plan_of(study)
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(shutil.copytree(tmp_path / "cache", tmp_path / "copy")))
    before = {path: path.stat().st_ino for path in tmp_path.glob("copy/decoded/*.pixels")}
    plan_of(study)
    assert before == {path: path.stat().st_ino for path in before} != {}


def test_check_prints_only_json(tmp_path):
    table = listed(tmp_path, label=[*"aab"], group=[*"xy"])
    file = write_study(
        tmp_path / "study.yaml", {"task": "classification", "data": {"format": "table", "path": str(table)}}
    )
    found = json.loads(fairtrial("check", file, "--json").stdout)
    assert (found["task"], found["classes"]) == ("classification", ["a", "b"])
    assert found["images"] == {"train": 41, "validation": 7, "test": 12}
    assert found["counts"]["test"] == {"a": 8, "b": 4}
    assert "The test split is held out of the training data." in found["notes"]


def test_check_tells_all_of_a_study_files_faults(tmp_path):
    mistakes = {
        "data": {"sede": 1},
        "train": {"epochs": "many", "lr": -1},
        "arms": {"a": {"focal": {"gama": 1}}, "b": {"zero_inptu": {}}},
        "search": {"trials": 0},
        "confirm": {"metric": "acuracy"},
    }
    printed = fairtrial("check", write_study(tmp_path / "study.yaml", DIGITS, **mistakes), succeeds=False).stderr
    keys = [line.split(":")[0] for line in printed.removeprefix("Error: ").splitlines()]
    assert sorted(keys) == [
        "arms.a.focal.gama",
        "arms.b.zero_inptu",
        "confirm.metric",
        "data.sede",
        "search.trials",
        "train.epochs",
        "train.lr",
    ]


def test_a_table_of_many_classes_stays_short(tmp_path, capsys):
    plan = plan_of(
        {"task": "classification", "data": {"format": "table", "path": listed(tmp_path, 300, label=np.arange(100))}}
    )
    show_data(make_console(), plan, each_class=True)
    printed = capsys.readouterr().out
    assert (sizes(plan.data), "80 more" in printed, len(printed.splitlines()) < 35) == ([100, 100, 100], True, True)
