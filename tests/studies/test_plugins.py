"""Users' own methods, models, readers and tasks, in real Ray workers and from an export."""

import json
import shutil
import sys

import pytest

from study.commands.run import TRIES_AGAIN
from study.spec.plan import make_plan
from study.spec.study_file import load_study_file
from tests.helpers import ROOT, fairtrial, noise, write_study
from tests.outcomes import summary_of, trial_runs
from trainables import plugins
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.regularizers import REGULARIZERS

GROUPS = ["50+", "50_", "a/b", "女", "..", "/x//"]
CODE = {
    "study.py": """
from torch import nn
from helpers_of_mine.sizes import HIDDEN

def network(channels, classes, side):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * side**2, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, classes))
""",
    "helpers_of_mine/__init__.py": "",
    "helpers_of_mine/sizes.py": "HIDDEN = 16\n",
    "readers.py": f"""
import numpy as np
from trainables.data.classification.source import Sample, Source
from trainables.data.images import ImageRef

def stripes(settings):
    random = np.random.default_rng(0)
    images = random.integers(0, 200, (settings.options["count"], 8, 8), dtype=np.uint8)
    images[::2, 0] = 255
    groups = {GROUPS!r}
    refs = [ImageRef(image, str(row)) for row, image in enumerate(images)]
    return Source.of(Sample("train", ref, "ba"[row % 2], groups[row // 2 % 6]) for row, ref in enumerate(refs))
""",
    "lib/tasks.py": """
from dataclasses import replace
from trainables.metrics import Direction
from trainables.tasks.classification import Classification

class WithErrors(Classification):
    metrics = Classification.metrics | {"error@1": Direction.LOWER}

    @classmethod
    def estimates(cls, predictions, blocks, names):
        found = super().estimates(predictions, blocks, names)
        return found | {"error@1": replace(found["accuracy"], values=1 - found["accuracy"].values)}
""",
}
METHOD = "confidence_penalty.py:ConfidencePenalty"
STUDY = {
    "task": "lib/tasks.py:WithErrors",
    "data": {"format": "readers:stripes", "options": {"count": 240}},
    "model": {"name": "study.py:network", "options": {"side": 8}},
    "train": {"epochs": 2, "batch_size": 32},
    "arms": {"humble": {METHOD: {}, "posthoc_adjust": {"tau": 1}}},
    "search": {"trials": 3, "metric": "error@1"},
    "confirm": {"seeds": 2},
}


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    for name, code in CODE.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(code, encoding="utf-8")
    shutil.copy(ROOT / "examples/plugin/confidence_penalty.py", project)
    write_study(project / "study.yaml", STUDY)
    return project


@pytest.mark.slow
def test_plugins_work_in_a_real_study_and_from_its_export(project, tmp_path):
    assert TRIES_AGAIN not in fairtrial("run", "study.yaml", "--out", tmp_path / "out", cwd=project).stdout
    summary, (_, runs) = summary_of(tmp_path / "out"), trial_runs(tmp_path / "out")
    assert summary["trials"] == {"complete": 4, "pruned": 0, "failed": 0}
    assert 0.01 <= summary["arms"]["humble"]["params"][f"{METHOD}.weight"] <= 1
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert all(sum(name.startswith("validation/group_accuracy/") for name in run.data.metrics) == 6 for run in runs)

    (project / "helpers_of_mine/sizes.py").write_text("HIDDEN = 128\n")
    refusal = fairtrial("run", project / "study.yaml", "--out", tmp_path / "out", succeeds=False).stderr
    assert "the code in helpers_of_mine/sizes.py has changed" in refusal

    shutil.rmtree(project)
    fairtrial("export", tmp_path / "out", "--to", tmp_path / "export", "--arm", "humble")
    fairtrial("train", tmp_path / "export/best.yaml", "--out", tmp_path / "again")
    metrics = json.loads((tmp_path / "again/metrics.json").read_text())
    assert metrics["test"] == {name: scores[0] for name, scores in summary["arms"]["humble"]["test"].items()}
    assert sorted(metrics["details"]["test"]["group_accuracy"]) == sorted(GROUPS)
    assert load_model(tmp_path / "export").predict([noise(0)]) == load_model(tmp_path / "again").predict([noise(0)])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=study.py:netwrk", "model.name: study.py has no 'netwrk'. Did you mean 'network'?"),
        ("model.name=none.py:network", "model.name: there is no file none.py"),
        ("data.format=absent:read", "data.format: importing absent failed with ModuleNotFoundError"),
        ("arms.a.study.py:network={}", "must be a subclass of trainables.regularizers.base.Regularizer"),
        (f"arms.humble.{METHOD}.wieght=1", "wieght: unknown key. Did you mean 'weight'?"),
    ],
)
def test_a_wrong_plugin_is_named(project, override, message):
    with pytest.raises(InputError) as refusal:
        make_plan(load_study_file(project / "study.yaml", [override]))
    assert message in str(refusal.value)


def test_a_plugin_is_never_mistaken_for_another_file_of_its_name(project):
    shutil.copy(project / "readers.py", project / "tasks.py")
    with pytest.raises(InputError, match="could be mistaken for"):
        load_study_file(project / "study.yaml")


def test_a_scripts_own_folder_keeps_its_place_on_the_path(tmp_path, monkeypatch):
    plugins.search_in([])
    monkeypatch.syspath_prepend(tmp_path)
    before = list(sys.path)
    plugins.search_in([tmp_path])
    plugins.search_in([])
    assert sys.path == before


def test_list_shows_each_method_with_its_settings_and_ranges():
    printed = fairtrial("list").stdout
    assert all(f"\n{name} (" in printed for name in REGULARIZERS)
    assert "tau: 1.0; searched over 0.25 to 2" in printed
