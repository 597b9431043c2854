"""The vocabulary of a categorical feature: the levels that have a vector, and a hash key for any value."""

import functools
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.io.text import clean_label
from npembed.nn.layers.bags import PADDING
from npembed.preprocessing.parsing.columns import ColumnValues, format_level
from npembed.preprocessing.parsing.numbers import strip_zero_fraction
from npembed.preprocessing.parsing.parts import split_parts

_MIN_PART_LIMIT = 64
_MAX_PART_LIMIT = 512
_MAX_PADDED_SIZE = 2**23  # rows × parts, which bounds the memory of one column


@dataclass(frozen=True)
class Levels:
    """A categorical feature. Code 0 is the unknown level, and `levels[i]`, seen `counts[i]` times, has code i + 1.

    A level that occurs in one row would disclose that row's value, so it is omitted and counted in `rare_count`. `part`
    is "" for the column itself, or names a derived feature: "missing", or a date's "month" and so on. With a
    `separator`, a value holds several levels, of which the first `max_part_count` are used.
    """

    column: str
    part: str
    levels: list[str | None]
    counts: list[int]
    rare_count: int = 0
    separator: str = ""
    max_part_count: int = _MIN_PART_LIMIT

    @property
    def name(self) -> str:
        return f"{self.column}_{self.part}" if self.part else self.column

    @functools.cached_property
    def _codes(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate(self.levels, 1)}

    @functools.cached_property
    def _normalized_codes(self) -> dict[str | None, int]:
        return {_normalize_level(level): code for level, code in self._codes.items()}

    def get_code(self, value: Any) -> int:
        """Return the code of `value`, or 0 if it is unseen."""
        text = format_level(value)
        return self._codes.get(text) or self._normalized_codes.get(_normalize_level(text), 0)

    def compute_key(self, value: Any) -> int:
        """Return a hash of `value` that is equal for all its formats."""
        code = self.get_code(value)
        level = self.levels[code - 1] if code else _normalize_level(format_level(value))
        return zlib.crc32((level or "").encode(errors="replace"))

    def encode(self, series: ColumnValues) -> tuple[Array, Array]:
        """Return each row's codes and keys as padded (rows, parts). A category has one part."""
        parts = [split_levels(value, self.separator) if self.separator else [value] for value in [*series.values, None]]
        parts = [value_parts[: self.max_part_count] for value_parts in parts]
        lengths = np.array([len(value_parts) for value_parts in parts])
        is_present = np.arange(lengths.max()) < lengths[:, None]
        codes = np.full(is_present.shape, PADDING, np.int32)
        keys = np.full(is_present.shape, PADDING, np.int64)
        codes[is_present] = [self.get_code(part) for value_parts in parts for part in value_parts]
        keys[is_present] = [self.compute_key(part) for value_parts in parts for part in value_parts]
        return codes[series.codes], keys[series.codes]  # the missing code, −1, indexes the final None


def _normalize_level(level: str | None) -> str | None:
    # Programs differ in how they write numbers and booleans, such as "7.0" or "TRUE".
    text = clean_label(level or "")
    return {"true": "1", "false": "0"}.get(text.lower()) or strip_zero_fraction(text) or None


def split_levels(value: Any, separator: str) -> list[str | None]:
    """Return the normalized levels in `value`. An empty value has the missing level, None."""
    text = clean_label(format_level(value) or "")
    parts = split_parts(text, separator) if separator else [text]
    return [*parts] if any(parts) else [None]


def learn_levels(column: str, part: str, series: ColumnValues, separator: str = "") -> Levels:
    """Return the levels that occur in at least two rows of `series`."""
    counts: Counter[str | None] = Counter()
    max_part_count = min(max(_MAX_PADDED_SIZE // len(series.codes), _MIN_PART_LIMIT), _MAX_PART_LIMIT)
    for value, count in zip([None, *series.values], np.bincount(series.codes + 1).tolist(), strict=False):
        for level in split_levels(value, separator)[:max_part_count]:
            counts[level] += count
    min_count = 1 if part else 2  # a month or a weekday identifies no row
    levels = sorted((level for level, count in counts.items() if count >= min_count), key=_make_sort_key)
    level_counts = [counts[level] for level in levels]
    return Levels(column, part, levels, level_counts, counts.total() - sum(level_counts), separator, max_part_count)


def _make_sort_key(level: str | None) -> tuple[bool, float, str]:
    """Return a sort key that is independent of the row order and the dataframe library. Integers sort by value."""
    text = level or ""
    return level is None, len(text) if text.isdecimal() else np.inf, text
