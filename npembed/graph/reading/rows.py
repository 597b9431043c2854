"""Validate the rows of a table, and convert them to id triples, weights and times."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option
from npembed.graph.graph import LINK
from npembed.graph.reading.columns import ColumnLayout, find_layout
from npembed.graph.reading.edges import (
    Facts,
    add_missing_inverse_edges,
    find_undirected_rows,
    impute_weights,
    sum_counts,
)
from npembed.graph.reading.options import ReadOptions, is_position, parse_column_selectors
from npembed.graph.reading.preprocessing import expand_attributes, strip_terminator
from npembed.graph.reading.roles import TRIPLE_ROLES
from npembed.graph.reading.time_parser import TimeParser
from npembed.graph.reading.values import parse_truth, parse_weight
from npembed.graph.reading.vocabulary import Vocabulary
from npembed.io.delimited.extra_rows import TOTAL_LABEL
from npembed.io.table_reader import Block, Fields, TableReader, format_count, get_unique_fields, to_string_list
from npembed.io.text import clean_label

_BYTES_PER_TRIPLE = 40  # the ids, and the sorted keys that find repeats
_BYTES_PER_EVENT = 140  # also the times, and their ranks


class SplitTriples(NamedTuple):
    """The rows of one table. `assign_times` turns the blocks of `TimeParser` into `facts.times` and `false_times`."""

    facts: Facts
    false_triples: Array
    layout: ColumnLayout | None
    is_undirected: Array | None
    time_blocks: Sequence[Array]
    false_time_blocks: Sequence[Array]
    false_times: Array | None = None

    def complete_facts(self, reader: TableReader) -> "SplitTriples":
        """Return this split with undirected edges in both directions and counts summed. Both depend on the times."""
        facts = self.facts
        if self.is_undirected is not None:
            facts = add_missing_inverse_edges(reader, facts, self.is_undirected)
        return self._replace(facts=sum_counts(reader, facts, self.layout), is_undirected=None)


class TripleReader:
    """Reads tables into shared entity and relation vocabularies. Later tables follow the layout of the first."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.entities = Vocabulary()
        self.relations = Vocabulary()
        self.time_parser = TimeParser(options.date_order)
        self.first_layout: ColumnLayout | None = None
        self.has_dropped_rows = False  # if true, some labels may be in no triple

    def iter_blocks(self, reader: TableReader) -> Iterator[tuple[ColumnLayout, Block, Array]]:
        """Yield the layout, each block without headers and empty rows, and its (row_count, 3) ids."""
        selectors = parse_column_selectors(self.options.columns)
        reader.allows_short_rows = bool(selectors) and all(map(is_position, selectors.values()))
        expand_attributes(reader)
        first_block = next(reader.blocks, None)
        if first_block is None:
            return
        layout = find_layout(reader, first_block, self.options, self.first_layout)
        self.first_layout = self.first_layout or layout
        self.entities.has_integer_ids = self.first_layout.has_integer_ids
        row_count = 0
        header_count = 0
        empty_row_count = 0
        node_row_count = 0
        for block in chain([first_block], reader.blocks):
            row_count += len(block.lines)
            reader.check_size(row_count, _BYTES_PER_EVENT if "time" in layout.roles else _BYTES_PER_TRIPLE)
            block = strip_terminator(block, layout.terminator)
            header_rows = _find_header_rows(block, layout)
            header_count += len(header_rows)
            block = block.drop_rows(header_rows)
            if not self.options.columns and not layout.names:
                _check_empty_columns(reader, block, layout)
            triples = self._encode_triples(reader, block, layout)
            empty_rows = _find_empty_rows(reader, block, triples, layout)
            empty_row_count += len(empty_rows)
            node_row_count += sum(any(_get_row(block, row)) for row in empty_rows)
            yield layout, block.drop_rows(empty_rows), np.delete(triples, empty_rows, axis=0) if empty_rows else triples
        reader.note_skipped(empty_row_count - node_row_count, "empty row")
        if node_row_count:
            self.has_dropped_rows = True
            reader.notes.append(f"{reader.source}: skipped {format_count(node_row_count, 'row')} without an edge.")
        if header_count > 1:
            reader.note_skipped(header_count - 1, "repeated header")

    def read_split(self, reader: TableReader) -> SplitTriples:
        """Read all blocks of `reader`, and add to its notes."""
        reader.allows_series = True
        true_triples = bytearray()  # grows in place, whereas concatenating arrays would double the peak memory
        false_triples = bytearray()
        weights = []
        undirected_masks = []
        time_blocks = []
        false_time_blocks = []
        zero_weight_count = 0
        layout = None
        for layout, block, triples in self.iter_blocks(reader):
            if layout.is_truth_guessed and not false_triples:
                _drop_invalid_truth_role(reader, block, layout)
            is_true = _parse_truth_mask(reader, block, layout)
            is_false = ~is_true
            false_triples += triples[is_false].tobytes()
            if "weight" in layout.roles:
                block_weights = _parse_weights(reader, block, layout.roles["weight"])
                zero_weight_count += int(np.count_nonzero(is_true & (block_weights == 0)))
                is_true &= block_weights != 0
                weights.append(block_weights[is_true])
            if (is_undirected := find_undirected_rows(reader, block, layout)) is not None:
                undirected_masks.append(is_undirected[is_true])
            if "time" in layout.roles:
                times = self.time_parser.parse_block(reader, block, layout.roles["time"], layout.names)
                time_blocks.append(times[:, is_true])
                false_time_blocks.append(times[:, is_false])
            true_triples += triples.compress(is_true, axis=0).tobytes()
        reader.note_skipped(zero_weight_count, "zero-weight row")
        self.has_dropped_rows |= bool(zero_weight_count)
        fact_weights = impute_weights(reader, np.concatenate(weights)) if weights else None
        facts = Facts(_view_as_triples(true_triples), fact_weights)
        is_undirected = np.concatenate(undirected_masks) if undirected_masks else None
        return SplitTriples(
            facts, _view_as_triples(false_triples), layout, is_undirected, time_blocks, false_time_blocks
        )

    def _encode_triples(self, reader: TableReader, block: Block, layout: ColumnLayout) -> Array:
        entity_count = len(self.entities.labels)
        relation_count = len(self.relations.labels)
        heads = _add_prefixes(block.columns[layout.roles["head"]], layout.prefixes[0])
        tails = _add_prefixes(block.columns[layout.roles["tail"]], layout.prefixes[1])
        triples = np.empty((len(block.lines), 3), np.int32)
        triples[:, ::2] = self.entities.get_ids([heads, tails])
        if "relation" in layout.roles:
            triples[:, 1:2] = self.relations.get_ids([block.columns[layout.roles["relation"]]])
        else:
            triples[:, 1] = self.relations[LINK]

        new_labels = self.entities.labels[entity_count:] + self.relations.labels[relation_count:]
        if reader.unit == "line" and not isinstance(block.lines, range):  # a range means that the text has no quoting
            _check_quotes(reader, block, new_labels)
        if reader.unit == "row" and "-" in "".join(new_labels):
            self._check_no_negative_id(reader, block, triples)
        return triples

    def _check_no_negative_id(self, reader: TableReader, block: Block, triples: Array) -> None:
        """Reject negative ids, because pandas and other libraries encode a missing value as -1."""
        label_lists = self.entities.labels, self.relations.labels, self.entities.labels
        for line, ids in zip(block.lines, triples.tolist(), strict=True):
            labels = [
                label_list[label_id] if label_id >= 0 else ""
                for label_list, label_id in zip(label_lists, ids, strict=True)
            ]
            if not all(label.removeprefix("-").isdecimal() or label == LINK for label in labels):
                return  # these are labels, not ids
            if any(label.startswith("-") for label in labels):
                raise InputError(f"{reader.format_location(line)}: ({', '.join(labels)}) contains a negative id.")


def _view_as_triples(ids: bytearray) -> Array:
    return np.frombuffer(ids, np.int32).reshape(-1, 3)


def _add_prefixes(fields: Fields, prefix: str) -> Fields:
    if not prefix:
        return fields
    texts = to_string_list(fields)
    labels = {}
    for text in set(texts):
        label = clean_label(text)
        labels[text] = label if not label or label.startswith(prefix) else prefix + label
    return list(map(labels.__getitem__, texts))


def _get_row(block: Block, row: int) -> list[str]:
    return [clean_label(fields[row]) for fields in block.columns]


def _find_header_rows(block: Block, layout: ColumnLayout) -> list[int]:
    """Return the indices of the header and of its repeats in concatenated files."""
    if not layout.has_header:
        return []
    column = layout.roles.get("relation", layout.roles["tail"])
    fields = block.columns[column]
    header_fields = {field for field in get_unique_fields(fields) if clean_label(field) == layout.first_row[column]}
    if not header_fields:
        return []
    return [
        row
        for row, field in enumerate(to_string_list(fields))
        if field in header_fields and _get_row(block, row) == layout.first_row
    ]


def _check_empty_columns(reader: TableReader, block: Block, layout: ColumnLayout) -> None:
    """Reject a value in an unnamed column that was empty in the first block, where its role was decided."""
    for column in layout.empty_columns:
        fields = block.columns[column]
        if column not in layout.roles.values() and "".join(get_unique_fields(fields)).strip():
            row = next(row for row, field in enumerate(fields) if field.strip())
            raise InputError(
                f"{reader.format_location(block.lines[row])}: column {column + 1}, empty in the previous rows, "
                f"contains {fields[row]!r:.60}. Select the columns to read with {format_option('columns')}."
            )


def _check_quotes(reader: TableReader, block: Block, new_labels: list[str]) -> None:
    """Reject a label that contains several rows because of two stray quotes on different lines."""
    for label in new_labels:
        if "\n" in label and label.count(reader.separator) >= min(2, len(block.columns) - 1):
            row = next(row for row in range(len(block.lines)) if any("\n" in field for field in _get_row(block, row)))
            raise InputError(
                f'{reader.format_location(block.lines[row])}: a quotation mark (") opens a label that spans several '
                f'lines: {label[:80]!r}. To keep the mark, write the label as """label".'
            )


def _find_empty_rows(reader: TableReader, block: Block, triples: Array, layout: ColumnLayout) -> list[int]:
    """Return the indices of rows without a triple and of a final total row. Raise InputError for a partial triple."""
    if triples.min(initial=0) >= 0:
        return []
    rows: list[int] = np.flatnonzero((triples < 0).any(axis=1)).tolist()
    for row in rows:
        fields = _get_row(block, row)
        labels = [fields[layout.roles[role]] for role in TRIPLE_ROLES if role in layout.roles]
        is_total = row == len(triples) - 1 and TOTAL_LABEL.fullmatch("".join(labels))
        if any(labels) and not is_total:
            role = TRIPLE_ROLES[triples[row].argmin()]
            hint = " pandas reads NA and null as missing unless keep_default_na=False." if reader.unit == "row" else ""
            raise InputError(
                f"{reader.format_location(block.lines[row])}: the {role} is missing from {fields!r:.120}.{hint}"
            )
    return rows


def _drop_invalid_truth_role(reader: TableReader, block: Block, layout: ColumnLayout) -> None:
    """Remove the guessed truth role if its column, which started with ones, has other values such as counts."""
    column = layout.roles.get("truth")
    if column is not None and None in map(parse_truth, get_unique_fields(block.columns[column]) - {""}):
        reader.notes.append(f"{reader.source}: ignored column {column + 1}.")
        del layout.roles["truth"]


def _parse_column(
    reader: TableReader, block: Block, column: int, parse_value: Callable[[str], Any], expected: str
) -> Array:
    """Parse `column` with `parse_value`, which returns None for an invalid field. `expected` describes a valid one."""
    fields = to_string_list(block.columns[column])
    values = {field: parse_value(field) for field in set(fields)}
    if None in values.values():
        row = next(row for row, field in enumerate(fields) if values[field] is None)
        raise InputError(
            f"{reader.format_location(block.lines[row])}: column {column + 1} contains {fields[row]!r:.60}, "
            f"but must be {expected}. "
            f"If the column has another meaning, select the columns to read with {format_option('columns')}."
        )
    return np.array(list(map(values.__getitem__, fields)))


def _parse_truth_mask(reader: TableReader, block: Block, layout: ColumnLayout) -> Array:
    """Return a mask of the rows of `block` that are true triples."""
    is_true = np.ones(len(block.lines), bool)
    if "truth" in layout.roles:
        expected = "a truth value: true (1) or false (-1)"
        is_true &= _parse_column(reader, block, layout.roles["truth"], parse_truth, expected).astype(bool)
    if "negated" in layout.roles:
        expected = "a negation flag: true, false or empty"
        is_negated = _parse_column(
            reader, block, layout.roles["negated"], lambda field: parse_truth(field.strip() or "no"), expected
        )
        is_true &= ~is_negated.astype(bool)
    return is_true


def _parse_weights(reader: TableReader, block: Block, column: int) -> Array:
    expected = "a weight: a number of 0 or more, with an unambiguous decimal mark"
    return _parse_column(reader, block, column, parse_weight, expected).astype(np.float32)
