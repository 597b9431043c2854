"""Target encoding: each level's count and smoothed mean target, as network inputs (Micci-Barreca 2001).

    effect = Σ target / (rows + k),    k = variance within levels / variance between levels

The target has mean 0, so a rare level's effect shrinks toward 0. A vector needs many rows to learn as much. The
statistics of a training row exclude its own fold, so that they are no more predictive than those of a new row.
"""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.nn.layers.bags import PADDING
from npembed.preprocessing.hashing import combine_keys
from npembed.preprocessing.schema import Inputs, ParsedTable, Schema
from npembed.preprocessing.variance import estimate_variance_ratio

FOLD_COUNT = 5
_QUANTIZATION_SCALE = 16  # stored steps per unit, which is too coarse to recover a row's target


class TargetEncoding(NamedTuple):
    """The (keys, targets + 1) `quantized` statistics of the sorted `keys` of one feature or a pair of `features`."""

    features: tuple[int, ...]
    keys: Array
    quantized: Array

    def get_statistics(self, keys: Array) -> Array:
        """Return the (rows, targets + 1) statistics of (rows, parts) `keys`. They are 0 for an unseen key."""
        indices = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        is_known = self.keys[indices] == keys
        return _average_parts(self.quantized[indices] * is_known[..., None] / _QUANTIZATION_SCALE, keys)


class LevelGroups(NamedTuple):
    """The training rows by level. `key_indices` is (rows, parts) indices into `keys`, and `prior` is k."""

    features: tuple[int, ...]
    keys: Array
    key_indices: Array
    prior: float
    effect_scale: float  # the unit of the effects
    is_private: Array | None = None  # the keys to omit from the stored encoding

    def include_rows(self, keys: dict[int, Array]) -> "LevelGroups":
        """Return these groups, with the same prior, for a table that also has the duplicates of their rows."""
        feature_keys = combine_keys(keys, self.features)
        is_present = feature_keys != PADDING
        key_indices = np.full(feature_keys.shape, PADDING, np.int32)
        all_keys, key_indices[is_present] = np.unique(feature_keys[is_present], return_inverse=True)
        is_private = None if self.is_private is None else ~np.isin(all_keys, self.keys[~self.is_private])
        return self._replace(keys=all_keys, key_indices=key_indices, is_private=is_private)

    def _sum_targets(self, slots: Array, size: int, encoding_target: Array, weights: Array) -> Array:
        """Return the (size, targets + 1) weighted sums of the targets, and of 1, by (rows, parts) `slots`."""
        weights = weights[:, None] * (self.key_indices != PADDING)
        terms = [weights * target[:, None] for target in encoding_target.T] + [weights]
        slots = np.maximum(slots, 0).ravel()
        return np.stack([np.bincount(slots, term.ravel(), size) for term in terms], axis=-1)

    def _compute_statistics(self, sums: Array) -> Array:
        counts = np.maximum(sums[..., -1:], 0)
        effects = sums[..., :-1] / (counts + self.prior) / self.effect_scale
        return np.concatenate([np.clip(effects, -7, 7), np.log1p(counts) / 4], axis=-1)

    def compute_out_of_fold(self, encoding_target: Array, weights: Array, folds: Array) -> Array:
        """Return each row's (rows, targets + 1) statistics over the other folds. Rows of weight 0 are excluded."""
        slots = self.key_indices * (FOLD_COUNT + 1) + folds[:, None]
        fold_totals = self._sum_targets(slots, len(self.keys) * (FOLD_COUNT + 1), encoding_target, weights)
        totals = self._sum_targets(self.key_indices, len(self.keys), encoding_target, weights)
        return _average_parts(self._compute_statistics(totals[self.key_indices] - fold_totals[slots]), self.key_indices)

    def fit_encoding(self, encoding_target: Array, weights: Array) -> TargetEncoding:
        """Return the encoding for new rows."""
        statistics = self._compute_statistics(
            self._sum_targets(self.key_indices, len(self.keys), encoding_target, weights)
        )
        selection = slice(None) if self.is_private is None else ~self.is_private
        return TargetEncoding(
            self.features,
            self.keys[selection].astype(np.uint32),
            np.round(statistics[selection] * _QUANTIZATION_SCALE).astype(np.int8),
        )


def _average_parts(statistics: Array, parts: Array) -> Array:
    if parts.shape[1] == 1:
        return statistics[:, 0]
    is_present = (parts != PADDING)[..., None]
    return (statistics * is_present).sum(axis=1) / is_present.sum(axis=1)


def group_rows(keys: dict[int, Array], features: tuple[int, ...], encoding_target: Array) -> LevelGroups:
    """Group the rows by one feature or a pair. `encoding_target` is the (rows, targets) standardized target."""
    feature_keys = combine_keys(keys, features)
    is_present = feature_keys != PADDING
    key_indices = np.full(feature_keys.shape, PADDING, np.int32)
    distinct_keys, key_indices[is_present] = np.unique(feature_keys[is_present], return_inverse=True)
    prior = estimate_variance_ratio(key_indices[is_present], encoding_target[np.nonzero(is_present)[0]])
    return LevelGroups(features, distinct_keys, key_indices, prior, float(np.sqrt(1 / (1 + prior))))


def encode_inputs(schema: Schema, encodings: list[TargetEncoding], parsed: ParsedTable) -> Inputs:
    """Return the network inputs of new rows, including their target statistics."""
    inputs, keys = schema.encode_table(parsed)
    statistics = {
        encoding.features: encoding.get_statistics(combine_keys(keys, encoding.features)) for encoding in encodings
    }
    return inputs | arrange_statistics(schema, statistics)


def is_single_categorical(schema: Schema, features: tuple[int, ...]) -> bool:
    """Return whether the statistics of `features` belong in the input "means" and not in "extras"."""
    return len(features) == 1 and features[0] < len(schema.unknown_ids)


def arrange_statistics(schema: Schema, statistics: dict[tuple[int, ...], Array]) -> Inputs:
    """Return the inputs "means" and "extras" for the (rows, targets + 1) `statistics` of features and pairs."""
    if not statistics:
        return {}
    row_count, statistic_count = next(iter(statistics.values())).shape
    shape = (row_count, len(schema.unknown_ids), statistic_count)
    inputs: Inputs = {}
    extras = []
    for features, values in statistics.items():
        if is_single_categorical(schema, features):
            inputs.setdefault("means", np.zeros(shape, np.float32))[:, features[0]] = values
        else:
            extras.append(values)
    if extras:
        inputs["extras"] = np.stack(extras, axis=1, dtype=np.float32)
    return inputs
