"""What is searched for a method that is given no settings."""

from typing import Any


def _log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _zero_input(task: str) -> dict[str, Any]:
    # Alpha does not carry over between losses: entropy's gradient fades near uniform, and the others' does not.
    # The multi-label loss is a sum over classes, so it takes a larger alpha to matter.
    low, high = (1e-2, 2e3) if task == "multilabel" else (1e-3, 10)
    alphas = {"std": _log_range(low, high), "mean": _log_range(low, high), "entropy": _log_range(10 * low, 10 * high)}
    return {
        "input": {"choice": ["zero", "one", "mean", "random"]},
        "loss": {"choice": list(alphas)},
        "alpha": {"by": "loss", "cases": alphas},
    }


def default_space(method: str, task: str) -> dict[str, Any]:
    spaces: dict[str, dict[str, Any]] = {
        "zero_input": _zero_input(task),
        "class_weights": {
            "power": {"low": 0.25, "high": 1.0},
            "start": {"choice": [0.0, 0.5, 0.8]},
        },
        "resample": {"power": {"low": 0.25, "high": 1.0}},
        "focal": {"gamma": _log_range(0.5, 5)},
        "ldam": {"margin": {"low": 0.1, "high": 1.0}},
        "posthoc_adjust": {"tau": {"low": 0.25, "high": 2.0}},
        "probe_correct": {"tau": _log_range(0.1, 2)},
        "retrain_head": {"lr": _log_range(1e-3, 0.3)},
        "tau_norm": {"tau": {"low": 0.1, "high": 2.0}},
        "group_dro": {"step_size": _log_range(1e-3, 1)},
        "jtt": {"upweight": _log_range(2, 100)},
        "dfr": {"c": _log_range(0.01, 1)},
        "importance_weight": {"flatten": {"low": 0.5, "high": 1.5}, "clip": {"choice": [None, 5, 20]}},
        "logit_adjust": {"tau": {"low": 0.25, "high": 2.0}},
    }
    return spaces.get(method, {})
