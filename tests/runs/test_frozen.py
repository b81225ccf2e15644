"""Frozen layers' work is done once: their outputs are stored, and their weights are shared."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from study.outputs.export import export_study
from tests.helpers import merged, start_run
from tests.studies.in_process import Study
from trainables import plugins
from trainables.config import ModelSettings
from trainables.data.files.parts import cached_in_parts
from trainables.errors import InputError
from trainables.models import build
from trainables.models.adaptation import adapted
from trainables.models.frozen_part import FrozenPart, find_cut
from trainables.predict import load_model
from trainables.storage.run_folder import RunFolder
from trainables.testing import CLASSIFICATION, finish, same_weights

BASE = merged(CLASSIFICATION, {"data": {"size": 16}})
VIT = {"name": "vit_tiny_patch16_224", "options": {"depth": 3, "patch_size": 4, "embed_dim": 12}}


def published(folder, seed=0):
    """A `model` section with starting weights and BatchNorm statistics of their own."""
    torch.manual_seed(seed)
    network = build.build_network(ModelSettings(name="resnet8"), 3, (16, 16), 5)
    network(torch.randn(8, 3, 16, 16))
    save_file(network.state_dict(), folder / "weights.safetensors")
    return {"name": "resnet8", "weights": str(folder / "weights.safetensors"), "freeze": "backbone"}


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each pass through frozen layers alone."""
    seen, outputs = [], FrozenPart.outputs
    monkeypatch.setattr(FrozenPart, "outputs", lambda part, inputs: seen.append(len(inputs)) or outputs(part, inputs))
    return seen


@pytest.mark.parametrize(
    ("model", "train", "methods"),
    [
        ({}, {}, {"zero_input": {"input": "random"}, "retrain_head": {"epochs": 1}}),
        ({}, {"ema": 0.9, "select": "best"}, {"lff": {}}),
        ({"head": "cosine", "head_init": "class_means"}, {}, {"mixup": {}}),
        ({}, {"augment": {"shift": 1}}, {"adversary": {}}),
        ({"freeze": ["stages.0", "stages.1"]}, {"accumulate": 2}, {"zero_input": {}, "adversary": {}}),
        (VIT | {"weights": None, "freeze": ["cls", "pos", "patch", "blocks.0"], "drop_path": 0.2}, {}, {}),
    ],
)
def test_stored_outputs_train_the_same_model(tmp_path, model, train, methods):
    base = merged(BASE, {"model": published(tmp_path) | model, "train": {"augment": {"flip": True}} | train})
    stored, plain = (
        start_run(tmp_path / str(store), base, train={"store_frozen": store}, regularizers=methods)
        for store in (True, False)
    )
    assert stored.task.stored and not plain.task.stored
    assert finish(stored).test == pytest.approx(finish(plain).test, abs=1e-4)
    torch.testing.assert_close(stored.folder.read_weights(), plain.folder.read_weights(), rtol=1e-3, atol=1e-4)


class Bypassed(nn.Module):
    """The input also reaches the head around the frozen layer, through a gate that starts at zero."""

    def __init__(self):
        super().__init__()
        self.frozen, self.gate, self.head = nn.Linear(12, 12), nn.Parameter(torch.zeros(())), nn.Linear(12, 2)
        self.middle = nn.Linear(12, 12)

    def forward(self, inputs):
        return self.head(self.middle(self.frozen(inputs.flatten(1))) + self.gate * inputs.flatten(1))


def layers(between):
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 12), between, nn.Linear(12, 2))


@pytest.mark.parametrize(
    ("network", "prefix", "layer"),
    [
        (layers(nn.ReLU(inplace=True)), "1", "3"),
        (layers(nn.Dropout(1e-6)), "1", "2"),
        (layers(nn.BatchNorm1d(12, affine=False)), "1", "2"),
        (layers(nn.ReLU()), "3", None),
        (Bypassed(), "frozen", None),
    ],
)
def test_the_cut_comes_before_all_that_trains_varies_or_is_bypassed(network, prefix, layer):
    cut = find_cut(adapted(network, ModelSettings(freeze=(prefix,)), None, torch.zeros(2, 3, 2, 2)), (3, 2, 2))
    assert (cut and cut.layer) == layer


def test_later_runs_neither_load_the_weights_nor_pass_an_image_through_them(tmp_path, passes, monkeypatch):
    base = merged(BASE, {"model": published(tmp_path, seed=1), "train": {"augment": {"flip": True}}})
    finish(first := start_run(tmp_path / "first", base))
    assert sum(passes) > 2 * len(first.task.targets)
    passes.clear()
    monkeypatch.delattr(build, "load_weights")
    other = start_run(tmp_path / "other", base, seed=1, regularizers={"zero_input": {}, "retrain_head": {}})
    assert not other.task.head().weight.equal(start_run(tmp_path / "third", base).task.head().weight)
    finish(other)
    finish(start_run(tmp_path / "again", base))
    assert not passes
    assert same_weights(tmp_path / "first", tmp_path / "again")


def test_other_weights_or_pixels_get_outputs_of_their_own(tmp_path):
    def features(seed, **data):
        run = start_run(tmp_path / "run", BASE, model=published(tmp_path, seed), data=data)
        with torch.no_grad():
            whole = torch.cat([*map(run.task.eval().model, run.task.feed.plain("test", [torch.arange(9)]))])
            torch.testing.assert_close(run.task.logits("test")[:9], whole)
        return run.task.head_inputs("test")

    found = [features(2), features(3), features(3, mean=[0.1] * 3), features(3, size=12)]
    assert len({each.sum().item() for each in found}) == 4


COUNTING = """
import torch
from torch import nn

class Net(nn.Sequential):
    steps = 0

    def forward(self, inputs):
        self.steps += self.training
        return super().forward(inputs + (self.steps > LATE))

def network(channels, classes):
    return Net(nn.Flatten(), nn.Linear(channels * 256, 32), nn.Linear(32, classes))
"""


def test_a_plug_in_s_model_is_stored_only_on_request_and_by_its_code(tmp_path):
    def run(late, **train):
        (tmp_path / "net.py").write_text(COUNTING.replace("LATE", str(late)))
        plugins.search_in([tmp_path])
        return start_run(tmp_path / "run", BASE, model={"name": "net.py:network", "freeze": ["1"]}, train=train)

    assert not run(10).task.stored
    assert len({run(late, store_frozen=True).task.stored.analysis.weights for late in (10, 10**6)}) == 2


def test_training_draws_from_a_fixed_number_of_stored_views(tmp_path):
    train = {"augment": {"shift": 4}, "stored_views": 3}
    base = merged(BASE, {"model": published(tmp_path), "train": train})
    views = set()
    for seed in (0, 1):
        task = start_run(tmp_path / "run", base, seed=seed).task
        batches = (batch for epoch in range(30) for batch in task.batches(epoch, None))
        views |= {each.sum().item() for batch in batches for each in batch.frozen_outputs[batch.rows == 0]}
    assert len(views) == 3
    for changes in ({"regularizers": {"mixup": {}}}, {"model": {"freeze": []}}, {"model": {"freeze": ["head"]}}):
        with pytest.raises(InputError, match=r"train\.stored_views"):
            start_run(tmp_path / "refused", base, **changes)


def test_a_plug_in_gets_the_images_that_the_outputs_were_made_of(tmp_path, monkeypatch):
    monkeypatch.setattr("trainables.tasks.labelling.is_plugin", lambda name: True)
    changes = {"model": published(tmp_path), "train": {"augment": {"flip": True}}, "regularizers": {"focal": {}}}
    task = start_run(tmp_path / "run", BASE, **changes).task.eval()
    for batch in task.batches(0, None):
        torch.testing.assert_close(task.stored.part.outputs(batch.inputs), batch.frozen_outputs)


def test_frozen_weights_are_in_no_checkpoint_and_once_in_a_study(tmp_path):
    base = merged(BASE, {"model": published(tmp_path)})
    start_run(tmp_path / "cut", base).train_epoch()
    saved = RunFolder(tmp_path / "cut").read_checkpoint()["task"]
    assert [name for name in saved if name.endswith("weight")] == ["model.head.weight"]
    assert finish(start_run(tmp_path / "cut", base)) == finish(start_run(tmp_path / "whole", base))

    arms = {"adapted": {"model": {"lora": {}}}, "adjusted": {"posthoc_adjust": {"tau": 1}}}
    study = Study(tmp_path / "out", base, arms=arms, confirm={"seeds": 1}).run()
    study.record.note(summary=study.findings)
    start = load_file(tmp_path / "weights.safetensors")
    for arm in ("adjusted", "adapted"):
        export_study(study.folder, tmp_path / arm, arm)
        whole = load_model(tmp_path / arm).model.state_dict()
        assert all(
            start[name].equal(whole[name]) for name in start if not name.startswith("head") and start[name].ndim
        ) == (arm == "adjusted")
    trial = study.record.confirmed(1, "adjusted")[0]
    assert [name for name in load_file(study.folder.run(trial.key).weights) if "weight" in name] == ["head.weight"]
    assert len(list(study.folder.fits.glob("frozen-*"))) == 2


def test_a_file_in_parts_keeps_those_that_an_interrupted_writer_made():
    written = []

    def write(number, path):
        written.append(number)
        if written == [0, 1]:
            raise KeyboardInterrupt
        path.write_text(str(number))

    with pytest.raises(KeyboardInterrupt):
        cached_in_parts("test/whole.txt", 3, write)
    whole = cached_in_parts("test/whole.txt", 3, write)
    assert (whole.read_text(), written, list(whole.parent.rglob("*.part"))) == ("012", [0, 1, 1, 2], [])
