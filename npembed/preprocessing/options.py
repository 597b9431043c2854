"""The options of parsing and schema inference."""

from dataclasses import dataclass
from typing import Any

KINDS = ("category", "number", "date", "tags", "text", "vector", "ignore")

_LARGE_TABLE_ROW_COUNT = 6_000


@dataclass(frozen=True, kw_only=True)
class SchemaOptions:
    """How to read a table. An option that is None is inferred from the table.

    Args:
        kinds: One of `KINDS` for every column, or a dict of them by column name or index.
        decimal: The decimal mark, "." or ",".
        date_order: "dmy", "mdy" or "ymd".
        date_format: A `strptime` format.
        edges: "quantile", or "tree" for the splits of a regression tree, which requires a target.
        max_bin_count: The maximum number of bins per numeric feature.
        max_cross_count: The maximum number of feature crosses.
    """

    kinds: Any = None
    decimal: str | None = None
    date_order: str | None = None
    date_format: str | None = None
    edges: str = "quantile"
    max_bin_count: int | None = None
    max_cross_count: int = 0


DEFAULT_OPTIONS = SchemaOptions()


def choose_bin_count(row_count: int) -> int:
    """Return the default `max_bin_count` for `row_count` distinct rows."""
    return 32 if row_count < _LARGE_TABLE_ROW_COUNT else 64
