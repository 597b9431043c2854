"""Read a graph from files, directories, data set names, dataframes or lists."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, format_option
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import relabel_triples
from npembed.graph.reading.checks import check_ids_are_shared
from npembed.graph.reading.columns import ColumnLayout
from npembed.graph.reading.edges import Facts
from npembed.graph.reading.header import make_ambiguous_header_error
from npembed.graph.reading.names import is_placeholder
from npembed.graph.reading.options import Columns, ReadOptions
from npembed.graph.reading.roles import TRIPLE_ROLES
from npembed.graph.reading.rows import SplitTriples, TripleReader
from npembed.graph.reading.sources import TRIPLE_ARRAYS, find_splits, open_split, read_stored_names, resolve_source
from npembed.graph.reading.split_times import assign_times, check_guessed_times
from npembed.graph.triples.events import Events
from npembed.graph.triples.sets import contains_triples
from npembed.io.table_reader import TableReader, format_count


def read_graph(
    source: Any,
    *,
    columns: Columns = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    shared_ids: bool | None = None,
    literals: bool = False,
    date_order: str | None = None,
) -> Graph:
    """Read a graph of labeled triples.

    Ids are assigned in order of first appearance, starting with train. A single source becomes the train split.
    Repeated triples are merged, and keep their largest weight or the sum of their counts. An undirected edge is a
    fact in each direction. With a time column, the same triple at two times is two events. An option that is None
    is inferred from the data.

    Args:
        source: A file, a directory of train, valid and test files, "family", a data set's name, a dataframe, a
            networkx graph, an array or a list of rows; or a dict of these by split. A `Graph` is returned unchanged.
        columns: The head, relation and tail, by name or by position from 1, such as "1,3,2". Two columns are the
            head and the tail, and a fourth is a time, a weight or a truth value. A dict assigns the roles explicitly:
            {"head": 1, "tail": 2, "weight": 3, "time": 4}. A time that is not selected is ignored.
        header: Whether the first row names the columns.
        separator: One character, or "tab", "comma", "semicolon", "pipe" or "space".
        encoding: The encoding of text files. The default is that of the byte-order mark, or else UTF-8.
        shared_ids: Whether an id is the same entity as a head and as a tail. By default, ids in columns such as
            userId and movieId are distinct, and are labeled "user:24" and "movie:24".
        literals: Whether the literal values of an RDF file become entities.
        date_order: "dmy", "mdy" or "ymd", for times such as 01/02/2024.

    Returns:
        The graph. Its `notes` report what was skipped, merged or inferred.

    Raises:
        InputError: If the source is missing, malformed or ambiguous. The message names the line or the required option.

    Example:
        >>> import npembed
        >>> graph = npembed.read_graph([("Ada", "knows", "Bob", 0.5), ("Bob", "knows", "007", 2.0)])
        >>> graph.entities
        ['Ada', 'Bob', '007']
        >>> graph.weights_of("train").tolist()
        [0.5, 2.0]
    """
    if isinstance(source, Graph):
        return source
    options = ReadOptions(columns, header, separator, encoding, shared_ids, literals, date_order)
    return merge_repeats(read_with_repeats(source, options))


def read_with_repeats(source: Any, options: ReadOptions) -> Graph:
    """Read a graph as `read_graph` does, but keep repeated triples."""
    source = resolve_source(source)
    if isinstance(source, Graph):
        return source
    sources, notes = find_splits(source)
    names = read_stored_names(source)
    triple_reader = TripleReader(options)
    parts: dict[str, SplitTriples] = {}
    readers: dict[str, TableReader] = {}
    train_entity_count = 0
    for split, split_source in sources.items():
        with open_split(split_source, split, options) as readers[split]:
            parts[split] = triple_reader.read_split(readers[split])
        check_guessed_times(readers[split], parts[split])
        if split == "train":
            _check_not_empty(readers[split], parts[split], triple_reader.has_dropped_rows)
            train_entity_count = len(triple_reader.entities.labels)
    parts, has_dates, time_notes = assign_times(parts, triple_reader.time_parser)
    for split, reader in readers.items():
        parts[split] = parts[split].complete_facts(reader)
        if split == "train" and options.shared_ids is None and _has_unnamed_endpoints(reader, parts[split].layout):
            check_ids_are_shared(reader, parts[split].facts.triples, triple_reader.entities.labels[:train_entity_count])
        notes += reader.notes
        names = reader.readable_names | names
    notes += time_notes
    if not triple_reader.entities.labels:
        raise InputError("There are no triples. A dict of data must have the key 'train', 'valid' or 'test'.")
    if options.columns is None:
        _check_same_order(list(parts.values()))
    if options.header is None:
        notes += _describe_possible_headers([part for split, part in parts.items() if isinstance(sources[split], Path)])
    if normalized_texts := triple_reader.entities.normalized_texts + triple_reader.relations.normalized_texts:
        count = format_count(len(normalized_texts), "label")
        notes.append(f"Normalized the spaces or accents of {count}, such as {normalized_texts[0]!a:.60}.")

    names = {
        label: name
        for label, name in names.items()
        if label in triple_reader.entities or label in triple_reader.relations
    }
    entities = triple_reader.entities.labels
    relations = triple_reader.relations.labels
    has_dropped_rows = triple_reader.has_dropped_rows
    del triple_reader  # its lookup tables use more memory than the labels
    facts = {split: part.facts for split, part in parts.items() if split in SPLITS}
    graph = Graph(
        entities,
        relations,
        **_collect_arrays(parts),
        notes=tuple(notes),
        weights={split: part.weights for split, part in facts.items() if part.weights is not None},
        names=names,
        times={split: part.times for split, part in facts.items() if part.times is not None},
        has_dates=has_dates,
    )
    if "train" in parts and len(parts["train"].false_triples):
        return reassign_ids(_remove_false_triples(graph, parts["train"], is_only_source=len(parts) == 1))
    return reassign_ids(graph) if has_dropped_rows else graph


def merge_repeats(graph: Graph) -> Graph:
    """Deduplicate each split, keeping the largest weight, and add a note on held-out facts that are also in train."""
    notes = []
    for name in TRIPLE_ARRAYS:
        facts = Facts(getattr(graph, name), graph.weights.get(name), graph.times.get(name))
        if (merged := facts.merge_repeats(np.maximum)) is facts:
            continue
        weight_clause = "" if facts.weights is None else ", keeping the largest weight"
        notes.append(f"Merged {facts.describe_repeats(merged)} in {name}{weight_clause}.")
        changes: dict[str, Any] = {name: merged.triples}
        if merged.weights is not None:
            changes["weights"] = graph.weights | {name: merged.weights}
        if merged.times is not None:
            changes["times"] = graph.times | {name: merged.times}
        graph = replace(graph, **changes)
    for split in ("valid", "test"):
        if shared_count := count_shared_facts(graph, split, "train"):
            count = format_count(shared_count, f"{split} {'event' if graph.times else 'triple'}")
            notes.append(f"Train also contains {count}, which inflates the metrics on {split}.")
    return replace(graph, notes=(*graph.notes, *notes)) if notes else graph


def count_shared_facts(graph: Graph, split: str, reference: str) -> int:
    """Return how many rows of `split` are also in the split `reference`, at the same time if the graph has times."""
    if graph.times:
        return int(graph.get_events(split).is_in(graph.get_events(reference)).sum())
    return int(contains_triples(getattr(graph, split), getattr(graph, reference)).sum())


def _collect_arrays(parts: dict[str, SplitTriples]) -> dict[str, Any]:
    """Return the triple arrays of `Graph` by field name. Every row of a "*_false" source is a false triple."""
    arrays = {"train": np.empty((0, 3), np.int32)}
    arrays |= {split: part.facts.triples for split, part in parts.items() if split in SPLITS}
    for split in ("valid", "test"):
        false_triples = [parts[split].false_triples] if split in parts else []
        if false_part := parts.get(f"{split}_false"):
            false_triples += [false_part.facts.triples, false_part.false_triples]
        if false_triples:
            arrays[f"{split}_false"] = np.concatenate(false_triples)
    return arrays


def _check_not_empty(reader: TableReader, part: SplitTriples, has_dropped_rows: bool) -> None:
    if len(part.facts.triples) or len(part.false_triples):
        return
    if part.layout and part.layout.has_header and not has_dropped_rows:
        raise InputError(
            f"There are no triples in {reader.source}, only a header. "
            f"If it is a fact, pass {format_option('header', False)}."
        )
    raise InputError(" ".join([f"There are no triples in {reader.source}.", *reader.notes]))


def _has_unnamed_endpoints(reader: TableReader, layout: ColumnLayout | None) -> bool:
    """Return whether the head and the tail are integer ids in columns whose names give no entity type."""
    if layout is None or not layout.has_integer_ids or any(layout.prefixes):
        return False
    # Id triples from Python objects index a single entity table.
    if reader.unit == "row" and layout.get_role_order() == list(TRIPLE_ROLES):
        return False
    return not layout.names or all(is_placeholder(layout.names[layout.roles[role]]) for role in ("head", "tail"))


def _check_same_order(parts: list[SplitTriples]) -> None:
    """Reject a file without a header if another file's header has a different column order."""
    layouts = [part.layout for part in parts if part.layout]
    for header_layout in (layout for layout in layouts if layout.has_header):
        for headerless_layout in (layout for layout in layouts if not layout.names):
            if header_layout.get_role_order() != headerless_layout.get_role_order():
                raise InputError(
                    f"{header_layout.location} is a header that reorders the columns, but "
                    f"{headerless_layout.location} is not a header. "
                    f"Add a header to every file, or pass {format_option('columns')} by position."
                )


def _describe_possible_headers(parts: list[SplitTriples]) -> list[str]:
    """Return a note for each first fact whose labels occur nowhere else, which may be an unrecognized header."""
    locations_by_row: dict[tuple[str, ...], str] = {}
    for part in parts:
        if part.layout and not part.layout.names and len(part.facts.triples) and _is_first_fact_isolated(part, parts):
            row = tuple(part.layout.first_row)
            if row in locations_by_row:  # two files start with the same row
                raise make_ambiguous_header_error(locations_by_row[row], row)
            locations_by_row[row] = part.layout.location
    return [
        f"{location}: read {list(row)!r:.120} as a fact, although no other fact has its labels. "
        f"If it is a header, pass {format_option('header', True)}."
        for row, location in locations_by_row.items()
    ]


def _is_first_fact_isolated(part: SplitTriples, parts: list[SplitTriples]) -> bool:
    """Return whether the labels of the first fact in `part` occur in no other fact, although other labels repeat."""
    first_triple = part.facts.triples[0]
    has_relations = part.layout is not None and "relation" in part.layout.roles
    column = 1 if has_relations else 0
    arrays = [other_part.facts.triples for other_part in parts]
    if any((triples[triples[:, column] == first_triple[column]] != first_triple).any() for triples in arrays):
        return False
    facts = np.concatenate(arrays)
    other_facts = facts[facts[:, column] != first_triple[column]]
    if len(other_facts) < 2 or np.isin(other_facts[:, ::2], first_triple[::2]).any():
        return False
    return bool(np.bincount(other_facts[:, column]).max() > 1)


def _remove_false_triples(graph: Graph, part: SplitTriples, is_only_source: bool) -> Graph:
    """Remove the false triples of `part` from train, and store them in test_false if train is the only source."""
    false_triples = part.false_triples
    notes = [f"Excluded {format_count(len(false_triples), 'triple')} labeled false from train."]
    if part.false_times is None:
        is_contradicted = contains_triples(graph.train, false_triples)
    else:
        is_contradicted = graph.get_events("train").is_in(Events(false_triples, part.false_times))
    if is_contradicted.any():
        count = format_count(int(is_contradicted.sum()), "triple")
        notes.append(f"Excluded {count} labeled both true and false from train.")
        graph = graph.select_rows("train", ~is_contradicted)
    if graph.times:  # test_false has no times, so it cannot hold a triple that is true at another time
        false_triples = false_triples[~contains_triples(false_triples, graph.train)]
    test_false = false_triples if is_only_source else graph.test_false
    return replace(graph, test_false=test_false, notes=(*graph.notes, *notes))


def reassign_ids(graph: Graph) -> Graph:
    """Reassign ids in order of first appearance and drop unused labels, after rows have been removed."""
    all_triples = np.concatenate([getattr(graph, name) for name in TRIPLE_ARRAYS])
    entities, entity_ids = _order_by_first_use(graph.entities, all_triples[:, ::2])
    relations, relation_ids = _order_by_first_use(graph.relations, all_triples[:, 1])
    arrays = {name: relabel_triples(getattr(graph, name), entity_ids, relation_ids) for name in TRIPLE_ARRAYS}
    return replace(graph, entities=entities, relations=relations, **arrays)


def _order_by_first_use(labels: Sequence[str], used_ids: Array) -> tuple[list[str], Array]:
    """Return the used `labels` in order of first appearance in `used_ids`, and the new id of each old id."""
    ids, first_indices = np.unique(used_ids, return_index=True)
    old_ids = ids[np.argsort(first_indices)]
    new_ids = np.zeros(len(labels), np.int32)
    new_ids[old_ids] = np.arange(len(old_ids))
    return [labels[index] for index in old_ids.tolist()], new_ids
