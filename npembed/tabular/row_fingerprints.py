"""Match the rows of a table to training rows, so that each gets the vectors of the fold that excluded its target.

Where few training rows are equal, equal rows share a fold and a hash of its values identifies a row. Where many are
equal, that would put a whole level into one fold, and no other fold would learn it. Equal rows then get different
folds, and are identified by their values together with their pandas index label or their position.
"""

import functools
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.preprocessing.duplicates import assign_folds, select_representatives
from npembed.preprocessing.hashing import hash_uint64, sum_keys
from npembed.preprocessing.schema import Inputs
from npembed.tabular.target_encoding import FOLD_COUNT

NO_FOLD = -1  # the fold of a row that was not in training
_MAX_REPEAT_FRACTION = 0.2  # of rows that equal an earlier one, for equal rows to share a fold
_STEPS_PER_BIN = 4  # a hash of exact numbers could be inverted, given the rest of a row


class RowKeys(NamedTuple):
    """The identity of a table's rows: encoded `inputs`, value `hashes`, and integer index `labels` or None."""

    inputs: Inputs
    hashes: Array
    labels: Array | None


def make_row_keys(inputs: Inputs, keys: dict[int, Array], features: list[int], labels: Array | None) -> RowKeys:
    """Hash each row's levels of `features` and its rounded numbers."""
    columns = [sum_keys(keys[index]) for index in features]
    columns += list(np.round(inputs["positions"].T * _STEPS_PER_BIN))
    hashes = functools.reduce(_combine_hashes, columns, np.zeros(len(inputs["ids"]), np.uint32))
    return RowKeys(inputs, hashes, labels)


def has_many_repeats(hashes: Array) -> bool:
    """Return whether too many `hashes` are equal for equal rows to share a fold."""
    return len(np.unique(hashes)) < (1 - _MAX_REPEAT_FRACTION) * len(hashes)


def _combine_hashes(hashes: Array, column: Array) -> Array:
    return hash_uint64((hashes.astype(np.uint64) << np.uint64(32)) + column.astype(np.uint64) + np.uint64(1)).astype(
        np.uint32
    )


class _FoldLookup:
    """A map from hash to fold. A hash that occurs in several folds maps to `NO_FOLD`."""

    def __init__(self, hashes: Array, folds: Array) -> None:
        self._hashes, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        self._folds = folds[first_rows]
        self._folds[inverse[folds != self._folds[inverse]]] = NO_FOLD

    def get_folds(self, hashes: Array) -> Array:
        indices = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        return np.where(self._hashes[indices] == hashes, self._folds[indices], NO_FOLD)


@dataclass(frozen=True)
class TrainingFolds:
    """Each training row's value hash and fold, in training order.

    `index_hashes` combine the values with the index label. They are empty where the position or the values suffice.
    """

    hashes: Array
    folds: Array
    index_hashes: Array

    @classmethod
    def assign(cls, rows: RowKeys, duplicate_ids: Array, seed: int) -> "TrainingFolds":
        """Assign folds to the training `rows`, with one fold per duplicate group."""
        index_hashes = np.zeros(0, np.uint32)
        if not has_many_repeats(rows.hashes[select_representatives(duplicate_ids)]):
            folds = rows.hashes[duplicate_ids] % FOLD_COUNT
        else:
            folds = assign_folds(duplicate_ids, FOLD_COUNT, np.random.default_rng([seed, 2]))
            if rows.labels is not None:
                index_hashes = _combine_hashes(rows.hashes, rows.labels)
        return cls(rows.hashes, folds.astype(np.int8), index_hashes)

    @functools.cached_property
    def _by_values(self) -> _FoldLookup:
        return _FoldLookup(self.hashes, self.folds)

    @functools.cached_property
    def _by_label(self) -> list[_FoldLookup]:
        position_hashes = _combine_hashes(self.hashes, np.arange(len(self.hashes)))
        return [_FoldLookup(hashes, self.folds) for hashes in (self.index_hashes, position_hashes) if len(hashes)]

    def find_folds(self, rows: RowKeys, seed: int) -> Array:
        """Return each row's fold, or `NO_FOLD`."""
        labels = np.arange(len(rows.hashes)) if rows.labels is None else rows.labels
        label_hashes = _combine_hashes(rows.hashes, labels)
        if np.array_equal(label_hashes, self.index_hashes):  # also where index labels repeat
            return self.folds
        # The caller may have reset the training index. The lookup with the most matches applies.
        folds = max((lookup.get_folds(label_hashes) for lookup in self._by_label), key=lambda f: np.sum(f != NO_FOLD))
        if (folds == NO_FOLD).any() and self._is_permutation(rows.hashes):
            folds[np.argsort(rows.hashes, kind="stable")] = self.folds[np.argsort(self.hashes, kind="stable")]
        return np.where(folds == NO_FOLD, self._by_values.get_folds(rows.hashes), folds)

    def _is_permutation(self, hashes: Array) -> bool:
        return len(hashes) == len(self.hashes) and np.array_equal(np.sort(hashes), np.sort(self.hashes))


class SortedRowHashes(NamedTuple):
    """The fingerprint of format 2: the sorted row hashes, their counts, and a checksum of them in training order."""

    hashes: Array
    counts: Array
    checksum: int

    def find_folds(self, rows: RowKeys, seed: int) -> Array:
        """Return each row's fold, or `NO_FOLD`."""
        hashes = rows.hashes
        indices = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        counts = np.where(self.hashes[indices] == hashes, self.counts[indices], 0)
        folds = np.where(counts > 0, (hashes % FOLD_COUNT).astype(np.int64), NO_FOLD)
        if len(self.hashes) >= (1 - _MAX_REPEAT_FRACTION) * self.counts.sum():
            return folds
        if zlib.crc32(hashes.tobytes()) == self.checksum:
            by_order = np.random.default_rng([seed, 2]).permutation(len(hashes)) % FOLD_COUNT
            return np.where(counts > 1, by_order, folds)
        return np.where(counts == 1, folds, NO_FOLD)
