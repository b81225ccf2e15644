import io

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from study.commands.audit import audit
from study.commands.model_input import Input
from study.commands.named_model import NamedModel
from study.commands.study_data import StudyData
from study.console import make_console
from study.outputs import plotting
from study.outputs.blank_answers import Answer
from tests import trees
from tests.helpers import load_data, noise, save_image, start_run, write_study
from trainables.config import ModelSettings
from trainables.data.segmentation.priors import position_priors
from trainables.errors import InputError
from trainables.models.build import build_network
from trainables.testing import GENERATION, finish


def printed_by(name, study=None, to=None, weights=None, classes=None, size=None):
    audit(
        NamedModel(str(name), weights, classes, Input(size=size)),
        study and StudyData(study),
        to,
        make_console(printed := io.StringIO()),
    )
    return printed.getvalue()


def test_distance_and_correlation():
    answer = Answer(np.array([0.7, 0.2, 0.1, 0.0]), None)
    assert answer.distance_from_uniform == pytest.approx(0.45)
    assert [answer.follows(np.array(counts)) for counts in ([9, 5, 2, 1], [1, 2, 5, 9], [3] * 4)] == [1, -1, None]


def test_a_trained_model_beside_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = finish(start_run(tmp_path / "run"))
    (tmp_path / "audit.png").write_text("mine")
    printed = printed_by("run", write_study(tmp_path / "study.yaml"))
    zero = next(line for line in printed.splitlines() if line.startswith(" zero"))
    assert zero.split()[2] == f"{result.test['blank_top_probability']:.3f},"
    assert all(text in printed for text in ("follows frequency", "a test image", "only that its loss was optimised"))
    assert (tmp_path / "audit.png").read_text() == "mine"
    assert (tmp_path / "audit-2.png").read_bytes().startswith(b"\x89PNG")


def test_an_outside_model_keeps_its_head_and_chinese_names_stay_legible(tmp_path, monkeypatch):
    model = build_network(ModelSettings(name="test_resnet"), 3, (32, 32), 2)
    save_file(
        model.state_dict() | {"fc.weight": 0 * model.fc.weight, "fc.bias": torch.tensor([0.1, 0.9]).log()},
        tmp_path / "w.safetensors",
    )
    (tmp_path / "classes.txt").write_text("狗\n猫\n", encoding="utf-8")
    monkeypatch.setattr(plotting, "CJK_FONTS", ())
    printed = printed_by(
        "test_resnet", None, tmp_path / "a.png", str(tmp_path / "w.safetensors"), tmp_path / "classes.txt", 32
    )
    assert printed.count("猫 0.900, 狗 0.100") == 4
    assert ">猫<" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="does not fit the model"):
        printed_by("test_resnet", None, tmp_path / "b.png", str(tmp_path / "w.safetensors"))


def test_outside_weights_get_the_preprocessing_that_the_study_file_trains_with(tmp_path):
    finish(start_run(tmp_path / "run", model={"name": "test_resnet"}))
    study = write_study(tmp_path / "study.yaml", model={"name": "test_resnet"})
    outside = printed_by("test_resnet", study, tmp_path / "a.svg", str(tmp_path / "run/model.safetensors"))
    assert (
        outside.partition("Wrote")[0] == printed_by(tmp_path / "run", study, tmp_path / "b.svg").partition("Wrote")[0]
    )


def test_position_priors(tmp_path):
    for number in range(8):
        save_image(tmp_path / f"images/{number}.png", noise(number, 8, 8))
        save_image(tmp_path / f"masks/{number}.png", np.repeat(np.uint8([0, 1]), 32).reshape(8, 8))
    train = load_data("segmentation", format="folder", path=tmp_path).splits["train"]
    assert position_priors(train, 2, (2, 3)).tolist() == [[[1, 1, 1], [0, 0, 0]], [[0, 0, 0], [1, 1, 1]]]


def test_segmentation_draws_maps_beside_the_priors(tmp_path):
    base = {"task": "segmentation", "data": {"format": "ade20k", "path": str(trees.ade20k(tmp_path)), "size": 16}}
    finish(start_run(tmp_path / "run", base, train={"epochs": 1}))
    printed_by(tmp_path / "run", write_study(tmp_path / "study.yaml", base), tmp_path / "audit.svg")
    assert "training masks, up to" in (tmp_path / "audit.svg").read_text()


def test_a_generator_is_refused(tmp_path):
    finish(start_run(tmp_path, GENERATION))
    with pytest.raises(InputError, match="takes no image"):
        printed_by(tmp_path, to=tmp_path / "audit.png")
