"""`fairtrial predict`, for every task."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from study.commands.predict import Request, predict
from study.console import make_console
from tests import trees
from tests.device_cases import task_runs
from tests.helpers import fairtrial, noise, save_image, start_run, write_parquet
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.testing import finish

NAMES = ["photos/=1+1.png", "photos/b.jpg", "photos/deep/b.png", "photos/猫.png"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for task, run in task_runs(root).items():
        finish(start_run(root / f"{task} run", run, train={"epochs": 1}))
    return lambda task: load_model(root / f"{task} run")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(NAMES):
        save_image(Path(name), noise(number, 40 + number, 32))
    Path("photos/notes.txt").write_text("no image")


def run(model, to, *paths, **more):
    predict(model, Request([*map(Path, paths)], Path(to), **more), make_console(io.StringIO()))


@pytest.mark.parametrize("to", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_table_has_each_image_once_with_the_models_own_answer(saved, task, to):
    run(model := saved(task), to, "photos", NAMES[1])
    table = pandas.read_csv(to, dtype={"predicted": str}) if to == "out.csv" else pandas.read_parquet(to)
    assert list(table["item"]) == NAMES
    as_list = json.loads if to == "out.csv" else list
    assert list(table.predicted.map(as_list) if task == "multilabel" else table.predicted) == model.predict(NAMES)
    np.testing.assert_allclose(table[[f"p.{name}" for name in model.classes]], model.probabilities(NAMES), atol=1e-6)


def test_the_command_names_an_unreadable_image_and_keeps_the_others(saved, tmp_path):
    finish(start_run(tmp_path / "run", train={"epochs": 1}))
    Path("photos/cut.png").write_bytes(Path(NAMES[0]).read_bytes()[:200])
    done = fairtrial("predict", tmp_path / "run", ".", "--to", "../out.csv", cwd="photos", succeeds=False)
    assert "1 images have none: cut.png cannot be read" in done.stderr
    assert list(pandas.read_csv("out.csv")["item"]) == ["'=1+1.png", "b.jpg", "deep/b.png", "猫.png"]


def test_many_batches_and_the_rows_of_parquet(saved):
    images = [noise(number, 8, 8) for number in range(600)]
    write_parquet(Path("images.parquet"), images, [0] * 600)
    run(model := saved("classification"), "out.parquet", "images.parquet")
    table = pandas.read_parquet("out.parquet")
    assert (list(table["item"]), list(table.predicted)) == ([*range(600)], model.predict(images))


def test_only_an_unedited_table_is_replaced(saved):
    for paths in (["photos"], NAMES[:1]):
        run(saved("classification"), "out.csv", *paths)
    assert len(pandas.read_csv("out.csv")) == 1
    Path("out.csv").write_text("mine")
    with pytest.raises(InputError, match="is not as fairtrial wrote it"):
        run(saved("classification"), "out.csv", "photos")
    assert Path("out.csv").read_text() == "mine"


@pytest.mark.parametrize("by_colour", [False, True])
def test_masks_have_their_images_paths_and_the_users_own_values(saved, by_colour):
    model = saved("segmentation")
    values = [[number, 7, 200] if by_colour else 300 + number for number in range(len(model.classes))]
    model.card["mask_values"] = [",".join(map(str, value)) for value in values] if by_colour else values
    run(model, "masks", "photos")
    for name, mask in zip(NAMES, model.predict(NAMES), strict=True):
        written = Image.open(Path("masks", Path(name).relative_to("photos")).with_suffix(".png"))
        np.testing.assert_array_equal(written, np.array(values)[mask])
    with pytest.raises(InputError, match="new or empty folder"):
        run(model, "masks", "photos")
    save_image(Path("photos/b.png"), noise(9, 32, 32))
    run(model, "both", "photos")
    assert {"b.jpg.png", "b.png.png"} < {path.name for path in Path("both").iterdir()}


def test_re_identification_finds_the_nearest_image(saved):
    shutil.copy(NAMES[2], "query.png")
    run(model := saved("reid"), "out.parquet", "query.png", gallery=[Path("photos")])
    [row] = pandas.read_parquet("out.parquet").itertuples()
    assert (row.predicted, row.similarity) == (NAMES[2], pytest.approx(1))
    np.testing.assert_allclose(row.embedding, model.embed(["query.png"])[0], atol=1e-6)
    run(model, "out.csv", "photos")
    similarity = (model.embed(NAMES) @ model.embed(NAMES).T).fill_diagonal_(-1)
    assert list(pandas.read_csv("out.csv").predicted) == [NAMES[place] for place in similarity.argmax(1)]


def test_a_model_of_videos_takes_each_folder_for_one(tmp_path):
    base = {"task": "reid", "data": {"format": "ccvid", "path": trees.ccvid(tmp_path / "videos")}}
    finish(start_run(tmp_path / "run", base, train={"epochs": 1, "batch_size": 8}))
    run(model := load_model(tmp_path / "run"), "out.parquet", "photos")
    table = pandas.read_parquet("out.parquet")
    assert (list(table["item"]), list(table.predicted)) == (["photos", "photos/deep"], ["photos/deep", "photos"])
    np.testing.assert_allclose(table.embedding[0], model.embed_tracklet([*NAMES[:2], NAMES[3]]), atol=1e-6)


def test_a_generator_draws_its_samples(saved):
    run(model := saved("generation"), "samples", count=101, seed=2)
    np.testing.assert_array_equal([*map(Image.open, sorted(Path("samples").iterdir()))], model.sample(101, 2))
    with pytest.raises(InputError, match="takes no images"):
        run(model, "more", "photos")
