"""Result rows that display as a table in a terminal or a notebook, and convert to dataframes."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from npembed.core.errors import check_choice, escape_control_chars, import_optional

_MAX_DISPLAYED_ROWS = 60


def format_value(value: Any) -> str:
    """Format `value` for display in a table."""
    if isinstance(value, float) and abs(value) >= 1e15:
        return f"{value:.4g}"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value))
    return "" if value is None else escape_control_chars(str(value))


class Results[Row: tuple](list[Row]):
    """A list of named tuples of one type. Columns that are None in every row are omitted from every view."""

    def __init__(self, rows: Iterable[Row] = (), title: str = "") -> None:
        super().__init__(rows)
        self.title = title

    @property
    def columns(self) -> list[str]:
        """The names of the fields that have a value in at least one row."""
        fields = getattr(self[0], "_fields", ()) if self else ()
        return [name for name in fields if any(getattr(row, name) is not None for row in self)]

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict per row."""
        columns = self.columns
        return [{name: getattr(row, name) for name in columns} for row in self]

    def to_frame(self, library: str = "pandas") -> Any:
        """Return a dataframe of `library`, which is "pandas" or "polars"."""
        check_choice("dataframe library", library, ("pandas", "polars"))
        # By default polars infers dtypes from the first 100 rows, in which a column may be all None.
        options = {"infer_schema_length": None} if library == "polars" else {}
        return import_optional(library, "frames").DataFrame(self.to_dicts(), **options)

    def _format_cells(self, max_row_count: int | None) -> list[list[str]]:
        columns = self.columns
        cells = [columns, *([format_value(getattr(row, name)) for name in columns] for row in self[:max_row_count])]
        hidden_row_count = len(self) + 1 - len(cells)
        if hidden_row_count:
            cells.append([f"... {hidden_row_count:,} more"] + [""] * (len(columns) - 1))
        return cells

    def _format_text(self, max_row_count: int | None) -> str:
        from rich.cells import cell_len

        if not self:
            return f"{escape_control_chars(self.title)}\n(none)".lstrip()
        cells = self._format_cells(max_row_count)
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        is_numeric = [
            any(isinstance(getattr(row, name), int | float) for row in self[:max_row_count]) for name in cells[0]
        ]

        def pad_cell(cell: str, width: int, is_right_aligned: bool) -> str:
            padding = " " * (width - cell_len(cell))
            return padding + cell if is_right_aligned else cell + padding

        lines = ["  ".join(map(pad_cell, row, widths, is_numeric)).rstrip() for row in cells]
        return "\n".join([escape_control_chars(self.title), *lines] if self.title else lines)

    def __str__(self) -> str:
        return self._format_text(None)

    def __repr__(self) -> str:
        return self._format_text(_MAX_DISPLAYED_ROWS)

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row_index, row in enumerate(self._format_cells(_MAX_DISPLAYED_ROWS))
            for tag in ["td" if row_index else "th"]
        )
        # The classes keep a notebook from typesetting the text between two dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self.title)}</caption>{rows}</table>'
        )


class SummarizedResult(ABC):
    """A result that prints and converts as its `summary` table."""

    @property
    @abstractmethod
    def summary(self) -> Results[Any]:
        """The rows to display."""

    def to_frame(self, library: str = "pandas") -> Any:
        """Return the summary as a dataframe of `library`, "pandas" or "polars"."""
        return self.summary.to_frame(library)

    def __repr__(self) -> str:
        return str(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()
