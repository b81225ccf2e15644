"""What would settle an interval that includes zero."""

import numpy as np

from study.findings.interval import Uncertainty

POWER = 0.8
MOST_SEEDS, MOST_TIMES_THE_ITEMS = 1000, 1000


def advice(found: Uncertainty, test_size: tuple[int, int] | None, margin: float | None, error_rate: float) -> str:
    """The round that would likely tell the difference from zero, or from the margin, if it is as observed."""
    distance = max(abs(found.mean), (margin or 0) - abs(found.mean))
    seeds = np.unique(np.geomspace(found.seeds, MOST_SEEDS, 200).round())[:, None]
    factors = np.geomspace(1, MOST_TIMES_THE_ITEMS, 200)
    enough = found.reach(seeds, factors, error_rate, POWER) <= distance
    # A score such as sensitivity rests on only some of the images, and the others must grow with those.
    counts = test_size or (found.first.items, found.first.units)
    if not enough.any():
        return f"not even {MOST_SEEDS:,} seeds and {MOST_TIMES_THE_ITEMS:,} times the test images would settle it"

    def more_seeds(row: np.intp) -> str:
        return f"about {seeds[row, 0]:.0f} seeds"

    def more_items(column: np.intp) -> str:
        items, units = (float(f"{factors[column] * count:.2g}") for count in counts)
        return f"about {items:,.0f} test images" + (f" from {units:,.0f} units" if units < items else "")

    by_seeds, by_items = enough[:, 0], enough[0]
    if by_seeds.any() and by_items.any():
        return f"{more_seeds(by_seeds.argmax())} would settle it, or {more_items(by_items.argmax())}"
    if by_seeds.any():
        return f"{more_seeds(by_seeds.argmax())} would settle it, and more test images alone would not"
    if by_items.any():
        return f"{more_items(by_items.argmax())} would settle it, and more seeds alone would not"
    row, column = np.unravel_index(np.where(enough, seeds * factors, np.inf).argmin(), enough.shape)
    return f"{more_seeds(row)} and {more_items(column)} together would settle it"
