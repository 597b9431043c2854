"""Read the file of `evaluate --candidates`: one list of entities, a list per relation, or a list per triple."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import cache, partial

from npembed.core.errors import InputError
from npembed.graph.labels import LabeledModel, get_entity_id, get_relation_id, has_label
from npembed.graph.reading.sources import read_rows
from npembed.io.atomic import PathLike
from npembed.io.table_reader import format_count


def read_candidates(
    path: PathLike, model: LabeledModel, encoding: str | None, report: Callable[[str], object]
) -> list[str] | dict[str, list[str]] | list[list[str]]:
    """Return the `candidates` argument of `evaluate`, and pass a note on each skipped row or column to `report`."""
    table, _ = read_rows(path, encoding)
    is_label = cache(partial(has_label, model))
    if len(table.columns) == 1 and not any(map(is_label, table.columns[0])):
        table, _ = read_rows(path, encoding, separator="space")
    rows = list(zip(*table.columns, strict=True))
    start = next((index for index, row in enumerate(rows) if any(map(is_label, row))), None)
    if start is None:
        raise InputError(f"{path} has none of the model's labels, such as {model.entities[0]!r}.")
    for note in table.notes:
        report(note)
    if start:
        report(f"{path}: skipped {format_count(start, 'line')} without a label of the model, as a title or header.")

    columns = [column[start:] for column in table.columns if any(column[start:])]
    relation_column = _find_relation_column(columns, model, is_label)
    relations = None if relation_column is None else columns.pop(relation_column)
    entity_columns = [column for column in columns if _has_entities(column, is_label)]
    if len(entity_columns) < len(columns):
        report(f"{path}: ignored {format_count(len(columns) - len(entity_columns), 'column')} without entity labels.")
    if not entity_columns:
        raise InputError(f"{path} has none of the model's entities, such as {model.entities[0]!r}.")

    lines = table.lines[start:]
    lists = [list(filter(None, row)) for row in zip(*entity_columns, strict=True)]
    for line, entities in zip(lines, lists, strict=True):
        for entity in entities:
            if not is_label(entity):
                _look_up_id(partial(get_entity_id, model), entity, f"{path}, line {line}")
    if relations is None:
        return [entity for entities in lists for entity in entities] if len(entity_columns) == 1 else lists
    lists_by_relation: dict[str, list[str]] = {}
    for line, relation, entities in zip(lines, relations, lists, strict=True):
        label = model.relations[_look_up_id(partial(get_relation_id, model), relation, f"{path}, line {line}")]
        lists_by_relation.setdefault(label, []).extend(entities)
    return lists_by_relation


def _find_relation_column(columns: list[list[str]], model: LabeledModel, is_label: Callable[[str], bool]) -> int | None:
    """Return the index of the column of relations, even if some or all of them are misspelled."""
    if len(columns) < 2:
        return None
    relations = {*model.relations, *(model.names[label] for label in model.relations if label in model.names)}
    if relations.issuperset(columns[0]):
        return 0
    relations.difference_update(model.entities)  # integer ids are both
    for index, column in enumerate(columns):
        if not relations.isdisjoint(column):
            return index
    lowercase_relations = [relation.lower() for relation in relations]
    for index, column in enumerate(columns):
        if not any(map(is_label, column)) and get_close_matches(column[0].lower(), lowercase_relations):
            return index
    is_repetitive = 2 * len(set(columns[0])) <= len(columns[0])
    return 0 if is_repetitive and not any(map(is_label, columns[0])) else None


def _has_entities(column: list[str], is_label: Callable[[str], bool]) -> bool:
    """Return whether `column` lists entities. A mostly empty column may have only misspelled labels."""
    return any(map(is_label, column)) or 2 * column.count("") > len(column)


def _look_up_id(get_id: Callable[[str], int], label: str, location: str) -> int:
    try:
        return get_id(label)
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
