"""Drawing small studies from a large one, whose mean difference is taken as the truth."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from study.findings.interval import Spread, Uncertainty
from study.findings.verdict import ERROR_RATE, FEWEST_SEEDS
from trainables.metrics.estimate import Blocks
from trainables.metrics.predictions import Predictions
from trainables.tasks import Task

# An arm, the arm that it is compared with, and a metric.
Comparison = tuple[str, str, str]


def true_differences(
    task: type[Task], runs: Mapping[str, Sequence[Predictions]], comparisons: Sequence[Comparison], rows: np.ndarray
) -> dict[Comparison, float]:
    """Over all seeds, on the population's `rows`."""
    metrics, blocks = {metric for _, _, metric in comparisons}, Blocks.none(len(rows))
    found = {arm: [task.estimates(run.take(rows), blocks, metrics) for run in seeds] for arm, seeds in runs.items()}
    return {
        (arm, reference, metric): float(
            np.mean(
                [
                    ours[metric].score - theirs[metric].score
                    for ours, theirs in zip(found[arm], found[reference], strict=True)
                ]
            )
        )
        for arm, reference, metric in comparisons
    }


def miss_rates(
    task: type[Task],
    runs: Mapping[str, Sequence[Predictions]],
    comparisons: Sequence[Comparison],
    images: int,
    per_unit: int,
    draws: int,
) -> dict[Comparison, dict[str, float]]:
    """Each draw takes seeds, and units with `per_unit` of their images, at random with replacement.

    Returns the true difference, and the share of misses of the verdict's interval and of one over seeds alone.
    """
    random, metrics = np.random.default_rng(0), {metric for _, _, metric in comparisons}
    some = next(iter(runs.values()))
    units = some[0].units
    by_unit = units.argsort(kind="stable").reshape(len(np.unique(units)), -1)[:, :per_unit]
    truth = true_differences(task, runs, comparisons, by_unit.ravel())
    blocks = Blocks.of_units(np.arange(images) // per_unit)
    misses: Counter[tuple[Comparison, str]] = Counter()
    for _ in range(draws):
        rows = by_unit[random.integers(len(by_unit), size=images // per_unit)].ravel()
        seeds = random.integers(len(some), size=FEWEST_SEEDS).tolist()
        estimates = {
            (arm, seed): task.estimates(runs[arm][seed].take(rows), blocks, metrics)
            for arm in runs
            for seed in set(seeds)
        }
        spreads = {
            (run, metric): Spread.of(found[metric], blocks) for run, found in estimates.items() for metric in metrics
        }
        for comparison in comparisons:
            pair = [[spreads[(arm, seed), comparison[2]] for seed in seeds] for arm in comparison[:2]]
            seeds_alone = [[Spread.without_items(float(run.score)) for run in arm] for arm in pair]
            for kind, arms in {"verdict": pair, "seeds alone": seeds_alone}.items():
                low, high = Uncertainty.of(*arms).interval(ERROR_RATE)
                misses[comparison, kind] += not low <= truth[comparison] <= high
    return {
        comparison: {"truth": truth[comparison]}
        | {kind: misses[comparison, kind] / draws for kind in ("verdict", "seeds alone")}
        for comparison in comparisons
    }
