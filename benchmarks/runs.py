"""Single runs: the probe's cost, the loop beside the tutorial's, and the published accuracy. No Ray is needed."""

import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.peers import tutorial
from benchmarks.peers.workload import BATCH, Workload, resnet
from study.commands.train import train_once
from study.console import make_console
from study.spec.plan import make_plan
from study.spec.study_file import load_study_file
from trainables.models.acceleration import choose_hardware
from trainables.regularizers.posthoc_adjust import PosthocAdjust
from trainables.run.loop import Run
from trainables.storage.files import read_json
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config
from trainables.training.hardware import Hardware


def cifar_run(folder: Path, cifar: str, depth: int, device: str, methods: dict[str, Any], kernels: str = "auto") -> Run:
    train = {"epochs": 200, "augment": {"shift": 4, "flip": True}, "kernels": kernels}
    values = {"task": "classification", "data": {"format": "parquet", "path": cifar}, "train": train}
    config = parse_config(values | {"model": {"name": f"resnet{depth}"}, "regularizers": methods})
    hardware = choose_hardware(config.train, 1, device == "cuda")
    return Run(config, load_data(config), hardware, RunFolder(folder), folder)


def probe_cost(scratch: Path, cifar: str, device: str) -> None:
    """Steps with and without it take turns, so that both meet the same disturbances."""
    methods: list[dict[str, Any]] = [{}, {"zero_input": {}}]
    runs, ratios = [cifar_run(scratch, cifar, 8, device, stack) for stack in methods], []
    for number, batch in enumerate(runs[0].task.batches(0, None)):
        seconds = {}
        for run in runs[:: 1 if number % 2 else -1]:
            started = time.perf_counter()
            run.task.train().step(batch, run.stack, run.updaters)["task_loss"].item()
            seconds[run] = time.perf_counter() - started
        ratios.append(seconds[runs[1]] / seconds[runs[0]])
    print(f"the probe adds {median(ratios) - 1:.1%} to a step, where one more row is {1 / BATCH:.1%}")


def epochs(scratch: Path, cifar: str, depth: int, device: str, kernels: list[str], repeats: int) -> None:
    """With zero input and validation, on one thread. The first epoch warms up, and is shown apart."""
    torch.set_num_threads(1)
    peer = tutorial.accuracies(Workload("cifar", cifar, 1, 1 + repeats), resnet(depth), 0.01, device)
    _time_epochs("tutorial", lambda: next(peer), repeats)
    for kind in kernels:
        run = cifar_run(scratch / kind, cifar, depth, device, {"zero_input": {}}, kind)
        _time_epochs(str(run.task.hardware), run.train_epoch, repeats)


def _time_epochs(name: str, train_epoch: Callable[[], object], repeats: int) -> None:
    first, *later = timeit.repeat(train_epoch, number=1, repeat=1 + repeats)
    print(f"{name}: {median(later):.2f} s an epoch, after a first of {first:.1f} s", flush=True)


def published_accuracy(out: Path, cifar: str) -> None:
    """The preset's baseline, which resumes if it is stopped. Then post-hoc logit adjustment of the same model."""
    plan = make_plan(load_study_file(Path("cifar100-lt"), [f"data.path={cifar}", "resources.cpus=1"]))
    plain = train_once(plan, out, "baseline", make_console())
    hardware = Hardware(**read_json(out / "run.json")["hardware"])
    config = plan.base_config.model_copy(update={"regularizers": {"posthoc_adjust": PosthocAdjust.Settings(tau=1)}})
    corrected = Run(config, plan.data, hardware, RunFolder(out / "adjusted"), out / "fits")
    corrected.load_trained(RunFolder(out))
    print(f"baseline: {plain.test['accuracy']}, adjusted: {corrected.finish(score_test=True).test['accuracy']}")
