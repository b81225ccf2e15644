"""`predict`, `evaluate` and `compare`, each from the start of its process to its exit."""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pandas

from benchmarks.peers.workload import PRETRAINED
from benchmarks.timing import environment, timed

PHOTOGRAPHS = 2000
OURS, PEER = [sys.executable, "-m", "study"], [sys.executable, "-m", "benchmarks.peers.inference"]


def judging(scratch: Path, photos: Path) -> None:
    def seconds(*command: str) -> float:
        return timed(list(command), scratch, environment(scratch))[0]

    (scratch / "photos").mkdir()
    for file in islice(sorted(photos.rglob("*.jpg")), PHOTOGRAPHS):
        (scratch / "photos" / file.name).symlink_to(file)
    ours = seconds(*OURS, "predict", PRETRAINED, "photos", "--to", "ours.csv")
    print(f"predict: {ours:.1f} s, and timm's loader {seconds(*PEER, 'label', PRETRAINED, 'photos', 'peer.csv'):.1f} s")
    _table(1, 1, 20_000, 2).to_csv(scratch / "one.csv")
    ours = seconds(*OURS, "evaluate", "one.csv", "--out", "audit")
    print(f"evaluate: {ours:.1f} s, and Fairlearn {seconds(*PEER, 'audit', 'one.csv'):.1f} s")
    for name, items, classes in [("small.csv", 500, 2), ("large.csv", 50_000, 10), ("wide.parquet", 50_000, 100)]:
        table = _table(3, 5, items, classes)
        (table.to_csv if name.endswith("csv") else table.to_parquet)(scratch / name)
        print(f"compare {name}: {seconds(*OURS, 'compare', name, '--out', f'{name}.out'):.1f} s")


def _table(arms: int, seeds: int, items: int, classes: int) -> pandas.DataFrame:
    random, runs = np.random.default_rng(0), []
    truth = {"item": np.arange(items), "label": random.integers(classes, size=items)}
    truth["group"] = random.integers(14, size=items)
    for arm, seed in np.ndindex(arms, seeds):
        scores = np.exp(2 * np.eye(classes)[truth["label"]] + random.normal(size=(items, classes)))
        columns = {"arm": arm or "baseline", "seed": seed, **truth, "predicted": scores.argmax(1)}
        columns |= {f"p.{label}": p for label, p in enumerate(scores.T / scores.sum(1))}
        runs.append(pandas.DataFrame(columns).astype({"arm": str}))
    return pandas.concat(runs, ignore_index=True)
