"""What a verdict's interval leaves out, and what it would take to narrow it."""

from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np
from safetensors.numpy import load
from scipy.special import stdtrit

from study.findings.verdict import ERROR_RATE, FEWEST_SEEDS, ROUNDING
from trainables.storage.run_folder import RunFolder

POWER = 0.8
MOST_SEEDS = 1000


def bootstrap_interval(
    arm: Sequence[RunFolder], reference: Sequence[RunFolder], metric: str
) -> tuple[float, float] | None:
    """The middle 95% of the mean difference over resamples of the test items, with the trained models held fixed."""
    replicates = [
        [load(run.bootstrap.read_bytes()).get(metric) if run.bootstrap.exists() else None for run in runs]
        for runs in (arm, reference)
    ]
    if not arm or len(arm) != len(reference) or any(each is None for by_run in replicates for each in by_run):
        return None
    first, second = np.array(replicates).mean(1)
    differences = (first - second)[~np.isnan(first - second)]
    if not len(differences):
        return None
    low, high = np.percentile(differences, [2.5, 97.5])
    return float(low), float(high)


def seeds_to_settle(differences: Sequence[float], comparisons: int) -> int | None:
    """The seeds that give a new round an 80% chance of a verdict, if the effect and spread are as observed."""
    effect, spread = abs(fmean(differences)), stdev(differences)
    if spread <= ROUNDING * effect or effect == 0:
        return None
    seeds = np.arange(FEWEST_SEEDS, MOST_SEEDS + 1)
    needed = stdtrit(seeds - 1, 1 - ERROR_RATE / comparisons / 2) + stdtrit(seeds - 1, POWER)
    enough = seeds[needed * spread / np.sqrt(seeds) <= effect]
    return int(enough[0]) if len(enough) else None
