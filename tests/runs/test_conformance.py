from typing import ClassVar

import pytest

from tests.helpers import ROOT, merged, small_run, start_run
from trainables import plugins
from trainables.errors import InputError
from trainables.regularizers import REGULARIZERS
from trainables.testing import (
    CLASSIFICATION,
    GENERATION,
    NeutralSettingConformance,
    RegularizerConformance,
    TaskConformance,
    finish,
)

# None where a method has no setting at which it does nothing.
NEUTRAL = {
    "zero_input": None,
    "logit_adjust": {"tau": 0},
    "class_weights": {"power": 0},
    "resample": {"power": 0},
    "focal": {"gamma": 0},
    "ldam": None,
    "posthoc_adjust": {"tau": 0},
    "probe_correct": {"tau": 0},
    "retrain_head": None,
    "tau_norm": {"tau": 0},
    "group_dro": None,
    "jtt": {"upweight": 1},
    "dfr": None,
    "importance_weight": {"flatten": 0},
    "oracle_weight": None,
    "reference_only": None,
    "conditional": None,
    "mixup": {"alpha": 0},
    "cutmix": {"probability": 0},
    "cmo": {"probability": 0},
    "vector_scaling": {"gamma": 0, "tau": 0},
    "mislas": None,
    "afr": None,
    "lff": None,
    "lisa": None,
    "bias_balanced": {"tau": 0},
    "spectral_decoupling": {"weight": 0},
    "gap_penalty": {"weight": 0},
    "adversary": None,
    "group_thresholds": None,
    "asymmetric": None,
    "distribution_balanced": None,
    "dice": {"weight": 0},
    "lovasz": {"weight": 0},
    "hard_pixels": {"threshold": 1},
    "fair_tl": None,
    "distil": None,
}
SETTINGS = {"hard_pixels": {"threshold": 0.001}, "group_thresholds": {"at_most": 0}}


@pytest.fixture(scope="module", autouse=True)
def runs(tmp_path_factory):
    """Gives each suite a run that its method serves."""
    folder = tmp_path_factory.mktemp("data")
    by_methods = {
        ("oracle_weight", "reference_only", "conditional", "fair_tl"): GENERATION,
        ("asymmetric", "distribution_balanced"): small_run("multilabel", folder),
        ("dice", "lovasz", "hard_pixels"): small_run("segmentation", folder),
        ("group_thresholds",): merged(CLASSIFICATION, {"data": {"classes": ["3", "8"]}}),
    }
    for names, run in by_methods.items():
        for name in names:
            globals()[f"Test_{name}"].run = run
    finish(start_run(folder / "teacher", CLASSIFICATION, seed=1))
    globals()["Test_distil"].settings = {"teacher": str(folder / "teacher")}


for name in REGULARIZERS:
    suite = NeutralSettingConformance if NEUTRAL[name] else RegularizerConformance
    globals()[f"Test_{name}"] = type(
        name, (suite,), {"method": name, "neutral": NEUTRAL[name], "settings": SETTINGS.get(name, {})}
    )


class TestTheExamplePlugin(NeutralSettingConformance):
    method = "confidence_penalty.py:ConfidencePenalty"
    folder = ROOT / "examples/plugin"
    neutral: ClassVar = {"weight": 0}


FORGETFUL = """
from trainables.regularizers import Regularizer

class Forgetful(Regularizer):
    steps = 0

    def adjust(self, logits, batch):
        self.steps += 1
        return logits * (1 + self.steps / 100)
"""


def test_the_suite_catches_state_that_is_not_checkpointed(tmp_path):
    (tmp_path / "forgetful.py").write_text(FORGETFUL)
    suite = type("Suite", (RegularizerConformance,), {"method": "forgetful.py:Forgetful", "folder": tmp_path})()
    with pytest.raises(AssertionError, match="neither a buffer"):
        suite.test_a_resumed_run_equals_an_unbroken_one(tmp_path)


@pytest.mark.parametrize(
    ("base", "methods", "advice"),
    [
        ("Regularizer", ["penality"], "Is 'penality' meant to be 'penalty'"),
        ("Regularizer", ["prepare", "weight"], "Is 'weight' meant to be 'weigh'"),
        ("Regularizer", ["needs", "compute"], "Give it one of: prepare, sampling"),
        ("Correction", ["prepare", "corect"], "meant to be 'correct'"),
    ],
)
def test_a_plugin_without_a_hook_is_refused(tmp_path, base, methods, advice):
    body = "".join(f"    def {name}(self, *arguments):\n        return set()\n" for name in methods)
    (tmp_path / "mine.py").write_text(f"from trainables.regularizers import {base}\nclass Mine({base}):\n{body}")
    plugins.search_in([tmp_path])
    with pytest.raises(InputError, match=f"has no hook.*{advice}"):
        start_run(tmp_path, regularizers={"mine.py:Mine": {}})


class TestTheSuperResolutionExample(TaskConformance):
    folder = ROOT / "examples/super_resolution"
    run: ClassVar = {
        "task": "enlarging.py:SuperResolution",
        "data": {"format": "shapes", "options": {"count": 80}},
        "train": {"epochs": 2, "batch_size": 8, "optimizer": "adam"},
    }


class TestItsMethod(RegularizerConformance):
    method, folder, run = (
        "enlarging.py:BlankStaysBlank",
        ROOT / "examples/super_resolution",
        TestTheSuperResolutionExample.run,
    )
