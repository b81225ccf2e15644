"""What a study costs beyond its training, and how that grows with trials and data."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.searches import ZERO_INPUT
from benchmarks.timing import ROOT, SLOTS, environment, study_command, time_study
from study.api import load
from study.spec.yaml_io import read_yaml
from trainables.storage.run_folder import RunFolder


def garments(fashion: str, trials: int, epochs: int) -> dict[str, Any]:
    cut = {"long_tail": {"ratio": 100, "head": 2000}, "validation_per_class": 200}
    return {
        "task": "classification",
        "data": {"format": "fashion_mnist", "path": fashion, **cut},
        "train": {"epochs": epochs},
        "arms": {"arm": ZERO_INPUT},
        # The baseline is one of the trainings.
        "search": {"trials": trials - 1},
        "confirm": {"seeds": 0},
    }


def quick_start(scratch: Path) -> None:
    """A run counts as training for its median epoch times their number, so that no start-up hides in the first."""
    for cache in ("empty", "filled"):
        seconds = time_study(scratch, read_yaml(ROOT / "examples/quickstart.yaml"))
        histories = [RunFolder(run).read_history() for run in (scratch / "out/trials").iterdir()]
        training = sum(len(epochs) * median(epoch.seconds for epoch in epochs) for epochs in histories) / SLOTS
        print(f"with the cache {cache}: {seconds:.1f} s, of which {seconds - training:.1f} s are not training")
        (scratch / "out").rename(scratch / cache)


def overhead(scratch: Path, fashion: str) -> None:
    """While trials run: the time that workers spend outside epochs, plus the CPU time of every other process."""
    watched = _watch(scratch, garments(fashion, trials=10, epochs=11))
    results = load(scratch / "out")
    # The first trials hold the start-up, so each worker counts from the end of its first.
    trials = sorted(results.record.trials, key=lambda trial: trial.ended or 0)
    ends = [trial.ended or 0 for trial in trials]
    available = sum(ends[-SLOTS:]) - sum(ends[:SLOTS])
    between_epochs = 1 - sum(trial.seconds for trial in trials[SLOTS:]) / available
    first, *_, last = (sample for sample in watched if ends[0] <= sample["time"] <= ends[-1])
    others = (last["other_cpu"] - first["other_cpu"]) / ((last["time"] - first["time"]) * SLOTS)
    print(f"trials of {median(trial.seconds for trial in trials):.1f} s: {between_epochs:.1%} between epochs", end=", ")
    print(f"{others:.1%} for the driver, Ray and MLflow, {between_epochs + others:.1%} in all")


def help_time() -> None:
    def once() -> float:
        started = time.monotonic()
        subprocess.run([Path(sys.executable).with_name("fairtrial"), "--help"], check=True, capture_output=True)
        return time.monotonic() - started

    print(f"--help: {median(once() for _ in range(5)):.2f} s")


def many_trials(scratch: Path, counts: list[int]) -> None:
    """Trials of one tiny step, so that nothing hides the study's own cost. From the first ending to the exit."""
    for count in counts:
        study = {
            "task": "classification",
            "data": {"format": "digits"},
            "train": {"epochs": 1, "steps_per_epoch": 1},
            "arms": {"arm": ZERO_INPUT},
            "search": {"trials": count - 1},
            "confirm": {"seeds": 0},
        }
        time_study(scratch / str(count), study)
        exited, ends = time.time(), [trial.ended or 0 for trial in load(scratch / f"{count}/out").record.trials]
        print(f"{len(ends)} trials: {(max(ends) - min(ends)) / count * 1000:.0f} ms each to the last ending", end=", ")
        print(f"{(exited - min(ends)) / count * 1000:.0f} ms with MLflow and the report complete", flush=True)


def more_data(scratch: Path, fashion: str) -> None:
    for each_class in (580, 5800):
        folder, study = scratch / str(each_class), garments(fashion, trials=4, epochs=1)
        study["data"]["long_tail"] = {"ratio": 1, "head": each_class}
        started = time.monotonic()
        watched = _watch(folder, study)
        seconds, trained = time.monotonic() - started, load(folder / "out").trials.seconds.sum()
        decoded = sorted(path.stat().st_size // 10**6 for path in folder.glob("cache/decoded/*.pixels"))
        print(f"{10 * each_class} images: {seconds:.0f} s, of which epochs {trained / SLOTS:.1f} s", end="; ")
        print(f"decoded splits of {decoded} MB; a worker's own memory {max(each['memory'] for each in watched):.0f} MB")


def _watch(folder: Path, study: dict[str, Any]) -> list[dict[str, float]]:
    """Run the study, and note each second the CPU time of all but its workers, and a worker's unshared memory."""
    command, samples = study_command(folder, study), []
    driver = psutil.Popen(command, cwd=folder, env=environment(folder), stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [driver, *driver.children(recursive=True)]
            workers = [each for each in family if "run.supervised" in " ".join(each.cmdline())]
            other_cpu = sum(sum(each.cpu_times()[:2]) for each in family if each not in workers)
            memory = max((each.memory_info().rss - each.memory_info().shared for each in workers), default=0)
            samples.append({"time": time.time(), "other_cpu": other_cpu, "memory": memory / 10**6})
        time.sleep(1)
    if driver.returncode:
        sys.exit(f"The study in {folder} failed.")
    return samples
