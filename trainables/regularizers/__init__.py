"""Fairness methods, one to a file."""

from typing import Any

from trainables.plugins import lookup_class
from trainables.regularizers.base import Batch, Context, Penalty, Regularizer, Sources
from trainables.regularizers.class_weights import ClassWeights
from trainables.regularizers.conditional import Conditional
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.dfr import Dfr
from trainables.regularizers.focal import Focal
from trainables.regularizers.group_dro import GroupDro
from trainables.regularizers.importance_weight import ImportanceWeight
from trainables.regularizers.jtt import Jtt
from trainables.regularizers.ldam import Ldam
from trainables.regularizers.logit_adjust import LogitAdjust
from trainables.regularizers.oracle_weight import OracleWeight
from trainables.regularizers.posthoc_adjust import PosthocAdjust
from trainables.regularizers.probe_correct import ProbeCorrect
from trainables.regularizers.reference_only import ReferenceOnly
from trainables.regularizers.resample import Resample
from trainables.regularizers.retrain_head import RetrainHead
from trainables.regularizers.stack import Stack
from trainables.regularizers.tau_norm import TauNorm
from trainables.regularizers.zero_input import ZeroInput, uniformity_loss
from trainables.validation import validate

__all__ = [
    "REGULARIZERS",
    "Batch",
    "Context",
    "Correction",
    "Head",
    "LogitAdjust",
    "Penalty",
    "Regularizer",
    "Sources",
    "Stack",
    "Trained",
    "ZeroInput",
    "build_regularizer",
    "regularizer_named",
    "uniformity_loss",
]

REGULARIZERS: dict[str, type[Regularizer]] = {
    "zero_input": ZeroInput,
    "logit_adjust": LogitAdjust,
    "class_weights": ClassWeights,
    "resample": Resample,
    "focal": Focal,
    "ldam": Ldam,
    "posthoc_adjust": PosthocAdjust,
    "probe_correct": ProbeCorrect,
    "retrain_head": RetrainHead,
    "tau_norm": TauNorm,
    "group_dro": GroupDro,
    "jtt": Jtt,
    "dfr": Dfr,
    "importance_weight": ImportanceWeight,
    "oracle_weight": OracleWeight,
    "reference_only": ReferenceOnly,
    "conditional": Conditional,
}


def regularizer_named(name: str, key: str = "regularizers") -> type[Regularizer]:
    return lookup_class(name, REGULARIZERS, Regularizer, f"{key}.{name}", "method")


def build_regularizer(name: str, settings: Any, key: str = "regularizers") -> Regularizer:
    """The method `name`, which stands under `key` in the study file. `settings` are values, or its `Settings`."""
    method = regularizer_named(name, key)
    return method(**dict(validate(method.Settings, settings, f"{key}.{name}")))
