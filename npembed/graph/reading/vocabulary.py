"""Map labels to ids block by block, so that only unique labels stay in memory."""

import re
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import import_optional
from npembed.io.table_reader import Fields, to_string_list
from npembed.io.text import clean_label

_FLOAT_ID = re.compile(r"((?:\w+:)?\d+)\.0+")  # with or without a kind prefix


class Vocabulary(dict[str, int]):
    """Maps text to ids in order of first appearance. Texts with the same normalized label share an id; blank is -1."""

    def __init__(self) -> None:
        super().__init__({"": -1})
        self.labels: list[str] = []
        self.normalized_texts: list[str] = []
        self.has_integer_ids = False  # pandas writes such ids as 7.0 in a column that had a missing value
        self._hash_index: _HashIndex | None = None

    def __missing__(self, text: str) -> int:
        label = clean_label(text)
        if self.has_integer_ids and "." in label and (float_id := _FLOAT_ID.fullmatch(label)):
            label_id = self[float_id[1]]
        elif label == text:
            label_id = len(self.labels)
            self.labels.append(text)
        else:
            label_id = self[label]
            if label:
                self.normalized_texts.append(text)
        self[text] = label_id
        return label_id

    def get_ids(self, columns: list[Fields]) -> Array:
        """Return the (row_count, column_count) ids of `columns`. New labels get ids in row-major order."""
        if any(isinstance(fields, list) for fields in columns):
            texts = [""] * (len(columns) * len(columns[0]))
            for column_index, fields in enumerate(columns):
                texts[column_index :: len(columns)] = to_string_list(fields)
            return self._look_up_ids(texts).reshape(-1, len(columns))

        self._hash_index = self._hash_index or _HashIndex()
        self._hash_index.update(self.labels)
        fields = import_optional("polars", "frames").concat(columns, rechunk=True)
        ids, is_found = self._hash_index.find_ids(fields)
        rows, column_indices = np.nonzero(~is_found.reshape(len(columns), -1).T)
        missed_indices = column_indices * len(columns[0]) + rows
        ids[missed_indices] = self._look_up_ids(fields.gather(missed_indices).to_list())
        return ids.reshape(len(columns), -1).T

    def _look_up_ids(self, texts: list[str]) -> Array:
        return np.fromiter(map(self.__getitem__, texts), np.int32, len(texts))


class _HashIndex:
    """Vectorized lookup of known labels in a polars Series, several times faster than a dict.

    A label's hash selects a slot that stores an id. Labels may collide, so each result is verified against the text.
    Mismatches fall back to the vocabulary, which assigns all ids.
    """

    _SLOTS_PER_LABEL = 16

    def __init__(self) -> None:
        self._polars = import_optional("polars", "frames")
        self._labels = self._polars.Series([], dtype=self._polars.String)
        self._slots = np.zeros(1, np.int32)

    def update(self, labels: list[str]) -> None:
        """Index the new elements of `labels`, an append-only list."""
        indexed_count = len(self._labels)
        if len(labels) <= 1.01 * indexed_count:  # a few misses cost less than a copy of all the labels
            return
        new_labels = self._polars.Series(labels[indexed_count:], dtype=self._polars.String)
        self._labels = self._polars.concat([self._labels, new_labels], rechunk=True)
        if len(self._slots) < self._SLOTS_PER_LABEL * len(labels):
            self._slots = np.zeros(2 ** (self._SLOTS_PER_LABEL * len(labels)).bit_length(), np.int32)
            indexed_count = 0
        self._slots[self._compute_slots(self._labels[indexed_count:])] = np.arange(indexed_count, len(labels))

    def find_ids(self, fields: Any) -> tuple[Array, Array]:
        """Return an id for each of `fields`, and a mask of the ids that are correct."""
        ids = self._slots.take(self._compute_slots(fields))
        return ids, (self._labels.gather(ids) == fields).to_numpy()

    def _compute_slots(self, texts: Any) -> Array:
        return texts.hash().to_numpy().view(np.int64) & (len(self._slots) - 1)
