"""Read the table models of file format 1, which has one target and no target encoding, tags, text or assessment."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.tabular.row_fingerprints import NO_FOLD, RowKeys
from npembed.tabular.target_encoding import FOLD_COUNT


def migrate_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` with the keys that format 2 added. A document of a later format is returned unchanged."""
    if "targets" in document:
        return document
    defaults: dict[str, Any] = {"bags": [], "means": [], "notes": {}, "assessment": None}
    return (
        defaults
        | document
        | {
            "targets": [[document["classes"], *document["scale"]]],
            "settings": {"means": False} | document["settings"],
        }
    )


class TableChecksum(NamedTuple):
    """The fingerprint of format 1: the training table's row count, and a checksum of its sorted rows.

    Row hashes cannot be recovered from it, so a migrated model keeps it when it is saved again.
    """

    row_count: int
    checksum: int

    def find_folds(self, rows: RowKeys, seed: int) -> Array:
        """Return each row's fold if `rows` is the training table, and `NO_FOLD` otherwise."""
        folds = np.full(len(rows.hashes), NO_FOLD)
        if len(folds) != self.row_count:
            return folds
        columns = [*rows.inputs["positions"].T.astype(np.float32), *rows.inputs["ids"].T]
        order = np.lexsort(columns)
        checksum = 0
        for column in columns:
            checksum = zlib.crc32(column[order].tobytes(), checksum)
        if checksum == self.checksum:
            folds[order] = np.random.default_rng([seed, 2]).permutation(len(order)) % FOLD_COUNT
        return folds
