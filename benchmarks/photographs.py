"""Studies of a pretrained ResNet-18 on the clothing photographs."""

import csv
import sys
import time
import zlib
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers.workload import LEFT_OUT, PRETRAINED, SIDE
from benchmarks.timing import environment, time_study, timed
from trainables.models.acceleration import choose_hardware
from trainables.models.adaptation import training_mode
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config

LEADING_STAGES = ["conv1", "bn1", "layer1", "layer2", "layer3"]


def clothing_run(table: Path, freeze: str | list[str]) -> dict[str, Any]:
    data = {"format": "table", "path": str(table), "unit": "sender_id", "exclude": {"label": LEFT_OUT}, "size": SIDE}
    return {"task": "classification", "data": data, "model": {"name": PRETRAINED, "freeze": freeze}}


def with_splits(table: Path, folder: Path) -> Path:
    """A copy of the table that gives fairtrial and its peers the same splits."""
    (folder := folder / "clothing").mkdir()
    (folder / "images").symlink_to(table.parent / "images")
    with table.open() as original, (folder / table.name).open("w") as copy:
        writer = csv.writer(copy)
        writer.writerow(["image", "sender_id", "label", "split"])
        for row in csv.DictReader(original):
            split = {0: "validation", 1: "test"}.get(zlib.crc32(row["sender_id"].encode()) % 7, "train")
            writer.writerow([row["image"], row["sender_id"], row["label"], split])
    return folder / table.name


def against_the_floor(scratch: Path, table: Path, train: dict[str, Any]) -> None:
    """Both from the start of the process to its exit. fairtrial starts with an empty cache."""
    study = clothing_run(table, "backbone") | {
        "train": {"epochs": 10, "lr": {"low": 0.003, "high": 0.3, "log": True}} | train,
        "arms": {name: {name: {}} for name in ("zero_input", "logit_adjust", "class_weights")},
        "search": {"trials": 12},
        "confirm": {"seeds": 5},
    }
    command = [sys.executable, "-m", "benchmarks.peers.floor", str(table)]
    floor, ours = timed(command, scratch, environment(scratch))[0], time_study(scratch / "study", study)
    print(f"the floor: {floor:.1f} s, the study: {ours:.1f} s, which is {ours / floor:.2f} times as long")


def frozen_stages(scratch: Path, table: Path, precision: str) -> None:
    """Steps with and without stored outputs take turns, on one thread. Each includes getting its batch."""
    runs, data = [], None
    for store in (False, True):
        train = {"batch_size": 32, "store_frozen": store, "precision": precision}
        config = parse_config(clothing_run(table, LEADING_STAGES) | {"train": train})
        data = data or load_data(config)
        run = Run(config, data, choose_hardware(config.train, 1, False), RunFolder(scratch), scratch)
        runs.append((run, run.task.batches(0, None), list[float]()))
        training_mode(run.task)
    for _ in range(40):
        for run, batches, seconds in runs:
            started = time.perf_counter()
            run.task.step(next(batches), run.stack, run.updaters)
            seconds.append(time.perf_counter() - started)
    computed, stored = (1000 * median(seconds) for *_, seconds in runs)
    print(f"a step: {computed:.0f} ms, and {stored:.0f} ms with stored outputs, {computed / stored:.2f} times as fast")
