"""`fairtrial init`, the schema that it writes, and studies from Python."""

import io
import json

import jsonschema
import numpy as np
import pytest
import torch

from search_spaces.presets import preset_file, preset_names
from study import api
from study.commands.init.command import init_study
from study.console import make_console
from study.spec.plan import make_plan
from study.spec.schema import study_schema
from study.spec.study_file import load_study_file
from study.spec.yaml_io import parse_yaml, read_yaml
from tests import trees
from tests.helpers import DIGITS, ROOT, fairtrial, load_data, merged, noise, save_image, start_run, write_digits
from trainables.errors import InputError
from trainables.tasks import TASKS, recipe

VALIDATOR = jsonschema.Draft7Validator(study_schema())


def table(header, cells):
    def write(folder):
        rows = [f"{save_image(folder / f'{row}.png', noise(row)).name},{cells(row)}" for row in range(60)]
        (folder / "list.csv").write_text("\n".join([header, *rows]))

    return write


def with_notes(folder):
    trees.write_classes(folder, ["query", "b"])
    (folder / "query/0.png").rename(folder / "query/IMG_2020_01.png")
    (folder / "sizes.csv").write_text("path,width\nb/0.png,12\nb/1.png,13\n")
    (folder / "notes.csv").write_bytes("café".encode("latin-1"))


def masks(images, annotations, values=(0, 1, 2)):
    def write(folder):
        (folder / "classes.txt").write_text("sky\nroad\n")
        for row in range(12):
            save_image(folder / images / f"{row}.jpg", noise(row, 32, 40))
            save_image(folder / annotations / f"{row}.png", trees.blocks(row, 32, 40, list(values)))

    return write


def initialised(tmp_path, write, *overrides):
    (folder := tmp_path / "my dätä").mkdir()
    write(folder)
    printed = io.StringIO()
    init_study(folder, tmp_path / "study.yaml", overrides, make_console(printed))
    return read_yaml(tmp_path / "study.yaml"), printed.getvalue()


@pytest.mark.parametrize(
    ("write", "task", "data"),
    [
        (lambda folder: trees.write_classes(folder, ["meta", "low", "a: #b"]), "classification", {"format": "folder"}),
        (write_digits, "classification", {"format": "parquet"}),
        (trees.cifar100, "classification", {"format": "cifar100"}),
        (trees.celeba, "classification", {"format": "celeba"}),
        (table("File_Name,Class", lambda row: row % 2), "classification", {"format": "table"}),
        (table("path,label,group", lambda row: f"{row % 2},{row % 3}"), "classification", {"format": "table"}),
        (table("path,labels", lambda row: ["a", "a;b", "b"][row % 3]), "multilabel", {"format": "table"}),
        (table("path,a,b", lambda row: f"{row % 2},{row % 3 // 2}"), "multilabel", {"format": "table"}),
        (table("path,identity", lambda row: row // 4), "reid", {"format": "table"}),
        (table("path,y,group", lambda row: f"{row % 2},{row // 2 % 2}"), "classification", {"format": "table"}),
        (table("filename,a,b", lambda row: f"{row % 2},{row % 3 // 2}"), "multilabel", {"format": "table"}),
        (lambda folder: trees.write_classes(folder / "unzipped/train", "ab"), "classification", {"format": "folder"}),
        (with_notes, "classification", {"format": "folder"}),
        (masks("image", "mask", [0, 255]), "segmentation", {"void": None}),
        (trees.voc, "multilabel", {"format": "voc"}),
        (trees.ade20k, "segmentation", {"format": "ade20k"}),
        (masks("images", "masks", [0, 1]), "segmentation", {"format": "folder"}),
        (masks("train", "trainannot", [0, 1, 255]), "segmentation", {"format": "folder"}),
        (table("path,a,b", lambda row: f"{row % 2},{1 - row % 2}"), "classification", {"format": "table"}),
        *(
            (getattr(trees, name), "reid", {"format": name})
            for name in ("prcc", "vc_clothes", "ltcc", "celeb_reid", "market1501", "ccvid")
        ),
    ],
)
def test_each_layout_gets_a_file_that_trains(tmp_path, write, task, data):
    content, printed = initialised(tmp_path, write)
    assert content["task"] == task
    assert data.items() <= content["data"].items()
    assert content["data"]["path"].startswith("my dätä")
    assert f"Found {task} data" in printed
    VALIDATOR.validate(content)
    file = load_study_file(tmp_path / "study.yaml", ["train.steps_per_epoch=1", "model.pretrained=false"])
    plan = make_plan(file)
    assert plan.budgets["baseline"] == plan.budgets["zut"] == 8
    assert start_run(tmp_path / "run", plan.arms["zut"].values({}, 0)).train_epoch().validation


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: trees.write_classes(folder, ["seg_train/a", "seg_test/a"]), "look like splits"),
        (lambda folder: trees.write_classes(folder, ["a/train", "a/test", "b/train", "b/test"]), "a holds splits"),
        (masks("images", "masks"), "If 0 is sky, set data.void to 2. If the names start at 1, set data.void to 0"),
        (table("path,label", lambda row: ["1", "1.0", "2"][row % 3]), "look like one: '1'"),
        (table("path,label,set", lambda row: f"{row % 2},{'test' if row < 9 else 'train.'}"), "unknown split 'train.'"),
        (table("path,dx,sex", lambda row: f"{row % 3},f"), "Choose one of dx, sex"),
        (masks("images", "masks", [0, 128, 255]), "255 may well be a class"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, write, message):
    with pytest.raises(InputError, match=message):
        initialised(tmp_path, write)


def test_its_advice_works(tmp_path):
    write = table("Scan,dx,sex", lambda row: f"{row % 3},f")
    _, printed = initialised(tmp_path, write, "data.image_column=Scan", "data.label_column=dx")
    assert "3 classes, each with" in printed


def test_it_reports_imbalance_and_suits_the_arms_and_the_model_to_the_data(tmp_path):
    def write(folder):
        for number in range(54):
            save_image(folder / ("rare" if number < 9 else "usual") / f"{number}.jpg", noise(number, 80, 90))

    content, printed = initialised(tmp_path, write, "search.trials=3")
    assert "Their imbalance in training images is 5.33 to 1, from usual (32) to rare (6)." in printed
    assert list(content["arms"]) == ["zut", "adjusted", "weighted"]
    assert content["model"].get("freeze") == (None if torch.cuda.is_available() else "backbone")
    assert content["train"]["augment"]["flip"]
    assert content["search"] == {"trials": 3}
    assert (tmp_path / "study.yaml").read_text().startswith("# yaml-language-server: $schema=fairtrial.schema.json")
    assert json.loads((tmp_path / "fairtrial.schema.json").read_text()) == study_schema()


@pytest.mark.parametrize(
    ("task", "data_format", "tree"),
    [("multilabel", "voc", trees.voc), ("segmentation", "ade20k", trees.ade20k), ("reid", "ltcc", trees.ltcc)],
)
def test_the_recipe_for_a_gpu_fine_tunes_with_settings_that_the_task_takes(
    tmp_path, monkeypatch, task, data_format, tree
):
    data = {"format": data_format, "path": tree(tmp_path)}
    loaded = load_data(task, **data)
    with monkeypatch.context() as machine:
        machine.setattr(recipe, "SMALL_SIDE", 0)
        machine.setattr(torch.cuda, "is_available", lambda: True)
        sections = TASKS[task].recipe(loaded)
    assert "freeze" not in sections["model"]
    study = sections | {"task": task, "data": data | sections["data"], "model": {}}
    assert start_run(tmp_path / "run", study, train={"steps_per_epoch": 1}).train_epoch().validation


def test_it_overwrites_nothing_and_writes_nothing_for_bad_data(tmp_path):
    trees.write_classes(tmp_path / "data", "ab")
    (tmp_path / "fairtrial.schema.json").write_text("mine")
    (tmp_path / "data/a/3.png").write_text("version https://git-lfs.github.com/spec/v1")
    assert "3.png is a Git LFS pointer" in fairtrial("init", "data", cwd=tmp_path, succeeds=False).stderr
    (tmp_path / "data/a/3.png").unlink()
    init_study(tmp_path / "data", tmp_path / "study.yaml", (), make_console())
    with pytest.raises(InputError, match="exists already"):
        init_study(tmp_path / "data", tmp_path / "study.yaml", (), make_console())
    assert (tmp_path / "fairtrial.schema.json").read_text() == "mine"


def test_the_schema_takes_every_example_and_preset():
    VALIDATOR.check_schema(study_schema())
    for path in [*ROOT.glob("examples/**/*.yaml"), *map(preset_file, preset_names())]:
        VALIDATOR.validate(read_yaml(path))


@pytest.mark.parametrize(
    "mistake",
    [
        "task: clasification",
        "data: {format: voc}",
        "data: {long_tail: {ration: 3}}",
        "train: {epochs: many}",
        "train: {lr: {low: 0.1}}",
        "train: {precision: {choice: [float32]}}",
        "arms: {a: {zero_inputs: {}}}",
        "arms: {a: {zero_input: {loss: variance}}}",
        "search: {metric: miou}",
        "confirm: {seed: 3}",
    ],
)
def test_the_schema_marks_mistakes(mistake):
    assert VALIDATOR.is_valid(DIGITS)
    assert not VALIDATOR.is_valid(merged(DIGITS, parse_yaml(mistake, "")))


@pytest.mark.slow
def test_a_study_from_python_gives_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_digits(tmp_path / "digits")
    study = DIGITS | {"data": {"format": "parquet", "path": "digits"}, "arms": {"a.b": {"logit_adjust": {"tau": 1}}}}
    with pytest.raises(InputError, match=r"^train\.epoch: unknown key"):
        api.run(study, "out", {"train.epoch": 1})
    study["train"] = study["train"] | {"lr": {"by": "batch_size", "cases": {32: np.float32(0.125), 128: 0.5}}}
    results = api.run(study, "out", {"train.batch_size": {"choice": [32]}, "confirm.seeds": 2})
    assert "train.lr=0.125" in (tmp_path / "out/report.html").read_text()
    assert "Winner on validation" in capsys.readouterr().out
    assert results.verdicts.arm.tolist() == ["baseline", "a.b"]
    confirmed = results.trials.query("stage == 'confirm'").groupby("arm")["test.balanced_accuracy"].mean()
    assert results.verdicts.difference[1] == pytest.approx(confirmed["a.b"] - confirmed["baseline"])
    assert api.load(tmp_path / "out").export("export").startswith(results.summary["winner"])
    assert read_yaml(tmp_path / "export/best.yaml")["train"]["lr"] == 0.125


@pytest.mark.parametrize("crash", ["os.abort()", "1 / 0"])
def test_a_crash_of_the_studys_process_is_not_called_wrong_input(tmp_path, monkeypatch, crash):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reader.py").write_text(f"import os\ndef read(settings):\n    {crash}\n")
    with pytest.raises(RuntimeError, match="process ended with status"):
        api.run({"task": "classification", "data": {"format": "reader.py:read"}}, "out")
