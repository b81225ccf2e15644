"""A training step of each task beside a plain PyTorch loop's, and compiled beside eager. No Ray is needed.

A step's cost does not depend on what the images show, so they are digits or noise.
"""

import copy
import os
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.peers import plain_steps
from trainables.models.acceleration import choose_hardware
from trainables.regularizers import Batch
from trainables.run.loop import Run
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config
from trainables.training.optimization import lr_factor

Step = Callable[[Batch], Any]

FEWEST_TURNS = 6
RESNET18 = {"name": "resnet18"}


def steps(scratch: Path, device: str, seconds: float, cases: str = "") -> None:
    """Both get a copy of one model, the same batches and precision, and one thread."""
    for name, values in _chosen(scratch, cases).items():
        run = _start(scratch, values, device, "eager")
        ours, plain, ratio = _in_turns(run, _step_of(run), _plain_step(run), seconds)
        print(f"{name}: {ours:.1f} ms against {plain:.1f} ms, {ratio:.3f} times the plain loop's", flush=True)


def compiling(scratch: Path, device: str, seconds: float, cases: str = "resnet8,resnet18") -> None:
    """A node's first run compiles from nothing, and each later one from PyTorch's cache."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "compiled")
    for name, values in _chosen(scratch, cases).items():
        waits = []
        for _ in range(2):
            run = _start(scratch, values, device, "compiled")
            batch, started = next(run.task.batches(0, None)), time.monotonic()
            _step_of(run)(batch).item()
            waits.append(time.monotonic() - started)
        eager = _step_of(_start(scratch, values, device, "eager"))
        with_it, without, ratio = _in_turns(run, _step_of(run), eager, seconds)
        print(
            f"{name}: {with_it:.1f} ms against {without:.1f} ms, {ratio:.3f} times an eager step's. "
            f"Compiling takes {waits[0]:.0f} s at first, and {waits[1]:.1f} s in a later run.",
            flush=True,
        )


def _chosen(scratch: Path, cases: str) -> dict[str, dict[str, Any]]:
    os.environ["FAIRTRIAL_CACHE"] = str(scratch / "cache")
    digits = {"format": "digits", "channels": 3, "size": 32}
    runs: dict[str, dict[str, Any]] = {
        "resnet8": {"task": "classification", "data": digits, "model": {"name": "resnet8"}},
        "resnet18": {
            "task": "classification",
            "data": digits | {"size": 96},
            "model": RESNET18,
            "train": {"batch_size": 32},
        },
        "multilabel": {"task": "multilabel", "data": _tags(scratch), "model": RESNET18, "train": {"batch_size": 32}},
        "segmentation": {"task": "segmentation", "data": _masks(scratch), "model": RESNET18},
        "reid": {"task": "reid", "data": _people(scratch), "model": RESNET18, "train": {"triplet_weight": 1}},
        "generation": {"task": "generation", "data": digits | {"bias": {"shares": {"0": 0.9, "1": 0.1}}}},
    }
    return {name: runs[name] for name in cases.split(",")} if cases else runs


def _start(scratch: Path, values: dict[str, Any], device: str, kernels: str) -> Run:
    config = parse_config(values)
    hardware = replace(choose_hardware(config.train, 1, device == "cuda"), kernels=kernels)
    run = Run(config, load_data(config), hardware, RunFolder(scratch / "run"), scratch)
    run.task.train()
    return run


def _step_of(run: Run) -> Step:
    """All that the training loop does with a batch."""

    def step(batch: Batch) -> Any:
        factor = lr_factor(run.config.train, 0, run.task.steps_per_epoch())
        for updater in run.updaters.values():
            updater.scale_lr(factor)
        return [loss.detach() for loss in run.task.step(batch, run.stack, run.updaters).values()][-1]

    return step


def _plain_step(run: Run) -> Step:
    task: Any = run.task
    if run.config.task == "generation":
        generator, discriminator = copy.deepcopy([task.generator, task.discriminator])
        step = plain_steps.generation(generator, discriminator, task.hardware.autocast)
    else:
        loss_of, adam = getattr(plain_steps, run.config.task), run.config.train.optimizer == "adam"
        step = plain_steps.supervised(loss_of, copy.deepcopy(task.model), task.hardware.autocast, adam)
    return lambda batch: step(batch.inputs, batch.targets)


def _in_turns(run: Run, first: Step, second: Step, seconds: float) -> tuple[float, float, float]:
    """The median milliseconds of each, and the median of their ratios. The first two turns warm up."""
    # On a CPU, the thread's own time leaves out what else the machine does.
    clock = time.thread_time if run.task.hardware.device == "cpu" else time.perf_counter
    batches, began = cycle(list(islice(run.task.batches(0, None), 4))), clock()
    times: dict[Step, list[float]] = {first: [], second: []}
    for turn in count():
        batch = next(batches)
        for step in (first, second) if turn % 2 else (second, first):
            started = clock()
            step(batch).item()
            times[step].append(1000 * (clock() - started))
        if turn > FEWEST_TURNS and clock() - began > seconds:
            break
    of_first, of_second = (np.array(each[2:]) for each in times.values())
    return median(of_first), median(of_second), median(of_first / of_second)


def _tags(scratch: Path) -> dict[str, Any]:
    rows = [f"{number}.png,a{number % 10};b{number % 7}" for number in range(200)]
    for number in range(len(rows)):
        _save_noise(scratch / f"tags/{number}.png", (96, 96, 3))
    (scratch / "tags/labels.csv").write_text("\n".join(["path,labels", *rows]))
    return {"format": "table", "path": scratch / "tags/labels.csv"}


def _masks(scratch: Path) -> dict[str, Any]:
    """With ADE20K's 150 classes."""
    for number, split in enumerate(["train"] * 32 + ["val", "test"]):
        _save_noise(scratch / f"masks/images/{split}/{number}.png", (128, 128, 3))
        _save_noise(scratch / f"masks/annotations/{split}/{number}.png", (128, 128), 150)
    return {"format": "folder", "path": scratch / "masks", "classes": [f"class {each}" for each in range(150)]}


def _people(scratch: Path) -> dict[str, Any]:
    folders = {"bounding_box_train": range(1, 61), "query": range(61, 71), "bounding_box_test": range(61, 71)}
    for folder, people in folders.items():
        for person, camera in ((person, camera) for person in people for camera in range(1, 5)):
            _save_noise(scratch / f"people/{folder}/{person:04}_c{camera}s1_000001_00.jpg", (128, 64, 3))
    return {"format": "market1501", "path": scratch / "people"}


def _save_noise(path: Path, shape: tuple[int, ...], values: int = 256) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng([*bytes(path)]).integers(values, size=shape, dtype=np.uint8)).save(path)
