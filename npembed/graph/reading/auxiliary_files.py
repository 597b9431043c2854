"""Read the tables that accompany a graph: readable names and types, queries, lists of labels, and triples to score."""

import os
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from npembed.core.errors import InputError
from npembed.graph.facts import FactModel, find_entity_kind, has_unknown_label
from npembed.graph.graph import LINK
from npembed.graph.labels import LabelQuery, get_query_ids, has_label
from npembed.graph.reading.names import find_roles, infer_kind
from npembed.graph.reading.node_tables import NodeTable
from npembed.graph.reading.options import ReadOptions
from npembed.graph.reading.roles import TRIPLE_ROLES
from npembed.graph.reading.rows import TripleReader
from npembed.graph.reading.sources import open_split, read_rows
from npembed.io.atomic import PathLike, expand_path
from npembed.io.text import clean_label


class TripleRows(NamedTuple):
    """All rows of a file of triples, in file order."""

    triples: list[tuple[str, str, str]]  # as labels
    names: list[str]  # of all the file's columns
    columns: list[list[str]]
    lines: list[int]
    separator: str
    notes: tuple[str, ...]


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def read_nodes(
    source: Any, labels: Container[str], encoding: str | None = None, report: Callable[[str], object] | None = None
) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Read the readable names and the types of `labels` from a file or dataframe such as `id, name, kind`.

    Either is empty if the table has no column for it. `report` is called with each note on ignored columns and nodes.
    """
    table = NodeTable(source, labels, encoding)
    type_column = table.find_column("type")
    name_column = table.find_column("name") if type_column else table.require_column("name")
    if report:
        for note in table.describe_unused([name_column, type_column]):
            report(note)
    return table.get_names(name_column), table.get_types(type_column)


def read_names(path: PathLike, labels: Container[str], encoding: str | None = None) -> dict[str, str]:
    """Read a readable name per label, from two columns or a node table."""
    table = NodeTable(path, labels, encoding)
    return table.get_names(table.require_column("name"))


def read_types(path: PathLike, labels: Container[str], encoding: str | None = None) -> dict[str, set[str]]:
    """Read each entity's types, from two columns or a node table, with a row per type."""
    table = NodeTable(path, labels, encoding)
    return table.get_types(table.require_column("type"))


def read_queries(path: PathLike, model: FactModel, encoding: str | None = None) -> list[LabelQuery]:
    """Read rows of head, relation and tail, each with one field empty or "?". Other columns are ignored.

    A header may reorder the columns, or name their entity types, as movieId does. Two columns are the head and the
    tail of a graph with one relation. A label may be unknown to `model`.
    """
    table, is_named = read_rows(path, encoding)
    if len(table.columns) == 1 and all("?" in field.split() for field in table.columns[0][1:] or table.columns[0]):
        table, is_named = read_rows(path, encoding, separator="space")
    rows = list(zip(table.lines, zip(*table.columns, strict=True), strict=True))
    first_row = table.names if is_named else rows[0][1]
    roles = {role: columns[0] for role, columns in find_roles(first_row).items()}
    is_header = is_named or not {"", "?"} & set(first_row[:3])
    prefixes = [f"{infer_kind(name)}:" if is_header else "" for name in first_row]
    prefixes = [prefix if find_entity_kind(model, prefix) >= 0 else "" for prefix in prefixes]
    # A row with no empty field is not a query.
    if len(roles) == 3 or (is_header and (len(first_row) == 2 or any(prefixes)) and len(rows) > 1):
        rows = rows if is_named else rows[1:]
    if len(first_row) < 2:
        raise InputError(
            f"{path} has one column, but must have head, relation and tail, with ? for the field to predict."
        )
    if len(roles) < 3 and not (is_header and roles.keys() == {"head", "tail"} and len(first_row) == 2):
        roles = {"head": 0, "tail": 1} if len(first_row) == 2 else {"head": 0, "relation": 1, "tail": 2}
    queries: list[LabelQuery] = []
    for line, fields in rows:
        labels = [_add_prefix(fields, prefixes, roles[role], model) if role in roles else LINK for role in TRIPLE_ROLES]
        head, relation, tail = (None if label in ("", "?") else label for label in labels)
        try:
            if not has_unknown_label(model, (head, relation, tail)):
                get_query_ids(model, head, relation, tail)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        queries.append((head, relation, tail))
    return queries


def read_labels(path: PathLike, model: FactModel, encoding: str | None = None) -> list[str]:
    """Read one column of labels or readable names. A first row that is not a label of `model` is a header."""
    table, is_named = read_rows(path, encoding)
    columns = [column for column in table.columns if any(column)]
    if len(columns) != 1:
        raise InputError(f"{path} must have one column of labels, but has {len(columns)}. Quote a label with a comma.")
    labels = list(filter(None, columns[0]))
    has_header = not is_named and len(labels) > 1 and not has_label(model, labels[0])
    return labels[1:] if has_header else labels


def _add_prefix(fields: Sequence[str], prefixes: list[str], column: int, model: FactModel) -> str:
    """Return the value in `column`, with that column's prefix if the two form a label."""
    label = prefixes[column] + fields[column]
    return label if prefixes[column] and has_label(model, label) else fields[column]


def read_triple_rows(source: Any, options: ReadOptions | None = None) -> TripleRows:
    """Read all rows of one file or dataframe of triples, including other columns, repeats and false triples.

    `options` are those of `read_graph`. A column without a name is named after its role.
    """
    triple_reader = TripleReader(options or ReadOptions())
    columns: list[list[str]] = []
    lines: list[int] = []
    ids: list[list[int]] = []
    with open_split(expand_path(source) if _is_path(source) else source, "test", triple_reader.options) as reader:
        reader.keeps_false_rows = True
        for _, block, triples in triple_reader.iter_blocks(reader):
            columns = columns or [[] for _ in block.columns]
            for column, fields in zip(columns, block.columns, strict=True):
                column += map(clean_label, fields)
            lines += block.lines
            ids += triples.tolist()
    layout = triple_reader.first_layout
    if layout is None or not lines:
        raise InputError(f"There are no triples in {reader.source}.")
    roles = {column: "label" if role == "truth" else role for role, column in layout.roles.items()}
    header_names = layout.names or [""] * len(columns)
    kept_indices = [index for index, name in enumerate(header_names) if name or any(columns[index])]
    entities = triple_reader.entities.labels
    relations = triple_reader.relations.labels
    return TripleRows(
        triples=[(entities[head], relations[relation], entities[tail]) for head, relation, tail in ids],
        names=[header_names[index] or roles.get(index, f"column {index + 1}") for index in kept_indices],
        columns=[columns[index] for index in kept_indices],
        lines=lines,
        separator=reader.separator,
        notes=tuple(note for note in reader.notes if ": ignored" not in note or reader.has_fixed_roles),
    )
