"""Whole searches, beside the glue that a researcher would write."""

from pathlib import Path
from typing import Any

from benchmarks.peers.workload import Workload
from benchmarks.photographs import clothing_run
from benchmarks.timing import time_peer, time_study
from study.api import load

ZERO_INPUT = {"zero_input": {"alpha": {"low": 1e-3, "high": 1, "log": True}}}


def as_study(workload: Workload) -> dict[str, Any]:
    study: dict[str, Any] = {
        "task": "classification",
        "train": {"epochs": workload.epochs, "batch_size": workload.batch},
        "arms": {"arm": ZERO_INPUT},
        # The baseline is one of the trainings.
        "search": {"trials": workload.trials - 1},
        "confirm": {"seeds": 0},
    }
    if not workload.is_cifar:
        return study | clothing_run(Path(workload.path), [])
    study["train"]["augment"] = {"shift": 4, "flip": True}
    return study | {"data": {"format": "parquet", "path": workload.path}, "model": {"name": "resnet8"}}


def against_peers(scratch: Path, workload: Workload, peers: list[str]) -> None:
    ours = time_study(scratch / "fairtrial", as_study(workload))
    trials = load(scratch / "fairtrial/out").trials
    best, complete = trials["validation.accuracy"].max(), (trials.outcome == "complete").sum()
    print(f"fairtrial: {ours:.0f} s for {complete} trainings, best accuracy {best:.3f}", flush=True)
    print(f"  its epochs took {trials.seconds.sum():.0f} s in all", flush=True)
    for peer in peers:
        seconds, best = time_peer(scratch / peer, peer, workload)
        print(f"{peer}: {seconds:.0f} s, {seconds / ours:.2f} times fairtrial's, best accuracy {best:.3f}", flush=True)
