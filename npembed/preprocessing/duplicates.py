"""Group the rows of a table that are duplicates of one observation.

A duplicate in the training rows reveals a held-out row's target, so each group stays on one side of every split, and
counts once in every statistic. Equal rows in a table of a few categories are independent observations instead, and
grouping those would hide a level from the rows that predict it. Row frequencies, order and targets distinguish the two,
but not always: shuffled copies of noise can be distributed exactly as independent rows whose levels have effects.
"""

from collections.abc import Iterable

import numpy as np

from npembed.core.arrays import Array

_MIN_DISTINCT_ROWS = 20  # a table with fewer is a lookup table, and has too few groups to hold any out
_MIN_EXCESS_RATIO = 1.5  # of a row's repeats to the number expected with independent columns
_MAX_SPARSE_FRACTION = 0.2  # of rows with equal features, below which grouping them costs little
_MAX_SMALL_GROUP_SIZE = 5
_MIN_EXCESS_FRACTION = 0.25  # of the repeated rows
_MAX_MEDIAN_GROUP_SIZE = 10
_MIN_MEASUREMENT_COUNT = 3  # columns of fractional numbers
_MAX_CONFLICT_RATIO = 0.25  # of the groups with unequal targets to the number expected with independent targets
_MAX_COINCIDENCE_PROBABILITY = 0.02
_MIN_CONFLICT_COUNT = 20  # expected pairs of rows with unequal targets, for their absence to be significant
_MIN_UNSORTED_CONFLICT_RATIO = 0.5  # between adjacent runs; fewer conflicts indicate a table sorted by its target


def find_duplicate_groups(feature_columns: list[Array], targets: Array) -> Array:
    """Return each row's group id, which is the index of the group's first row.

    Args:
        feature_columns: One (rows,) array per feature, in which equal values have equal entries.
        targets: (rows, targets) values.
    """
    row_count = len(targets)
    feature_ids = _encode_rows(feature_columns, row_count)
    target_ids = _encode_rows(targets.T, row_count)
    row_ids = _encode_rows([feature_ids, target_ids], row_count)
    if not feature_columns or feature_ids.max() + 1 == row_count:
        return np.arange(row_count)

    equal_feature_counts = _count_equal_rows(feature_ids)
    equal_row_counts = _count_equal_rows(row_ids)
    is_repeated = equal_feature_counts > 1
    is_sparse = bool(is_repeated.mean() <= _MAX_SPARSE_FRACTION)
    if row_ids.max() + 1 < _MIN_DISTINCT_ROWS and not is_sparse:
        return np.arange(row_count)

    if _has_consecutive_copies(feature_ids, target_ids):
        is_run_start = np.diff(row_ids, prepend=-1) != 0
        run_starts = np.flatnonzero(is_run_start)
        run_groups = find_duplicate_groups([column[run_starts] for column in feature_columns], targets[run_starts])
        return run_starts[run_groups][np.cumsum(is_run_start) - 1]

    is_excess = _find_excess_rows(feature_columns, feature_ids, is_sparse)

    # Grouping ignores a row's own target unless that value is rare: otherwise the groups would reveal it.
    has_equal_targets = equal_row_counts == equal_feature_counts
    group_keys = _split_replicated_rows(row_ids) + 2 * row_count  # offsets keep the three sets of keys disjoint
    if not _are_targets_constant(is_repeated, has_equal_targets, equal_feature_counts, target_ids):
        target_probabilities = (_count_equal_rows(target_ids) - equal_row_counts) / row_count
        has_rare_target = equal_feature_counts * target_probabilities < _MAX_COINCIDENCE_PROBABILITY
        group_keys = np.where(has_rare_target, row_ids + row_count, group_keys)
    if is_sparse or _are_targets_constant(is_excess, has_equal_targets, equal_feature_counts, target_ids):
        group_keys = np.where(is_excess, feature_ids, group_keys)
    _, first_rows, group_indices = np.unique(group_keys, return_index=True, return_inverse=True)
    return first_rows[group_indices]


def measure_independent_repeats(feature_columns: list[Array], targets: Array, group_ids: Array) -> float:
    """Return the fraction of rows that equal a row outside their duplicate group, in features and `targets`."""
    if not feature_columns:
        return 0.0
    row_ids = _encode_rows([*feature_columns, *targets.T], len(targets))
    equal_counts_in_group = _count_equal_rows(_encode_rows([row_ids, group_ids], len(targets)))
    return float(np.mean(_count_equal_rows(row_ids) > equal_counts_in_group))


def select_representatives(group_ids: Array) -> Array:
    """Return the index of the first row of each group."""
    return np.flatnonzero(group_ids == np.arange(len(group_ids)))


def sample_group_rows(group_ids: Array, generator: np.random.Generator) -> Array:
    """Return, for each row, one random row of its group. Splitting by these rows preserves a split's proportions."""
    order = generator.permutation(len(group_ids))
    _, first_indices, group_indices = np.unique(group_ids[order], return_index=True, return_inverse=True)
    sampled_rows = np.empty_like(order)
    sampled_rows[order] = order[first_indices][group_indices]
    return sampled_rows


def assign_folds(group_ids: Array, fold_count: int, generator: np.random.Generator) -> Array:
    """Return a random fold for each row, with one fold per group and equally many groups per fold."""
    row_indices = np.arange(len(group_ids))
    first_indices = np.full(group_ids.max(initial=0) + 1, len(group_ids))
    np.minimum.at(first_indices, group_ids, row_indices)
    is_first = first_indices[group_ids] == row_indices
    folds = np.zeros(len(group_ids), np.int64)
    folds[is_first] = generator.permutation(np.count_nonzero(is_first)) % fold_count
    return folds[first_indices[group_ids]]


def _encode_rows(columns: Iterable[Array], row_count: int) -> Array:
    """Return dense ids that are equal where all `columns` are equal."""
    row_ids = np.zeros(row_count, np.int64)
    for column in columns:
        if row_ids.max() == row_count - 1:  # all distinct already
            break
        codes = np.unique(column, return_inverse=True)[1]
        row_ids = np.unique(row_ids * row_count + codes, return_inverse=True)[1]
    return row_ids


def _count_equal_rows(ids: Array) -> Array:
    return np.bincount(ids)[ids]


def _has_consecutive_copies(feature_ids: Array, target_ids: Array) -> bool:
    """Return whether targets agree within runs of equal features, but not between such runs, as after a join."""
    is_continuation = np.diff(feature_ids) == 0
    is_conflict = np.diff(target_ids) != 0
    run_starts = np.flatnonzero(np.append(True, ~is_continuation))
    sorted_starts = run_starts[np.argsort(feature_ids[run_starts], kind="stable")]
    recurrence_conflicts = (np.diff(target_ids[sorted_starts]) != 0)[np.diff(feature_ids[sorted_starts]) == 0]
    if recurrence_conflicts.sum() < _MIN_CONFLICT_COUNT:
        return False
    conflict_rate = recurrence_conflicts.mean()
    expected_conflict_count = conflict_rate * is_continuation.sum()
    return bool(
        expected_conflict_count >= _MIN_CONFLICT_COUNT
        and is_conflict[is_continuation].sum() <= _MAX_CONFLICT_RATIO * expected_conflict_count
        and is_conflict[~is_continuation].mean() >= _MIN_UNSORTED_CONFLICT_RATIO * conflict_rate
    )


def _find_excess_rows(feature_columns: list[Array], feature_ids: Array, is_sparse: bool) -> Array:
    """Return a mask of the rows whose features repeat more often than the table's structure explains."""
    counts = _count_equal_rows(feature_ids)
    is_repeated = counts > 1
    is_excess = counts - 1 > _MIN_EXCESS_RATIO * _compute_expected_counts(feature_columns)
    if is_sparse or len(feature_columns) == 1:  # a single column's expected counts equal its counts
        return is_excess | (is_repeated & (counts <= _MAX_SMALL_GROUP_SIZE))

    is_random_tail = is_excess[is_repeated].mean() < _MIN_EXCESS_FRACTION
    # Large groups with few measurements are entities, such as shops with their attributes.
    measurement_count = sum(bool((column % 1 > 0).any()) for column in feature_columns)
    has_large_groups = np.median(np.bincount(feature_ids)) > _MAX_MEDIAN_GROUP_SIZE
    has_entities = has_large_groups and measurement_count < _MIN_MEASUREMENT_COUNT
    return is_excess & (not is_random_tail and not has_entities)


def _compute_expected_counts(columns: list[Array]) -> Array:
    """Return how many rows would have each row's features if `columns` were independent."""
    row_count = len(columns[0])
    expected_counts = np.full(row_count, float(row_count))
    for column in columns:
        expected_counts *= _count_equal_rows(np.unique(column, return_inverse=True)[1]) / row_count
    return expected_counts


def _are_targets_constant(mask: Array, has_equal_targets: Array, group_sizes: Array, target_ids: Array) -> bool:
    """Return whether the rows in `mask` share their target with equal rows far more often than by chance."""
    frequencies, value_counts = np.unique(np.bincount(target_ids) / len(target_ids), return_counts=True)
    sizes, row_counts = np.unique(group_sizes[mask], return_counts=True)
    conflict_probabilities = 1 - frequencies ** sizes[:, None] @ value_counts
    expected_conflict_count = conflict_probabilities @ (row_counts / sizes)
    conflict_count = np.sum(1 / group_sizes[mask & ~has_equal_targets])
    return bool(conflict_count <= _MAX_CONFLICT_RATIO * expected_conflict_count)


def _split_replicated_rows(row_ids: Array) -> Array:
    """Return group ids that undo a replication of the whole table, which makes all counts multiples of one factor."""
    counts = np.bincount(row_ids)
    factor = int(np.gcd.reduce(counts))
    if factor == counts.max():  # equal counts also result from a balanced design
        factor = 1
    group_ids = np.empty_like(row_ids)
    group_ids[np.argsort(row_ids, kind="stable")] = np.arange(len(row_ids)) // factor
    return group_ids
