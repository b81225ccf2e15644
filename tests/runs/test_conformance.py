from typing import ClassVar

import pytest

from tests.helpers import ROOT
from trainables.regularizers import REGULARIZERS
from trainables.testing import CLASSIFICATION, GENERATION, NeutralSettingConformance, RegularizerConformance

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
}

for name in REGULARIZERS:
    run = GENERATION if name in ("oracle_weight", "reference_only", "conditional") else CLASSIFICATION
    suite = NeutralSettingConformance if NEUTRAL[name] else RegularizerConformance
    globals()[f"Test_{name}"] = type(name, (suite,), {"method": name, "neutral": NEUTRAL[name], "run": run})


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
