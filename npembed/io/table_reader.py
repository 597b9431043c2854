"""Stream rows of text fields in blocks, from any kind of file or object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npembed.core.backend import get_physical_memory_bytes
from npembed.core.errors import InputError

MAX_ROW_COUNT = 2**31 - 1
# Above this row count, polars saves more time than its import takes. It is also the size of a polars block.
BULK_ROW_COUNT = 300_000

Fields = Any  # a list of strings or, in bulk mode, a polars Series of strings


class Block(NamedTuple):
    """Consecutive rows as columns of raw text, with the line number of each row."""

    columns: list[Fields]
    lines: Sequence[int]

    def drop_rows(self, row_indices: Sequence[int]) -> "Block":
        """Return this block without the rows at `row_indices`."""
        if not row_indices:
            return self
        dropped_indices = set(row_indices)
        kept_indices = [row for row in range(len(self.lines)) if row not in dropped_indices]
        columns = [[fields[row] for row in kept_indices] for fields in map(to_string_list, self.columns)]
        return Block(columns, [self.lines[row] for row in kept_indices])


def to_string_list(fields: Fields) -> list[str]:
    """Return `fields` as a list, converting a polars Series."""
    return fields if isinstance(fields, list) else fields.to_list()


def get_unique_fields(fields: Fields) -> set[str]:
    return set(fields if isinstance(fields, list) else fields.unique().to_list())


@dataclass
class TableReader:
    """A stream of blocks. `notes` and `readable_names` are complete only after `blocks` is exhausted."""

    source: str
    blocks: Iterator[Block]
    names: list[str] | None = None  # the column names, if the format stores them
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    readable_names: dict[str, str] = field(default_factory=dict)  # by label, if the format stores them
    unit: str = "line"
    has_fixed_roles: bool = False  # the format determines the column roles
    allows_series: bool = False  # set by a consumer that accepts polars Series after BULK_ROW_COUNT rows
    allows_short_rows: bool = False  # set by a consumer that selects columns by position
    keeps_false_rows: bool = False  # set by a consumer that treats true and false triples alike
    is_undirected: bool = False  # the source declares that all edges are undirected
    preamble: str = ""  # the titles and comments above the table
    line_length: float = float("inf")
    size: int = 0  # in bytes, if known before reading

    def format_location(self, line: int) -> str:
        """Return the source and `line` as the prefix of a message."""
        return f"{self.source}, {self.unit} {line}"

    def note_skipped(self, count: int, kind: str) -> None:
        """Add a note that `count` rows of `kind` were skipped, unless `count` is 0."""
        if count:
            self.notes.append(f"{self.source}: skipped {format_count(count, kind)}.")

    def check_size(self, read_row_count: int, bytes_per_row: int) -> None:
        """Raise InputError if the table cannot fit in memory. The row count is also estimated from the file size."""
        row_count = max(read_row_count, int(self.size / self.line_length))
        max_row_count = int(min(MAX_ROW_COUNT, get_physical_memory_bytes() / bytes_per_row))
        if row_count > max_row_count:
            raise InputError(
                f"{self.source} has about {row_count:,} rows or more, but at most {max_row_count:,} fit in memory. "
                "Use a subset of the rows, or a machine with more memory."
            )


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
