"""Fairness methods, one to a file."""

from difflib import get_close_matches
from typing import Any

from trainables.errors import InputError
from trainables.plugins import lookup_class
from trainables.regularizers.adversary import Adversary
from trainables.regularizers.afr import Afr
from trainables.regularizers.asymmetric import Asymmetric
from trainables.regularizers.base import Batch, Context, Mixed, Penalty, Regularizer, Sources
from trainables.regularizers.bias_balanced import BiasBalanced
from trainables.regularizers.class_weights import ClassWeights
from trainables.regularizers.cmo import Cmo
from trainables.regularizers.conditional import Conditional
from trainables.regularizers.correction import Correction, Head, Trained
from trainables.regularizers.cutmix import CutMix
from trainables.regularizers.dfr import Dfr
from trainables.regularizers.dice import Dice
from trainables.regularizers.distil import Distil
from trainables.regularizers.distribution_balanced import DistributionBalanced
from trainables.regularizers.fair_tl import FairTl
from trainables.regularizers.focal import Focal
from trainables.regularizers.gap_penalty import GapPenalty
from trainables.regularizers.group_dro import GroupDro
from trainables.regularizers.group_thresholds import GroupThresholds
from trainables.regularizers.hard_pixels import HardPixels
from trainables.regularizers.importance_weight import ImportanceWeight
from trainables.regularizers.jtt import Jtt
from trainables.regularizers.ldam import Ldam
from trainables.regularizers.lff import Lff
from trainables.regularizers.lisa import Lisa
from trainables.regularizers.logit_adjust import LogitAdjust
from trainables.regularizers.lovasz import Lovasz
from trainables.regularizers.mislas import Mislas
from trainables.regularizers.mixup import Mixup
from trainables.regularizers.oracle_weight import OracleWeight
from trainables.regularizers.posthoc_adjust import PosthocAdjust
from trainables.regularizers.probe_correct import ProbeCorrect
from trainables.regularizers.reference_only import ReferenceOnly
from trainables.regularizers.resample import Resample
from trainables.regularizers.retrain_head import RetrainHead
from trainables.regularizers.spectral_decoupling import SpectralDecoupling
from trainables.regularizers.stack import Stack
from trainables.regularizers.tau_norm import TauNorm
from trainables.regularizers.vector_scaling import VectorScaling
from trainables.regularizers.zero_input import ZeroInput, uniformity_loss
from trainables.validation import validate

__all__ = [
    "REGULARIZERS",
    "Batch",
    "Context",
    "Correction",
    "Head",
    "LogitAdjust",
    "Mixed",
    "Penalty",
    "Regularizer",
    "Sources",
    "Stack",
    "Trained",
    "ZeroInput",
    "build_regularizer",
    "regularizer_named",
    "title_of",
    "uniformity_loss",
]

HOOKS = ["prepare", "sampling", "mix", "probe", "adjust", "loss", "weigh", "penalty"]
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
    "mixup": Mixup,
    "cutmix": CutMix,
    "cmo": Cmo,
    "vector_scaling": VectorScaling,
    "mislas": Mislas,
    "afr": Afr,
    "lff": Lff,
    "lisa": Lisa,
    "bias_balanced": BiasBalanced,
    "spectral_decoupling": SpectralDecoupling,
    "gap_penalty": GapPenalty,
    "adversary": Adversary,
    "group_thresholds": GroupThresholds,
    "asymmetric": Asymmetric,
    "distribution_balanced": DistributionBalanced,
    "dice": Dice,
    "lovasz": Lovasz,
    "hard_pixels": HardPixels,
    "fair_tl": FairTl,
    "distil": Distil,
}


def regularizer_named(name: str, key: str = "regularizers") -> type[Regularizer]:
    return lookup_class(name, REGULARIZERS, Regularizer, f"{key}.{name}", "method")


def title_of(name: str) -> str:
    """A plug-in goes by its class's name, so that it need not be imported."""
    return REGULARIZERS[name].title if name in REGULARIZERS else name.rpartition(":")[2]


def build_regularizer(name: str, settings: Any, key: str = "regularizers") -> Regularizer:
    """The method `name`, which stands under `key` in the study file. `settings` are values, or its `Settings`."""
    method = regularizer_named(name, key)
    built = method(**dict(validate(method.Settings, settings, f"{key}.{name}")))
    _require_hook(built, f"{key}.{name}")
    return built


def _require_hook(method: Regularizer, key: str) -> None:
    """Without one it would train as the baseline does, and be reported as having no effect."""
    if isinstance(method, Correction):
        hooks, acts = ["correct"], type(method).correct is not Correction.correct
    else:
        hooks, acts = (
            HOOKS,
            any(map(method.has_hook, HOOKS[1:])) or bool(method.needs() & {"conditioning", "cosine_head"}),
        )
    own = [
        name for name in dir(type(method)) if not hasattr(Correction, name) and callable(getattr(type(method), name))
    ]
    near = [(name, hook) for name in own for hook in get_close_matches(name, hooks, 1, 0.75)]
    # `prepare` acts by itself if it returns weights, but often it only sets up the hook that is misspelt.
    if not acts and (near or not ("prepare" in hooks and method.has_hook("prepare"))):
        advice = "Is '{}' meant to be '{}'?".format(*near[0]) if near else f"Give it one of: {', '.join(hooks)}."
        raise InputError(f"{key}: {type(method).__name__} has no hook, so it would change nothing. {advice}")
