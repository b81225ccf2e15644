"""Training a grid of settings on several seeds, and keeping each run's validation curve and test score."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from search_spaces.ranges import Choice, Dimension
from search_spaces.space import Point, Space
from study.spec.plan import Plan, make_plan
from study.spec.study_file import study_from
from trainables.errors import NonFiniteError
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.training.hardware import Hardware

ARM, METRIC, EPOCHS = "arm", "balanced_accuracy", 10
CPU = Hardware("cpu", "float32", 1)

# Each with the number of values recorded along a range.
ARMS: dict[str, tuple[dict[str, Any], dict[str, int]]] = {
    "zero-input": ({"zero_input": {}}, {"zero_input.alpha": 5}),
    # Its weights may start as late as the last tenth of training, when pruning has long decided.
    "late": (
        {"class_weights": {"power": {"low": 0.0, "high": 1.5}, "start": {"low": 0.0, "high": 0.9}}},
        {"class_weights.power": 7, "class_weights.start": 4},
    ),
    "rate": ({"train": {"lr": {"low": 1e-4, "high": 1.0, "log": True}}}, {"train.lr": 17}),
    "tau": ({"logit_adjust": {}}, {"logit_adjust.tau": 15}),
}
_FASHION = {"format": "fashion_mnist", "size": 14, "validation_per_class": 50}
# Each with its batch size and its number of seeds.
DATA: dict[str, tuple[dict[str, Any], int, int]] = {
    "digits": ({"format": "digits", "long_tail": {"ratio": 20}}, 32, 8),
    "fashion-100": (_FASHION | {"long_tail": {"ratio": 100, "head": 400}, "seed": 1}, 64, 6),
    "fashion-20": (_FASHION | {"long_tail": {"ratio": 20, "head": 300}}, 64, 6),
}


@dataclass(frozen=True)
class CurveSet:
    data: str
    arm: str

    def __str__(self) -> str:
        return f"{self.data}.{self.arm}"

    def file(self, folder: Path) -> Path:
        return folder / f"{self}.jsonl"

    def plan(self, fashion: Path) -> Plan:
        data, batch_size, _ = DATA[self.data]
        study = {
            "task": "classification",
            "data": data | ({"path": str(fashion)} if data["format"] == "fashion_mnist" else {}),
            "train": {"epochs": EPOCHS, "batch_size": batch_size},
            "arms": {ARM: ARMS[self.arm][0]},
            "search": {"metric": METRIC},
            "confirm": {"seeds": 0},
        }
        return make_plan(study_from(study, Path(f"{self}.yaml")))

    def grid(self, space: Space) -> list[Point]:
        def values(name: str, dimension: Dimension) -> list[Any]:
            if isinstance(dimension, Choice):
                return list(dimension.options)
            spaced = np.geomspace if dimension.log else np.linspace
            return spaced(dimension.low, dimension.high, ARMS[self.arm][1][name.partition("[")[0]]).tolist()

        points: list[Point] = [{}]
        for path in space.varying:
            key = ".".join(path)
            points = [point | {key: value} for point in points for value in values(*space.dimension(path, point))]
        return points


# The search's defaults were chosen on the first, and only then replayed on the second.
TUNED_ON = [*(CurveSet("digits", arm) for arm in ARMS), *(CurveSet("fashion-100", arm) for arm in list(ARMS)[1:])]
HELD_OUT = [CurveSet("fashion-20", arm) for arm in ARMS]


def record(curves: CurveSet, plan: Plan, folder: Path) -> None:
    """A line for each run. It goes on from the lines that the file has."""
    file = curves.file(folder)
    runs = [(point, seed) for seed in range(DATA[curves.data][2]) for point in curves.grid(plan.arms[ARM].space)]
    folder.mkdir(parents=True, exist_ok=True)
    done = len(file.read_text().splitlines()) if file.exists() else 0
    for point, seed in runs[done:]:
        line = json.dumps({"point": point, "seed": seed, **_train(plan, point, seed)})
        with file.open("a") as stream:
            stream.write(line + "\n")


def _train(plan: Plan, point: Point, seed: int) -> dict[str, Any]:
    """A run that diverges has a short curve and no test score."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(plan.arms[ARM].config(point, seed), plan.data, CPU, RunFolder(Path(scratch)), Path(scratch))
        try:
            while not run.trained:
                run.train_epoch()
            with torch.no_grad():
                test = run.task.eval().evaluate("test").metrics[METRIC]
        except NonFiniteError:
            test = None
    return {"curve": [epoch.validation[METRIC] for epoch in run.history], "test": test}
