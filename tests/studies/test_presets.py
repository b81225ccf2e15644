import math
from pathlib import Path

import pytest

from search_spaces.presets import preset_names
from study.spec.arms import build_arms
from study.spec.plan import make_plan
from study.spec.study_file import load_study_file
from tests import trees
from tests.helpers import CPU, ROOT
from trainables.errors import InputError
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder

SMALL = {
    "classification": ["train.batch_size=4"],
    "multilabel": ["data.size=32", "train.batch_size=4"],
    "segmentation": ["data.size=64", "data.fit_within=[128,64]", "train.batch_size=2"],
    "generation": [
        "train.batch_size=2",
        "train.discriminator_steps=1",
        "train.scoring={samples: 4, epochs: 1}",
        "arms.weighted.importance_weight.epochs=1",
        "arms.weighted.importance_weight.batch_size=16",
    ],
    "reid": ["data.size=[32,16]", "train.batch_size=4", "train.samples_per_identity=2"],
}


@pytest.mark.parametrize(
    "file", [*preset_names(), *sorted(ROOT.glob("examples/*.yaml"))], ids=lambda file: Path(file).name
)
def test_presets_and_examples_are_valid(file):
    assert len(build_arms(load_study_file(Path(file)))) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("name", preset_names())
def test_every_preset_passes_check_and_trains_two_steps(tmp_path, name):
    preset, path = load_study_file(Path(name)), f"data.path={tmp_path}"
    trees.BY_FORMAT[preset.data["format"]](tmp_path)
    assert make_plan(load_study_file(Path(name), [path]), fetch_weights=False).budgets["baseline"] == 1

    shrunk = [path, "model.pretrained=false", "train.steps_per_epoch=2", *SMALL[preset.task]]
    plan = make_plan(load_study_file(Path(name), shrunk + ["train.cal_start=0"] * bool(preset.train.get("cal_start"))))
    arm = plan.arms[next(iter(preset.arms))]
    losses = Run(arm.extremes[0], plan.data, CPU, RunFolder(tmp_path / "run"), tmp_path / "fits").train_epoch().train
    assert len(losses) >= 3
    assert all(map(math.isfinite, losses.values()))


def test_a_file_overlays_its_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("preset: ccvid\ndata: {path: here}\narms: {a: {zero_input: {alpha: 1}}}")
    file = load_study_file(tmp_path / "mine.yaml")
    assert (file.name, file.data["path"], file.data["format"]) == ("mine", str(tmp_path / "here"), "ccvid")
    assert (file.train["lr"], file.train["epochs"], list(file.arms)) == (3.5e-4, 150, ["a"])
    with pytest.raises(InputError, match="Did you mean 'voc2007'"):
        load_study_file(Path("voc207"))


@pytest.mark.parametrize(
    ("preset", "override", "message"),
    [
        (
            "voc2007",
            "arms.zut.logit_adjust.tau=1",
            "needs one class for each image or pixel, which multilabel does not",
        ),
        ("prcc", "arms.zut.zero_input.head_pass=separate", "needs a decode head"),
    ],
)
def test_a_method_that_the_task_cannot_serve_is_refused(preset, override, message):
    with pytest.raises(InputError, match=message):
        build_arms(load_study_file(Path(preset), [override]))
