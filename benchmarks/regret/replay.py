"""Searches on recorded curves, through the study's own stages, sampler and selection."""

import tempfile
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.regret.curves import Curves
from benchmarks.regret.recording import ARM, CPU, EPOCHS, HELD_OUT, METRIC, TUNED_ON, record
from benchmarks.regret.stock import stock_search
from search_spaces.space import Point
from study.findings.summarise import summarise
from study.record.folder import StudyFolder
from study.record.journal import Journal
from study.record.launch import note_launch
from study.record.trial import Trial
from study.search.gp import search_seeds
from study.search.stages import Stages
from study.spec.plan import Plan
from study.spec.study_file import Search
from trainables.storage.run_folder import Epoch, Result, RunFolder

TRIALS, SLOTS = 24, 2
# Each is a study file's `search`.
SEARCHES: dict[str, dict[str, Any]] = {
    "tpe": {"sampler": "tpe", "trials": TRIALS},
    "tpe, pruned": {"sampler": "tpe", "trials": TRIALS, "prune": True},
    "gp, 8 trials": {"trials": TRIALS // 3},
    "gp, 12 trials": {"trials": TRIALS // 2},
    "gp": {"trials": TRIALS},
}


def replay(plan: Plan, curves: Curves, seeds: list[int]) -> tuple[Point, int]:
    """The arm's best setting, and the epochs spent on the arm. The recorded `seeds` stand in for the search's."""
    recorded = dict(zip(search_seeds(plan.file.seed), seeds, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        journal = Journal(StudyFolder.create(Path(scratch, "study")))
        note_launch(journal, plan, CPU)
        stages = Stages(plan, journal, SLOTS)
        running: deque[Trial] = deque()
        while True:
            while len(running) < SLOTS and (trial := stages.take()):
                running.append(trial)
            if not running:
                break
            trial = running.popleft()
            # The baseline's run matters only where the arm's default setting shares it.
            setting = trial.params if trial.arm == ARM else plan.arms[ARM].default_point
            curve = curves.curve(setting, recorded[trial.config.seed])
            _write_run(journal.folder.run(trial.key), curve, trial.prune_below)
            stages.returned(trial)
        point = summarise(plan, journal, journal.folder, None).arms[ARM].params
    assert point is not None
    return point, sum(len(trial.curve) for trial in journal.searched(ARM))


def _write_run(run: RunFolder, curve: list[float], prune_below: dict[str, float]) -> None:
    behind = (int(epoch) for epoch, least in prune_below.items() if max(curve[: int(epoch)], default=0) < least)
    curve = curve[: (pruned := next(behind, None))]
    run.write_history([Epoch(number, 0, 0, {}, {METRIC: score}) for number, score in enumerate(curve, start=1)])
    if len(curve) < (pruned or EPOCHS):
        run.write_result(Result("failed", "It diverged."))
    else:
        run.weights.write_bytes(b"")
        run.write_result(Result("pruned" if pruned else "complete", None, len(curve), {METRIC: curve[-1]}))


def regrets(plan: Plan, curves: Curves, repeats: int) -> dict[str, list[tuple[float, int]]]:
    """By search: the regret and the epochs of each repeat. Repeats differ in the sampler's seed and the runs' seed."""
    found: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for repeat in range(repeats):
        seen, unseen = curves.seeds_for(repeat)
        outcomes = {"OptunaSearch and ASHA": stock_search(curves, TRIALS, repeat, seen[0])}
        for name, search in SEARCHES.items():
            file = plan.file.model_copy(update={"seed": repeat, "search": Search(metric=METRIC, **search)})
            outcomes[name] = replay(replace(plan, file=file), curves, seen)
        outcomes["the default setting"] = plan.arms[ARM].default_point, 0
        outcomes["all settings, 3 seeds"] = curves.best_on_validation(seen)
        for name, (point, epochs) in outcomes.items():
            found[name].append((curves.regret(point, unseen), epochs))
    return found


def report(folder: Path, fashion: Path, repeats: int, tuned_on: bool) -> None:
    """It first records the runs that `folder` lacks."""
    by_set = []
    for curve_set in TUNED_ON if tuned_on else HELD_OUT:
        plan = curve_set.plan(fashion)
        record(curve_set, plan, folder)
        by_set.append(regrets(plan, Curves(curve_set.file(folder), plan.arms[ARM].space), repeats))
        print(f"{curve_set}:")
        _show(by_set[-1:])
    print("All sets:")
    _show(by_set)


def _show(by_set: list[dict[str, list[tuple[float, int]]]]) -> None:
    for name in by_set[0]:
        regret, epochs = np.mean([each[name] for each in by_set], axis=0).T
        error = regret.std(ddof=1) / len(regret) ** 0.5
        print(f"  {name:<22} {epochs.mean():4.0f} epochs, regret {100 * regret.mean():.2f} ± {100 * error:.2f} points")
