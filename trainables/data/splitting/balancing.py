"""Choosing whole clusters of rows, so that the count in each stratum comes near its target.

The choice starts greedily from the rarest class, as in Sechidis et al., "On the Stratification of Multi-Label Data",
2011. Random moves and swaps then lower a chi-squared distance from the targets.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from scipy import sparse

MOST_ROUNDS = 60
TRIES = 6
# The search ends after this many tries that gained little or nothing.
PATIENCE = 3000
PARTNERS = 4
# A sample of this many clusters is searched for one on the right side.
SAMPLE = 48


@dataclass(frozen=True)
class Targets:
    """Each has a value for each stratum. The first stratum is all rows."""

    counts: np.ndarray
    # The cost of a miss is `weight * miss ** 2 / count + strictness * abs(miss)`.
    weights: np.ndarray
    strictness: np.ndarray
    # The costs of taking none of a stratum, and of leaving none.
    none_taken: np.ndarray
    none_left: np.ndarray
    # Whether more than the count is no miss.
    at_least: np.ndarray


class Choice:
    def __init__(self, members: sparse.csr_array, classes: int, prices: np.ndarray) -> None:
        """`members` counts each cluster's rows in each stratum: all rows, then the `classes`, then groups.

        A cluster with a price is taken only for a gain above it.
        """
        self.prices = prices
        self.members, self.by_stratum, self.classes = members, members.tocsc(), classes
        self.taken = np.zeros(members.shape[0], bool)
        self.supply: list[int] = members.sum(0).tolist()
        self.counts = [0] * members.shape[1]

    def start(self, wanted: np.ndarray, size: float, most: float) -> None:
        """Take clusters in order: for the `wanted` count of each class, up to `most` rows, and then up to `size`."""
        for label in np.argsort(self.supply[1 : 1 + self.classes], kind="stable"):
            self._fill(1 + label, wanted[label], most)
        self._fill(0, size, most)

    def improve(self, targets: Targets, seed: int) -> None:
        random = np.random.RandomState(seed)
        terms = list(zip(*(each.tolist() for each in vars(targets).values()), strict=True))

        def cost(stratum: int, count: int) -> float:
            target, weight, strictness, none_taken, none_left, at_least = terms[stratum]
            miss = max(target - count, 0) if at_least else abs(count - target)
            extreme = (0 if count else none_taken) + (none_left if count == self.supply[stratum] else 0)
            return weight * miss * miss / max(target, 1) + strictness * miss + extreme

        def is_off(stratum: int) -> bool:
            count, (target, _, strictness, *_) = self.counts[stratum], terms[stratum]
            # Chance alone misses by about the square root.
            tolerance = 0 if strictness else 0.1 * target**0.5
            nearer = count + (1 if count < target else -1)
            return abs(count - target) > tolerance and cost(stratum, nearer) < cost(stratum, count)

        def gain(clusters: list[int]) -> float:
            changes = self._changes(clusters).items()
            paid = sum(-self.prices[each] if self.taken[each] else self.prices[each] for each in clusters)
            return -paid + sum(cost(at, self.counts[at]) - cost(at, self.counts[at] + by) for at, by in changes if by)

        patience, common_first = PATIENCE, sorted(range(len(terms)), key=lambda stratum: -self.supply[stratum])
        for _ in range(MOST_ROUNDS):
            moved = False
            for stratum in (off for each in common_first for off in takewhile(is_off, [each] * TRIES)):
                moves = self._moves(stratum, self.counts[stratum] < terms[stratum][0], random)
                best, move = max(((gain(move), move) for move in moves), default=(0, []))
                if best > 1e-9:
                    self._switch(move)
                    moved = True
                if not (patience := patience - (best < 1)):
                    return
            if not moved:
                return

    def _fill(self, stratum: int, wanted: float, most: float) -> None:
        for cluster in self._clusters(stratum).tolist() if self.counts[stratum] < wanted else ():
            if not self.taken[cluster] and not self.prices[cluster]:
                rows = self._rows(cluster)
                fits = self.counts[stratum] + rows[stratum] / 2 <= wanted and self.counts[0] + rows[0] / 2 <= most
                if fits and all(self.counts[at] + rows[at] < self.supply[at] for at in rows if at <= self.classes):
                    self._switch([cluster])
                    if self.counts[stratum] >= wanted:
                        return

    def _moves(self, stratum: int, adding: bool, random: np.random.RandomState) -> list[list[int]]:
        """One cluster of the stratum changing sides: alone, or for one of the other side that shares a class."""
        moves = []
        for first in self._some(stratum, not adding, 1, random):
            shared = [at for at in self._rows(first) if 0 < at <= self.classes] or [0]
            partners = self._some(shared[random.randint(len(shared))], adding, PARTNERS, random)
            moves += [[first], *([first, partner] for partner in partners + self._some(0, adding, 1, random))]
        return moves

    def _some(self, stratum: int, taken: bool, count: int, random: np.random.RandomState) -> list[int]:
        clusters = self._clusters(stratum)
        sample = clusters[random.randint(len(clusters), size=SAMPLE)]
        return list(dict.fromkeys(sample[self.taken[sample] == taken][:count].tolist()))

    def _switch(self, clusters: list[int]) -> None:
        for stratum, change in self._changes(clusters).items():
            self.counts[stratum] += change
        self.taken[clusters] ^= True

    def _changes(self, clusters: list[int]) -> dict[int, int]:
        changes: dict[int, int] = {}
        for cluster in clusters:
            sign = -1 if self.taken[cluster] else 1
            for stratum, rows in self._rows(cluster).items():
                changes[stratum] = changes.get(stratum, 0) + sign * rows
        return changes

    def _rows(self, cluster: int) -> dict[int, int]:
        span = slice(*self.members.indptr[cluster : cluster + 2].tolist())
        return dict(zip(self.members.indices[span].tolist(), self.members.data[span].tolist(), strict=True))

    def _clusters(self, stratum: int) -> np.ndarray:
        return self.by_stratum.indices[slice(*self.by_stratum.indptr[stratum : stratum + 2].tolist())]
