"""Read the readable names and the types of a graph's labels from a node table."""

import os
import re
from collections.abc import Collection, Container
from typing import Any, NamedTuple

from npembed.core.errors import InputError
from npembed.graph.reading.names import infer_kind, normalize_name
from npembed.graph.reading.sources import read_rows
from npembed.io.table_reader import format_count
from npembed.io.tables import TextTable

# In order of priority.
_COLUMN_NAMES = {
    "name": ("name", "title", "displayname", "preflabel", "label"),
    "type": ("type", "types", "kind", "category", "class", "group", "labels"),
}
_SUFFIX_NAMES = ("name", "title", "type")  # which also match node_name and movie_title


class _Column(NamedTuple):
    header: str  # "" if the table has none
    position: int  # from 1
    values: list[str]


class NodeTable:
    """A table with a row for each label, or for each of a label's types."""

    def __init__(self, source: Any, labels: Container[str], encoding: str | None) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self._source = source if is_path else "The table"
        table, is_named = read_rows(source, encoding)
        columns = table.columns
        names = table.names if is_named else [column[0] for column in columns]
        key_column, keys = _find_keys(names, columns, labels)
        if is_path and not is_named and not any(key in labels for key in keys):
            columns = _split_at_spaces(read_rows(source, encoding, separator="space")[0], labels)
            names = [column[0] for column in columns]
            key_column, keys = _find_keys(names, columns, labels)
        rows = [row for row, key in enumerate(keys) if key in labels]
        if not rows:
            raise InputError(f"{self._source} has none of the graph's labels. One column must contain labels.")
        has_header = is_named or keys[0] not in labels
        first_row = 1 if has_header and not is_named else 0
        self._labels = [keys[row] for row in rows]
        self._unmatched_keys = list(dict.fromkeys(key for key in keys[first_row:] if key and key not in labels))
        self._columns = [
            _Column(names[index] if has_header else "", index + 1, [column[row] for row in rows])
            for index, column in enumerate(columns)
            if index != key_column and any(column[row] for row in rows)
        ]

    def find_column(self, attribute: str) -> _Column | None:
        """Return the column of "name" or of "type", by its header or else by how often its values repeat."""
        for word in _COLUMN_NAMES[attribute]:
            for column in self._columns:
                name = _normalize_header(column.header)
                if name == word or (word in _SUFFIX_NAMES and name.endswith(word)):
                    return column
        known_names = [word for words in _COLUMN_NAMES.values() for word in words]
        if len(self._columns) > 2 or any(_normalize_header(column.header) in known_names for column in self._columns):
            return None
        by_cardinality = sorted(self._columns, key=lambda column: len(set(column.values)))
        if len(by_cardinality) == 2:
            return by_cardinality[0] if attribute == "type" else by_cardinality[1]
        for column in by_cardinality:
            is_repetitive = 2 * len(set(column.values)) <= len(column.values)
            return column if is_repetitive == (attribute == "type") else None
        return None

    def require_column(self, attribute: str) -> _Column:
        """Return `find_column(attribute)`, or the table's only column besides the labels."""
        column = self._columns[0] if len(self._columns) == 1 else self.find_column(attribute)
        if column is None:
            raise InputError(
                f"{self._source} has no column of {attribute}s. Add a column with the header {attribute!r}."
            )
        return column

    def get_names(self, column: _Column | None) -> dict[str, str]:
        """Return the first non-empty value in `column` for each label."""
        names: dict[str, str] = {}
        for label, name in zip(self._labels, column.values if column else (), strict=False):
            if name:
                names.setdefault(label, name)
        return names

    def get_types(self, column: _Column | None) -> dict[str, set[str]]:
        """Return the set of types in `column` for each label."""
        if column is None:
            return {}
        types: dict[str, set[str]] = {}
        for label, value in zip(self._labels, column.values, strict=True):
            if kinds := set(_split_types(value, column.header)) - {""}:
                types.setdefault(label, set()).update(kinds)
        return types

    def describe_unused(self, used_columns: Collection[_Column | None]) -> list[str]:
        """Return a note on the columns besides `used_columns`, and one on the nodes that the graph lacks."""
        notes = []
        unused_columns = [column for column in self._columns if column not in used_columns]
        if unused_columns:
            headers = ", ".join(
                repr(column.header) if column.header else f"column {column.position}" for column in unused_columns
            )
            count = format_count(len(unused_columns), "column")
            notes.append(f"{self._source}: ignored {count}, since only names and types are used: {headers:.200}.")
        if self._unmatched_keys:
            count = format_count(len(self._unmatched_keys), "node")
            notes.append(f"{self._source}: ignored {count} with no edge, such as {self._unmatched_keys[0]!r:.60}.")
        return notes


def _normalize_header(header: str) -> str:
    return "labels" if header == ":LABEL" else normalize_name(header)  # Neo4j's labels are types


def _split_types(value: str, header: str) -> list[str]:
    """Split a field that lists several types, if `header` is a list column of RecBole or Neo4j."""
    if header.endswith("_seq"):
        return value.split()
    return re.split("[:;]", value) if header in (":LABEL", "_labels") else [value]


def _find_keys(names: list[str], columns: list[list[str]], labels: Container[str]) -> tuple[int, list[str]]:
    """Return the index of the column that matches the most `labels`, and its values as labels."""
    key_columns = [
        [_match_label(value, kind, labels) for value in column]
        for kind, column in zip(map(infer_kind, names), columns, strict=True)
    ]
    match_counts = [sum(key in labels for key in set(keys)) for keys in key_columns]
    if not names[0] and any(match_counts[1:]) and columns[0][-1] == str(len(columns[0]) - 2):  # the index of pandas
        match_counts[0] = 0
    index = match_counts.index(max(match_counts))
    return index, key_columns[index]


def _match_label(value: str, kind: str, labels: Container[str]) -> str:
    """Return the label that `value` refers to, or else `value`: under movieId, 24 and 24.0 are movie:24."""
    integer = value.removesuffix(".0")
    for label in (f"{kind}:{value}", value, f"{kind}:{integer}", integer):
        if label in labels:
            return label
    return value


def _split_at_spaces(table: TextTable, labels: Container[str]) -> list[list[str]]:
    """Return the columns of a space-separated table: a label at one end of each row, and text with spaces."""
    rows = [list(filter(None, row)) for row in zip(*table.columns, strict=True)]
    has_header = not any(value in labels for value in rows[0])
    if has_header and all(len(row) == len(rows[0]) for row in rows):
        return table.columns
    if sum(row[-1] in labels for row in rows) > sum(row[0] in labels for row in rows):
        return [[" ".join(row[:-1]) for row in rows], [row[-1] for row in rows]]
    return [[row[0] for row in rows], [" ".join(row[1:]) for row in rows]]
