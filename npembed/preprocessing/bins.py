"""Bin edges of a numeric column, and values in bin units. Edges are computed in float64 on the host.

Edges are values of the column itself, so rescaling the column moves them with it and changes no position.
"""

import numpy as np

from npembed.core.arrays import Array, namespace

_TREE_CANDIDATE_COUNT = 1024


def quantile_edges(x: Array, bins: int = 48) -> Array:
    """Return the edges of equally full bins.

    A value that would fill several bins, as 0 often does, gets one, and the other values share the remaining bins.

    Args:
        x: (rows,) numbers. NaN is skipped.
        bins: The maximum number of bins.

    Returns:
        Up to `bins` + 1 distinct edges; all distinct values, if they are no more than that.

    Example:
        >>> from npembed.tabular import quantile_edges
        >>> quantile_edges(range(1, 101), bins=4).tolist()
        [1.0, 25.0, 50.0, 75.0, 100.0]
    """
    x = np.asarray(x, np.float64)
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    if len(values) <= bins + 1:
        return values
    # The cap on a value's count at which a capped value fills exactly one bin.
    top_counts = np.sort(counts)[::-1][:bins]
    max_count = np.min((counts.sum() - np.cumsum(top_counts) + top_counts) / (bins - np.arange(bins)))
    cumulative_counts = np.cumsum(np.minimum(counts, np.ceil(max_count).astype(np.int64)))
    inner_indices = np.searchsorted(cumulative_counts * bins, np.arange(1, bins) * cumulative_counts[-1])
    return values[np.unique([0, *inner_indices, len(values) - 1])]


def tree_edges(x: Array, y: Array, bins: int = 48, least_rows: int = 16) -> Array:
    """Return edges at the splits of a one-feature regression tree, grown best first.

    A split gives two edges, the values on either side of it, so that a step in `y` is preserved.

    Args:
        x: (rows,) numbers. NaN is skipped.
        y: (rows,) or (rows, outputs) targets.
        bins: The maximum number of bins.
        least_rows: The minimum number of rows on either side of a split.

    Returns:
        Increasing edges.

    Example:
        >>> from npembed.tabular import tree_edges
        >>> import numpy as np
        >>> tree_edges(np.arange(100), np.arange(100) >= 70, bins=3).tolist()
        [0.0, 69.0, 70.0, 99.0]
    """
    x = np.asarray(x, np.float64)
    order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    x, y = x[order], np.asarray(y, np.float64).reshape(len(x), -1)[order]
    if not len(x):
        return x
    boundaries = np.append(0, np.searchsorted(x, quantile_edges(x, _TREE_CANDIDATE_COUNT), side="right"))
    sums = np.vstack([np.zeros(y.shape[1]), np.cumsum(y - y.mean(axis=0), axis=0)[boundaries[1:] - 1]])

    def find_best_split(low: int, high: int) -> tuple[float, int, int, int]:
        left_count = boundaries[low + 1 : high] - boundaries[low]
        right_count = boundaries[high] - boundaries[low + 1 : high]
        mean_difference = (sums[low + 1 : high] - sums[low]) / left_count[:, None] - (
            sums[high] - sums[low + 1 : high]
        ) / right_count[:, None]
        gain = (
            (mean_difference**2).sum(axis=1)
            * left_count
            * right_count
            / (left_count + right_count)
            * (np.minimum(left_count, right_count) >= least_rows)
        )
        return (gain.max(), low + 1 + int(gain.argmax()), low, high) if len(gain) else (0.0, low, low, high)

    edges = {x[0], x[-1]}
    leaves = [find_best_split(0, len(boundaries) - 1)]
    while len(edges) < bins and max(leaves)[0] > 0:
        leaves.sort()
        _, split, low, high = leaves.pop()
        edges |= {x[boundaries[split] - 1], x[boundaries[split]]}
        leaves += [find_best_split(low, split), find_best_split(split, high)]
    return np.array(sorted(edges))


def bin_units(x: Array, edges: Array) -> Array:
    """Return the position of `x` among `edges`, as NumPy float64, or as a traced array under a JAX transformation.

    Args:
        x: Numbers of any shape.
        edges: Increasing edges.

    Returns:
        0 at the first edge, 1 at the second and so on, linear in between, and constant beyond the ends.

    Example:
        >>> from npembed.tabular import bin_units
        >>> bin_units([-5, 55, 1e9], edges=[0, 10, 100]).tolist()
        [0.0, 1.5, 2.0]
    """
    positions = np.arange(len(edges), dtype=np.float64)
    try:
        return np.interp(np.asarray(x, np.float64), edges, positions)
    except TypeError:  # traced arrays cannot be converted to NumPy
        xp = namespace(*(array for array in (x, edges) if hasattr(array, "__array_namespace__")))
        return xp.interp(xp.asarray(x), xp.asarray(edges), positions)


def microaggregate(x: Array) -> Array:
    """Average the values that occur once in adjacent pairs, so that no bin edge discloses a single row's value.

    If their number is odd, the middle one becomes NaN.
    """
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    singletons = np.flatnonzero((counts == 1) & ~np.isnan(values))
    if len(singletons) % 2:
        values[singletons[len(singletons) // 2]] = np.nan
        singletons = np.delete(singletons, len(singletons) // 2)
    values[singletons] = np.repeat(values[singletons[0::2]] / 2 + values[singletons[1::2]] / 2, 2)
    return values[inverse]
