"""Which rows must stay together, and the classes and groups whose shares a hold-out should have."""

from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

# Values with fewer rows than this on average are ids or measurements, and no groups.
ROWS_PER_GROUP = 5
# With more columns, their pairs would be too many to follow.
MOST_CROSSED_COLUMNS = 6


def codes_of(values: Sequence[Hashable]) -> np.ndarray:
    """A number for each distinct value, in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def one_hot(codes: np.ndarray, width: int | None = None) -> sparse.csr_array:
    shape = (len(codes), width or codes.max() + 1)
    return sparse.csr_array((np.ones(len(codes), np.int32), (np.arange(len(codes)), codes)), shape)


def linked(*keys: Sequence[Hashable]) -> np.ndarray:
    """A number for each row. Rows that share any key, directly or by way of others, get the same one."""
    codes = [codes_of(key) for key in keys]
    firsts = np.concatenate([np.unique(each, return_index=True)[1][each] for each in codes])
    count = len(codes[0])
    links = (np.ones(len(firsts)), (np.tile(np.arange(count), len(codes)), firsts))
    return connected_components(sparse.coo_array(links, (count, count)), directed=False)[1]


def group_strata(traits: Sequence[tuple[str, ...]], labels: np.ndarray | None = None) -> list[sparse.csr_array]:
    """A matrix of rows by groups for each column, and for each pair of columns, the class being one."""
    columns = [codes_of(column) for column in zip(*traits, strict=False)]
    pairs = list(combinations(columns, 2)) if len(columns) <= MOST_CROSSED_COLUMNS else []
    pairs += [] if labels is None else [(labels, column) for column in columns]
    crossed = (np.unique(first * (second.max() + 1) + second, return_inverse=True)[1] for first, second in pairs)
    # A few of each tiny intersection would add up to most of a rare group.
    large = (one_hot(each)[:, np.bincount(each) >= ROWS_PER_GROUP] for each in crossed)
    return [*map(one_hot, columns), *(strata for strata in large if strata.shape[1])]
