"""Select the features, exact numbers and pairs to target-encode: those whose levels differ significantly."""

import itertools

import numpy as np

from npembed.core.arrays import Array
from npembed.preprocessing.schema import ParsedTable, Schema
from npembed.preprocessing.variance import MIN_DISTINCT_COUNT, estimate_smoothness
from npembed.tabular.target_encoding import LevelGroups, group_rows

_MIN_LEVEL_COUNT = 8  # vectors learn fewer levels just as fast
_MIN_PAIR_LEVEL_COUNT = 100  # of the larger feature in a pair: vectors learn how common levels interact
_CANDIDATE_COUNT = 10  # columns, those with the most values, from which pairs are made
_MAX_NUMBER_PAIR_COUNT = 12
_MAX_STATISTIC_COUNT = 128  # for a row, in all pairs together
_MAX_KEY_COUNT = 2**22  # in all pairs together


def select_encoded_groups(
    schema: Schema,
    parsed: ParsedTable,
    keys: dict[int, Array],
    features: list[LevelGroups],
    encoding_target: Array,
    max_pair_count: int,
) -> list[LevelGroups]:
    """Return the groups to target-encode. `features` has the groups of every categorical feature."""
    columns = [groups for groups in features if not schema.features[groups.features[0]].part]
    selected = [groups for groups in columns if np.isfinite(groups.prior) and len(groups.keys) >= _MIN_LEVEL_COUNT]
    numbers = []
    for feature_index, bins in enumerate(schema.numbers, len(schema.unknown_ids)):
        if schema.kinds[bins.column] != "number":
            continue
        groups = group_rows(keys, (feature_index,), encoding_target)
        if MIN_DISTINCT_COUNT <= len(groups.keys) <= len(encoding_target) / 2:
            numbers.append(groups)
            if (
                estimate_smoothness(parsed.numbers[bins.column], encoding_target) < 1
            ):  # the exact value is more predictive than its bin
                selected.append(_mark_private_keys(groups, [groups]))
    categories = [groups for groups in features if groups.features[0] < len(schema.categories)]
    pairs = (
        _select_level_pairs(keys, categories, encoding_target) + _select_number_pairs(keys, numbers, encoding_target)
        if max_pair_count
        else []
    )
    pairs = pairs[: min(max_pair_count, _MAX_STATISTIC_COUNT // (encoding_target.shape[1] + 1))]
    sizes = itertools.accumulate(len(pair.keys) for pair in pairs)
    return selected + [pair for pair, total in zip(pairs, sizes, strict=True) if total <= _MAX_KEY_COUNT]


def _list_candidate_pairs(features: list[LevelGroups]) -> list[tuple[LevelGroups, LevelGroups]]:
    largest = sorted(features, key=lambda groups: -len(groups.keys))[:_CANDIDATE_COUNT]
    return list(itertools.combinations(largest, 2))


def _select_level_pairs(
    keys: dict[int, Array], features: list[LevelGroups], encoding_target: Array
) -> list[LevelGroups]:
    """Return the pairs whose levels recur and partition the rows more finely than either feature."""
    pairs = []
    for first, second in _list_candidate_pairs(
        [groups for groups in features if len(groups.keys) < len(encoding_target)]
    ):
        if len(first.keys) >= _MIN_PAIR_LEVEL_COUNT:
            pair = group_rows(keys, first.features + second.features, encoding_target)
            if np.isfinite(pair.prior) and 1.05 * len(first.keys) <= len(pair.keys) <= 0.9 * len(encoding_target):
                pairs.append(pair)
    return pairs


def _select_number_pairs(
    keys: dict[int, Array], features: list[LevelGroups], encoding_target: Array
) -> list[LevelGroups]:
    """Return the pairs of numbers that jointly identify an entity, as latitude and longitude do."""
    pairs = []
    for first, second in _list_candidate_pairs(features):
        pair = group_rows(keys, first.features + second.features, encoding_target)
        if pair.prior < 1 and len(pair.keys) <= 0.95 * len(encoding_target):
            pairs.append(_mark_private_keys(pair, [first, second]))
    return sorted(pairs, key=lambda pair: pair.prior)[:_MAX_NUMBER_PAIR_COUNT]


def _mark_private_keys(groups: LevelGroups, numbers: list[LevelGroups]) -> LevelGroups:
    """Mark the keys of numbers that occur in one row, because enumerating numbers would recover them."""
    is_private = np.zeros(len(groups.keys), bool)
    for number_groups in numbers:
        key_indices = number_groups.key_indices[:, 0]
        is_singleton = np.bincount(key_indices)[key_indices] == 1
        is_private[groups.key_indices[is_singleton, 0]] = True
    return groups._replace(is_private=is_private)
