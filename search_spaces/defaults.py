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
        "importance_weight": {"flatten": {"low": 0.5, "high": 1.5}, "clip": {"choice": [None, 5, 20]}},
        "logit_adjust": {"tau": {"low": 0.25, "high": 2.0}},
    }
    return spaces.get(method, {})
