"""Whole searches, beside the glue that a researcher would write."""

from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.peers.workload import Workload
from benchmarks.timing import time_peer, time_study
from study.api import load

ZERO_INPUT = {"zero_input": {"alpha": {"low": 1e-3, "high": 1, "log": True}}}
# Its weights may start as late as the last tenth of training, when pruning has long decided.
ACTS_LATE = {"class_weights": {"power": {"low": 0.0, "high": 1.5}, "start": {"low": 0.0, "high": 0.9}}}


def as_study(workload: Workload, methods: dict[str, Any]) -> dict[str, Any]:
    study: dict[str, Any] = {
        "task": "classification",
        "train": {"epochs": workload.epochs},
        "arms": {"arm": methods},
        # The baseline is one of the trainings.
        "search": {"trials": workload.trials - 1},
        "confirm": {"seeds": 0},
    }
    if workload.is_cifar:
        study["train"]["augment"] = {"shift": 4, "flip": True}
        return study | {"data": {"format": "parquet", "path": workload.path}, "model": {"name": "resnet8"}}
    cut = {"long_tail": {"ratio": 100, "head": 2000}, "validation_per_class": 200}
    return study | {"data": {"format": "fashion_mnist", "path": workload.path, **cut}}


def against_peers(scratch: Path, workload: Workload, peers: list[str]) -> None:
    ours = time_study(scratch / "fairtrial", as_study(workload, ZERO_INPUT))
    trials = load(scratch / "fairtrial/out").trials
    best, complete = trials["validation.accuracy"].max(), (trials.outcome == "complete").sum()
    print(f"fairtrial: {ours:.0f} s for {complete} trainings, best accuracy {best:.3f}", flush=True)
    print(f"  its epochs took {trials.seconds.sum():.0f} s in all", flush=True)
    for peer in peers:
        seconds, best = time_peer(scratch / peer, peer, workload)
        print(f"{peer}: {seconds:.0f} s, {seconds / ours:.2f} times fairtrial's, best accuracy {best:.3f}", flush=True)


def with_and_without_pruning(scratch: Path, workload: Workload, late: bool) -> None:
    """Each search is timed to its winner. Then both winners are confirmed, on the same seeds."""
    times = {}
    for name, prune in {"pruned": True, "unpruned": False}.items():
        study = as_study(workload, ACTS_LATE if late else ZERO_INPUT)
        study["search"]["prune"] = prune
        times[name] = time_study(scratch / name, study)
        time_study(scratch / name, study | {"confirm": {"seeds": 5}})
        summary = load(scratch / name / "out").summary
        arm = summary["arms"]["arm"]
        scores = arm["test"]["balanced_accuracy"]
        print(f"{name}: {times[name]:.0f} s, {summary['trials']}, chose {arm['params']}")
        print(
            f"  confirmed {fmean(scores):.4f}, with a standard deviation of {stdev(scores):.4f} over seeds", flush=True
        )
    if not late:
        seconds, _ = time_peer(scratch / "tutorial", "tutorial", workload)
        print(
            f"tutorial: {seconds:.0f} s, "
            + ", ".join(f"{seconds / ours:.2f} times {name}" for name, ours in times.items())
        )
