"""Group the rows that share a relation, a query or any other id."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from npembed.core.arrays import Array, Ids


def group_indices(ids: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct value of `ids` in ascending order, with the indices at which it occurs."""
    if not len(ids):
        return
    order = np.argsort(ids, kind="stable")
    sorted_ids = ids[order]
    boundaries = np.flatnonzero(sorted_ids[1:] != sorted_ids[:-1]) + 1
    for start, stop in pairwise([0, *boundaries.tolist(), len(ids)]):
        yield int(sorted_ids[start]), order[start:stop]


def concatenate_ranges(starts: Ids, counts: Ids) -> Ids:
    """Return every index in the ranges from `starts` to `starts + counts`, in order."""
    indices = (starts - np.cumsum(counts) + counts).repeat(counts)
    indices += np.arange(len(indices))
    return indices


def expand_ranges(starts: Ids, counts: Ids) -> tuple[Ids, Ids]:
    """Return the index of the range of each element of `concatenate_ranges`, and those elements."""
    return np.arange(len(counts)).repeat(counts), concatenate_ranges(starts, counts)


def compute_starts(counts: Ids) -> Ids:
    """Return the index at which each of consecutive segments with `counts` elements starts."""
    return np.cumsum(counts) - counts


def number_within_segments(segment_ids: Ids, segment_count: int) -> Ids:
    """Return 0, 1, 2, … within each run of the sorted `segment_ids`."""
    starts = segment_ids.searchsorted(np.arange(segment_count))
    return np.arange(len(segment_ids)) - starts.take(segment_ids)


def sum_preceding(values: Ids, segment_ids: Ids, segment_count: int) -> Ids:
    """Return the sum of the `values` before each one, within its run of the sorted `segment_ids`."""
    sums = np.append(0, np.cumsum(values))
    return sums[:-1] - sums.take(segment_ids.searchsorted(np.arange(segment_count))).take(segment_ids)


def find_matches(sorted_keys: Ids, search_keys: Ids) -> tuple[Ids, Ids]:
    """Return (index in `search_keys`, index in `sorted_keys`) for every pair of equal elements."""
    starts = sorted_keys.searchsorted(search_keys)
    return expand_ranges(starts, sorted_keys.searchsorted(search_keys, side="right") - starts)


def count_groups(ids: Array, size: int) -> int:
    """Return the number of groups of at most `size` rows, where all rows of a group have the same id."""
    return int((-(-np.bincount(ids) // size)).sum())


def describe_groups(ids: Array, size: int) -> tuple[Array, Array, Array]:
    """Return, for each group, its id's start in the sorted `ids`, that id's row count, and its index within the id."""
    row_counts = np.bincount(ids)
    group_counts = -(-row_counts // size)
    group_ids, indices_within_id = expand_ranges(np.zeros_like(group_counts), group_counts)
    starts = np.cumsum(row_counts) - row_counts
    return starts[group_ids], row_counts[group_ids], indices_within_id


def build_padded_groups(ids: Array, size: int) -> Array:
    """Return the (groups, size) row indices of each group. A short group is padded with its last index."""
    starts, row_counts, indices_within_id = (column[:, None] for column in describe_groups(ids, size))
    offsets = np.minimum(indices_within_id * size + np.arange(size), row_counts - 1)
    return np.argsort(ids, kind="stable")[starts + offsets]
