"""Reject tables that parse as an edge list but would give a wrong graph."""

import re
from collections.abc import Sequence

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.core.errors import InputError, format_option
from npembed.graph.reading.names import find_roles
from npembed.graph.reading.roles import BlockSample, ColumnRoles
from npembed.graph.reading.values import are_numbers
from npembed.io.table_reader import Block, TableReader

_SAMPLE_SIZE = 100
_MIN_MATRIX_SIZE = 6
_MIN_ID_COUNT = 10
_MIN_ID_DENSITY = 0.8
_MIN_RANGE_RATIO = 1.15
_MAX_ID_DIGITS = 18  # fits int64


def check_brackets(reader: TableReader, block: Block, selected_columns: Sequence[int] | None) -> None:
    """Reject lines that the separator splits inside brackets, such as `(0, 1) (0, 2)` or `knows(ada, bob)`."""
    columns = [column[:_SAMPLE_SIZE] for column in block.columns]
    depths = np.array([[_count_open_brackets(value) for value in column] for column in columns])
    is_split = (depths.sum(axis=0) == 0) & (depths != 0)
    for column in np.flatnonzero(is_split.mean(axis=1) > 0.5).tolist():
        if selected_columns is None or column in selected_columns:
            row = int(is_split[column].argmax())
            text = reader.separator.join(values[row] for values in columns)
            raise InputError(
                f"{reader.format_location(block.lines[row])}: the separator {reader.separator!r} splits "
                f"{text!r:.80} inside brackets. "
                "Write each label as one field: separate the fields by tabs, or put double quotes around them."
            )


def _count_open_brackets(value: str) -> int:
    return sum(map(value.count, "([{")) - sum(map(value.count, ")]}"))


def check_no_adjacency_matrix(sample: BlockSample) -> None:
    """Reject a square table of numbers, with or without a first column of labels."""
    is_square = len(sample.used_columns) >= _MIN_MATRIX_SIZE and abs(len(sample.used_columns) - sample.row_count) <= 1
    if is_square and "head" not in find_roles(sample.names or []) and all(map(are_numbers, sample.values[1:])):
        raise InputError(
            f"{sample.reader.source} looks like an adjacency matrix, with {len(sample.used_columns)} numeric columns. "
            f"Convert it to an edge list, with one edge per row. If it is one already, pass {format_option('columns')}."
        )


def check_no_neighbor_lists(sample: BlockSample, roles: ColumnRoles) -> None:
    """Reject an adjacency list whose neighbors are in one field, or in exactly two columns."""
    heads = sample.values[roles["head"]]
    tails = sample.values[roles["tail"]]
    if len(heads) < max(_MIN_ID_COUNT, 0.9 * sample.row_count):  # an adjacency list has one row per node
        return
    sampled_tails = sorted(tails)[:: len(tails) // _SAMPLE_SIZE + 1]
    list_count = sum(_is_node_list(tail, heads) for tail in sampled_tails)
    relations = sample.values[roles["relation"]] if "relation" in roles else set()
    has_node_relations = (
        not sample.names and 2 * len(relations & heads) > len(heads) and 2 * len(tails & heads) > len(heads)
    )
    if 2 * list_count > len(sampled_tails) or has_node_relations:
        raise InputError(
            f"{sample.reader.source} looks like an adjacency list: each row has a unique node and several neighbors. "
            f"Convert it to an edge list, with one edge per row. To read it unchanged, pass {format_option('columns')}."
        )


def _is_node_list(value: str, nodes: set[str]) -> bool:
    if value in nodes:
        return False
    separator = "[,;|]" if re.search("[,;|]", value) else " "
    items = [item.strip(" '\"") for item in re.split(separator, value.strip("[]{}"))]
    return len(items) > 1 and (value.startswith("[") or nodes.issuperset(items))


def check_ids_are_shared(reader: TableReader, facts: Triples, labels: Sequence[str]) -> None:
    """Reject integer heads and tails that look like two separate id ranges, such as user ids and item ids."""
    endpoint_masks = []
    for column in (0, 2):
        is_used = np.zeros(len(labels), bool)
        is_used[facts[:, column]] = True
        endpoint_masks.append(is_used)
    # Separate ranges overlap on all of the shorter one. For most graphs, this test avoids parsing the labels.
    counts = [np.count_nonzero(is_used) for is_used in endpoint_masks]
    overlap_count = np.count_nonzero(endpoint_masks[0] & endpoint_masks[1])
    if min(counts) < _MIN_ID_COUNT or overlap_count < _MIN_ID_DENSITY**2 * min(counts):
        return
    if max(counts) < _MIN_RANGE_RATIO * min(counts):
        return
    if not all(label.isdecimal() and len(label) <= _MAX_ID_DIGITS for label in labels):
        return
    ids = np.array(list(map(int, labels)))
    head_ids, tail_ids = (ids[is_used] for is_used in endpoint_masks)
    if not _are_separate_id_ranges(head_ids, tail_ids):
        return
    id_differences = ids[facts[:, 2]] - ids[facts[:, 0]]
    # Trees and citation graphs number their nodes in topological order.
    if id_differences.min() >= 0 or id_differences.max() <= 0:
        return
    raise InputError(
        f"{reader.source}: the heads are the ids {head_ids.min()} to {head_ids.max()} and the tails are "
        f"{tail_ids.min()} to {tail_ids.max()}, so they could identify different types, such as users and items. "
        f"If so, pass {format_option('shared_ids', False)}. If an id is the same entity in both columns, "
        f"pass {format_option('shared_ids', True)}."
    )


def _are_separate_id_ranges(head_ids: Array, tail_ids: Array) -> bool:
    """Return whether both sets of unique ids are dense from the start, and one extends well past the other."""
    lower_max_id, higher_max_id = sorted([head_ids.max(), tail_ids.max()])
    overlap_counts = [np.count_nonzero(ids <= lower_max_id) for ids in (head_ids, tail_ids)]
    is_dense = min(overlap_counts) >= _MIN_ID_DENSITY * lower_max_id
    return bool(is_dense and higher_max_id >= _MIN_RANGE_RATIO * lower_max_id)
