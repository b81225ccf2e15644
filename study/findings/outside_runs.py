"""Verdicts on runs that were made elsewhere."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.findings.describing import described
from study.findings.differences import Question, ScoredRun
from study.findings.judging import judge
from study.findings.scoring import ScoredItems
from study.record.summary import Results
from study.spec.study_file import BASELINE, DEFAULT_MARGIN
from trainables.data.intake import Intake
from trainables.data.predicted.reader import PredictedRuns
from trainables.errors import InputError, first_few, suggestion
from trainables.metrics.estimate import FEWEST_UNITS
from trainables.metrics.predictions import Predictions
from trainables.storage.migration import FORMAT
from trainables.storage.run_folder import Metrics
from trainables.tasks import Task, task_named

HONEST_RUNS = (
    "These runs were made elsewhere. The verdicts hold if the test images steered no choice, and no run was dropped."
)

COPIES = "the predictions are an exact copy of another run's, and each seed needs a run of its own"

# By arm, then by seed.
Arms = dict[str, dict[str, Predictions]]


@dataclass(frozen=True)
class Comparing:
    metric: str | None = None
    margin: float | None = None
    # Whether runs with the same seed share their initial weights and batches.
    paired: bool = False
    # Further comparisons, besides each arm's with the baseline.
    pairs: Sequence[Sequence[str]] = ()


def compare_runs(table: PredictedRuns, asked: Comparing, name: str, readings: Sequence[Intake]) -> Results:
    """`readings` are those of the table and of any data."""
    task, arms = task_named(table.task), _arms(table, asked.paired)
    _require_pairs(asked.pairs, arms)
    scores = {arm: [task.scores_from(run).metrics for run in runs.values()] for arm, runs in arms.items()}
    everything = [run for runs in scores.values() for run in runs]
    defined = [name for name in everything[0] if all(run.get(name) is not None for run in everything)]
    items = ScoredItems(task, _question(task, asked, defined))
    runs = {arm: _scored(items, [*by_seed.values()], scores[arm], arm == BASELINE) for arm, by_seed in arms.items()}
    seeds = [int(seed) if seed.isdecimal() else seed for seed in arms[BASELINE]]
    findings = judge(runs, items, asked.pairs, seeds, 1)
    said = [HONEST_RUNS, *_doubts(arms), *(caveat for reading in readings for caveat in reading.caveats)]
    results = Results(
        **{field: getattr(findings, field) for field in findings.model_fields_set},
        made_elsewhere=True,
        covers="seeds and items",
        data_caveats=list(dict.fromkeys(said)),
        left_out={why: count for reading in readings for why, count in reading.left_out.items()},
        format=FORMAT,
        name=name,
        task=table.task,
    )
    return described(results, task)


def _scored(
    items: ScoredItems, runs: Sequence[Predictions], scores: Sequence[Metrics], is_baseline: bool
) -> list[ScoredRun]:
    """Copies of a run hide how much its seeds vary, so an arm that has any gets no interval."""
    counts = Counter(hashes := [run.fingerprint() for run in runs])
    copies = [counts[each] > 1 and not _could_repeat(run) for each, run in zip(hashes, runs, strict=True)]
    scored = [items.run(run, own, is_baseline) for run, own in zip(runs, scores, strict=True)]
    if not any(copies):
        return scored
    doubt = COPIES + ("" if "p" in runs[0].by_class else ". If they are separate runs, add their columns p.CLASS")
    return [
        ScoredRun(run.scores, {}, dict.fromkeys(run.scores, doubt) if is_copy else {})
        for run, is_copy in zip(scored, copies, strict=True)
    ]


def _could_repeat(run: Predictions) -> bool:
    """Separate runs agree on every item if they make no mistake, or always answer the same."""
    arrays = run.columns | run.by_class
    predicted = arrays["predicted"] if "predicted" in arrays else arrays["p"] >= 0.5
    return bool((predicted == arrays["label"]).all() or (predicted == predicted[0]).all())


def _arms(table: PredictedRuns, paired: bool) -> Arms:
    arms: Arms = {BASELINE: {}}
    for (arm, seed), run in table.runs.items():
        arms.setdefault(BASELINE if arm.lower() == BASELINE else arm, {})[seed] = run
    if not arms[BASELINE]:
        raise InputError(f"One arm must be called {BASELINE}. The table has {first_few(list(arms)[1:])}.")
    if len(arms) < 2:
        raise InputError(f"The table has only the {BASELINE}. `fairtrial evaluate` scores one model.")
    if not paired:
        return arms
    every = dict.fromkeys(seed for runs in arms.values() for seed in runs)
    if lacking := [f"{arm} lacks seed {seed}" for arm, runs in arms.items() for seed in every if seed not in runs]:
        raise InputError(f"--paired: every arm needs the same seeds, but {first_few(lacking)}.")
    return {arm: {seed: runs[seed] for seed in every} for arm, runs in arms.items()}


def _require_pairs(pairs: Sequence[Sequence[str]], arms: Arms) -> None:
    seen = [{arm, BASELINE} for arm in arms]
    for pair in pairs:
        for arm in (arm for arm in pair if arm not in arms):
            raise InputError(f"--pair: there is no arm '{arm}'. {suggestion(arm, arms)}")
        if len(pair) != 2 or len(set(pair)) != 2 or set(pair) in seen:
            raise InputError(f"--pair: name two arms that are not compared already, not {' and '.join(pair)}.")
        seen.append(set(pair))


def _question(task: type[Task], asked: Comparing, defined: list[str]) -> Question:
    # Without probabilities, multi-label has no mAP.
    main = task.main_metric(None)
    if (metric := asked.metric or (main if main in defined else "macro_f1")) not in defined:
        if metric not in task.metrics:
            raise InputError(f"--metric: there is no metric '{metric}'. {suggestion(metric, defined)}")
        raise InputError(
            f"--metric: {metric} is undefined on this table. It may need groups (--group) of {FEWEST_UNITS} units or "
            "more, a positive class (--positive), columns p.CLASS in every run, or training counts (--data). "
            f"Choose from: {', '.join(defined)}."
        )
    is_rate = task.metrics[metric].is_rate
    if asked.margin is not None and not 0 < asked.margin < (0.5 if is_rate else np.inf):
        raise InputError("--margin: give a positive difference. Rates run from 0 to 1, so one point is 0.01.")
    margin = asked.margin or (DEFAULT_MARGIN if is_rate else None)
    beside = main if main != metric and main in defined else None
    return Question(metric, task.metrics, margin, beside, task.breakdowns, asked.paired)


def _doubts(arms: Arms) -> list[str]:
    said = []
    if len({len(runs) for runs in arms.values()}) > 1:
        counts = ", ".join(f"{arm} {len(runs)}" for arm, runs in arms.items())
        said.append(
            f"The arms have different numbers of runs ({counts}). Leaving out one that failed flatters its arm."
        )
    return said
