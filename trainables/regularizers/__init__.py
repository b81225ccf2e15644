"""Fairness methods, one to a file."""

from typing import Any

from trainables.errors import InputError, suggestion
from trainables.regularizers.base import Batch, Context, Penalty, Regularizer, Sources
from trainables.regularizers.conditional import Conditional
from trainables.regularizers.importance_weight import ImportanceWeight
from trainables.regularizers.logit_adjust import LogitAdjust
from trainables.regularizers.oracle_weight import OracleWeight
from trainables.regularizers.reference_only import ReferenceOnly
from trainables.regularizers.stack import Probed, Stack
from trainables.regularizers.zero_input import ZeroInput, uniformity_loss
from trainables.validation import validate

__all__ = [
    "REGULARIZERS",
    "Batch",
    "Context",
    "LogitAdjust",
    "Penalty",
    "Probed",
    "Regularizer",
    "Sources",
    "Stack",
    "ZeroInput",
    "build_regularizer",
    "uniformity_loss",
]

REGULARIZERS: dict[str, type[Regularizer]] = {
    "zero_input": ZeroInput,
    "logit_adjust": LogitAdjust,
    "importance_weight": ImportanceWeight,
    "oracle_weight": OracleWeight,
    "reference_only": ReferenceOnly,
    "conditional": Conditional,
}


def build_regularizer(name: str, settings: Any, key: str = "regularizers") -> Regularizer:
    """The method `name`, which stands under `key` in the study file."""
    if name not in REGULARIZERS:
        raise InputError(f"{key}.{name}: unknown method. {suggestion(name, REGULARIZERS)}")
    method = REGULARIZERS[name]
    return method(**dict(validate(method.Settings, settings, f"{key}.{name}")))
