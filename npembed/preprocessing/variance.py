"""Analysis of variance of a target over the values of a feature."""

import numpy as np

from npembed.core.arrays import Array

MIN_DISTINCT_COUNT = 30  # of a numeric column: bins already separate fewer values
_Z_THRESHOLD = 2.0  # standard deviations by which the variance between levels must exceed its null expectation


def estimate_variance_ratio(group_ids: Array, encoding_target: Array) -> float:
    """Return the variance within groups over that between them, or infinity if they do not differ significantly."""
    counts = np.bincount(group_ids)
    row_count = len(group_ids)
    group_count = np.count_nonzero(counts)
    if not 1 < group_count < row_count:
        return np.inf
    centered = encoding_target - encoding_target.mean(axis=0)
    explained = sum((np.bincount(group_ids, target) ** 2 / np.maximum(counts, 1)).sum() for target in centered.T)
    between = explained / (group_count - 1)
    within = max((centered**2).sum() - explained, 0) / (row_count - group_count)
    standard_error = np.sqrt(2 / (group_count - 1) + 2 / (row_count - group_count))
    if between <= within * (1 + _Z_THRESHOLD * standard_error):
        return np.inf
    typical_count = (row_count - counts @ counts / row_count) / (group_count - 1)
    return max(float(typical_count * within / (between - within)), 0.1)


def estimate_smoothness(x: Array, encoding_target: Array) -> float:
    """Return an upper bound on the correlation of adjacent values' effects: near 1 for an amount, near 0 for ids.

    It is infinite if too few values of `x` recur, or if the values have no significant effect.
    """
    is_present = ~np.isnan(x)
    values, group_ids, counts = np.unique(x[is_present], return_inverse=True, return_counts=True)
    if not MIN_DISTINCT_COUNT <= len(values) <= len(group_ids) / 2:
        return np.inf
    target = encoding_target[is_present, 0] - encoding_target[is_present, 0].mean()
    prior = estimate_variance_ratio(group_ids, target[:, None])
    if np.isinf(prior):
        return np.inf
    sums = np.bincount(group_ids, target)
    effects = sums / np.sqrt(counts * (counts + prior))  # scaled to equal variance
    reliability = np.sqrt(counts / (counts + prior))
    correlation = effects[1:] @ effects[:-1] / (effects @ effects) + _Z_THRESHOLD / np.sqrt(len(values))
    return float(correlation / np.mean(reliability[1:] * reliability[:-1]))
