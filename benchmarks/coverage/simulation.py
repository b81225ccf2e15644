"""Drawing small studies from a large one, whose mean difference is taken as the truth."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from study.findings.differences import ERROR_RATE
from study.findings.interval import Uncertainty
from study.findings.spread import Spread
from study.findings.verdict import FEWEST_SEEDS
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.tasks import Task

# An arm, the arm that it is compared with, and a metric.
Comparison = tuple[str, str, str]


@dataclass(frozen=True)
class Coverage:
    truth: float
    # The share of draws whose interval misses the truth, and that share for an interval over seeds alone.
    misses: float
    misses_by_seeds_alone: float
    # The mean width, over that of the narrowest interval of fixed width around the estimate that covers 95% of draws.
    width: float


def population_estimates(
    task: type[Task], runs: Mapping[str, Sequence[Predictions]], metrics: set[str], rows: np.ndarray
) -> dict[str, list[dict[str, Estimate]]]:
    blocks = Blocks.none(len(rows))
    return {arm: [task.estimates(run.take(rows), blocks, metrics) for run in seeds] for arm, seeds in runs.items()}


def coverage(
    task: type[Task],
    runs: Mapping[str, Sequence[Predictions]],
    comparisons: Sequence[Comparison],
    images: int,
    per_unit: int,
    draws: int,
) -> dict[Comparison, Coverage]:
    """Each draw takes seeds, and units with `per_unit` of their images, at random with replacement."""
    random, metrics, wanted = np.random.default_rng(0), {metric for *_, metric in comparisons}, defaultdict(set)
    for *pair, metric in comparisons:
        for arm in pair:
            wanted[arm].add(metric)
    some = next(iter(runs.values()))
    units = some[0].units
    by_unit = units.argsort(kind="stable").reshape(len(np.unique(units)), -1)[:, :per_unit]
    population = population_estimates(task, runs, metrics, by_unit.ravel())
    blocks = Blocks.of_units(drawn_units := np.arange(images) // per_unit)

    def drawn(run: Predictions, rows: np.ndarray, names: set[str]) -> dict[str, Estimate]:
        # A unit that is drawn twice counts as two.
        run = replace(taken := run.take(rows), columns=taken.columns | {"unit": drawn_units})
        return task.estimates(run, blocks, names)

    outcomes = defaultdict(list)
    for _ in range(draws):
        rows = by_unit[random.integers(len(by_unit), size=images // per_unit)].ravel()
        seeds = random.integers(len(some), size=FEWEST_SEEDS).tolist()
        scored = {(arm, seed): drawn(runs[arm][seed], rows, wanted[arm]) for arm in wanted for seed in set(seeds)}
        spreads = {run: {name: Spread.of(scored[run][name], blocks) for name in wanted[run[0]]} for run in scored}
        for *pair, metric in comparisons:
            if (one := scored[pair[0], seeds[0]][metric]).value is None:
                continue
            arms = [[spreads[arm, seed][metric] for seed in seeds] for arm in pair]
            truth = np.subtract(*(_truth([each[metric] for each in population[arm]], one) for arm in pair))
            found = Uncertainty.of(*arms)
            alone = Uncertainty.of(*([Spread.without_items(float(run.score)) for run in arm] for arm in arms))
            ends = [found.mean, *found.interval(ERROR_RATE), *alone.interval(ERROR_RATE)]
            outcomes[(*pair, metric)].append([truth, *(end - truth for end in ends)])
    return {comparison: _summed_up(*np.array(found).T) for comparison, found in outcomes.items()}


def _truth(seeds: Sequence[Estimate], drawn: Estimate) -> float:
    """Over the classes and cells that count in the draw, since a score says nothing of the others."""
    if drawn.compares_parts:
        parts = np.array([each.values[0] for each in seeds])
        return float(drawn.reduce(np.where(np.isnan(drawn.values[0]), np.nan, parts)).mean())
    if drawn.terms and drawn.counts_hits:
        return float(np.mean([each.terms.score[~np.isnan(drawn.terms.score)] for each in seeds]))
    return float(np.mean([each.score for each in seeds]))


def _summed_up(truths: np.ndarray, errors: np.ndarray, *ends: np.ndarray) -> Coverage:
    """The `ends` of both intervals are measured from the truth."""
    misses = [1 - float(np.mean((low <= 0) & (high >= 0))) for low, high in (ends[:2], ends[2:])]
    ideal = 2 * np.quantile(np.abs(errors), 1 - ERROR_RATE)
    return Coverage(float(truths.mean()), *misses, float(np.mean(ends[1] - ends[0]) / ideal))
