"""Feature crosses: pairs of categorical features with vectors of their own.

A network learns the interactions of frequent levels. Rare levels have too few rows for that.
"""

import itertools
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array

_CANDIDATE_COUNT = 10  # features, in descending order of level count
_MIN_LEVEL_COUNT = 100  # of the larger feature
_MAX_PAIR_COUNT = 2**18  # in all crosses together


class Cross(NamedTuple):
    """Two feature indices, the sorted `keys` of their id pairs that occur in several rows, and the row `counts`."""

    first: int
    second: int
    keys: Array
    counts: Array

    def encode_pairs(self, ids: Array) -> Array:
        """Return the 1-based code of each row's pair, or 0 for an unseen pair."""
        keys = _pack_id_pairs(ids, self.first, self.second)
        indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, indices + 1, 0)


def _pack_id_pairs(ids: Array, first: int, second: int) -> Array:
    return ids[:, first].astype(np.int64) << 32 | ids[:, second]


def choose_crosses(ids: Array, level_counts: list[int], max_count: int) -> list[Cross]:
    """Return up to `max_count` crosses whose pairs recur and are more numerous than either feature's levels."""
    candidates = sorted(range(len(level_counts)), key=lambda feature: -level_counts[feature])[:_CANDIDATE_COUNT]
    crosses: list[Cross] = []
    remaining_count = _MAX_PAIR_COUNT
    for first, second in itertools.combinations(candidates, 2):
        if len(crosses) == max_count or level_counts[first] < _MIN_LEVEL_COUNT:
            break
        keys, counts = np.unique(_pack_id_pairs(ids, first, second), return_counts=True)
        if 1.05 * level_counts[first] <= len(keys) <= min(remaining_count, 0.9 * len(ids)):
            is_repeated = counts > 1
            crosses.append(Cross(first, second, keys[is_repeated], counts[is_repeated]))
            remaining_count -= len(keys)
    return crosses
