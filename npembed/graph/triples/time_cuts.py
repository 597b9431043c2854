"""Choose the times at which held-out splits start. Events with one timestamp are never separated."""

from collections.abc import Sequence

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.graph.triples.sets import is_first_occurrence


def find_time_cuts(times: Array, sizes: Sequence[int]) -> Array:
    """Return the ascending start time of each of the last `len(sizes)` periods, whose sizes are nearest to `sizes`.

    `times` must have more distinct values than there are `sizes`. Each period gets at least one, as does the rest.
    """
    distinct_times, counts = np.unique(times, return_counts=True)
    end = len(distinct_times)
    cuts = np.empty(len(sizes))
    for period in reversed(range(len(sizes))):
        period_sizes = np.cumsum(counts[period + 1 : end][::-1])
        end -= 1 + int(np.abs(period_sizes - sizes[period]).argmin())
        cuts[period] = distinct_times[end]
    return cuts


def find_head_cuts(heads: Ids, times: Array, fractions: Sequence[float], entity_count: int) -> Array:
    """Return the (len(fractions), entity_count) start times of each head's last periods, or inf where it has none.

    The events of a head at one time go to the period that has most of them, except that its earliest are in none.
    """
    order = np.lexsort((times, heads))
    heads = heads[order]
    times = times[order]
    is_first_of_head = is_first_occurrence(heads)
    starts = np.flatnonzero(is_first_of_head | is_first_occurrence(times))
    midpoints = (starts + np.append(starts[1:], len(heads))) / 2
    event_counts = np.bincount(heads, minlength=entity_count)
    later_fractions = (np.cumsum(event_counts)[heads[starts]] - midpoints) / event_counts[heads[starts]]
    cuts = np.full((len(fractions), entity_count), np.inf)
    for period in range(len(fractions)):
        rows = starts[(later_fractions < sum(fractions[period:])) & ~is_first_of_head[starts]]
        np.minimum.at(cuts[period], heads[rows], times[rows])
    return cuts
