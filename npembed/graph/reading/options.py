"""The options for reading a source of triples."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npembed.core.errors import InputError, check_choice, format_option
from npembed.io.text import clean_label

Columns = str | Sequence[str | int] | Mapping[str, str | int] | None

ROLES = ("head", "relation", "tail", "weight", "truth", "time")
_ROLES_BY_COUNT = {2: ("head", "tail"), 3: ROLES[:3], 4: (*ROLES[:3], "fourth")}


class ReadOptions(NamedTuple):
    """The options of `read_graph`. An option that is None is inferred from the data."""

    columns: Columns = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    shared_ids: bool | None = None
    literals: bool = False
    date_order: str | None = None


def parse_column_selectors(columns: Columns) -> dict[str, str]:
    """Return the column name or position for each role. The role of a "fourth" column is inferred from its values."""
    if columns is None:
        return {}
    if isinstance(columns, str):
        columns = columns.split(",")
        if all("=" in selector for selector in columns):
            assignments = (selector.partition("=") for selector in columns)
            columns = {role.strip(): selector for role, _, selector in assignments}
    if isinstance(columns, Mapping):
        for role in columns:
            check_choice("role of a column", role, ROLES)
        selectors = dict(columns)
    else:
        selectors = dict(zip(_ROLES_BY_COUNT.get(len(columns), ()), columns, strict=False))
    if "head" not in selectors or "tail" not in selectors:
        raise InputError(
            f"{format_option('columns')} must list the head, relation and tail, such as 1,3,2 or from,kind,to, "
            f"or assign roles, such as head=1,tail=2,weight=3, but got {columns!r}."
        )
    return {role: clean_label(str(selector)) for role, selector in selectors.items()}


def is_position(selector: str) -> bool:
    """Return whether `selector` is a column position rather than a name."""
    return bool(re.fullmatch(r"-?[0-9]{1,9}", selector))
