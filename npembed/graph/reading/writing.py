"""Write a graph as a directory of TSV files that round-trips through `read_graph`."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from npembed.core.chunking import iter_chunks
from npembed.core.errors import InputError, format_option
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.labels import extend_labels, relabel_triples
from npembed.graph.reading.edges import Facts
from npembed.graph.reading.read import read_graph
from npembed.graph.reading.sources import (
    NAMES_HEADER,
    TIME_HEADER,
    TRIPLE_ARRAYS,
    find_splits,
    read_stored_names,
    resolve_source,
)
from npembed.graph.reading.times import format_times
from npembed.io.atomic import PathLike, expand_path, write_atomically
from npembed.io.delimited.escaping import escape_field
from npembed.io.sources.directories import NAMES_FILE, find_files_for_split

_WRITE_CHUNK_SIZE = 2**16


def check_output_directory(
    directory: PathLike, overwrite: bool = False, source: PathLike | None = None
) -> dict[str, Path]:
    """Return the output path of each split. Reject replacing `source`, or any other file unless `overwrite` is true."""
    path = expand_path(directory)
    targets = {split: path / f"{split}.tsv" for split in SPLITS}
    if not path.exists():
        return targets
    if not path.is_dir():
        raise InputError(f"Cannot write into {directory}: it is a file, but the output must be a directory.")
    split_sources = find_splits(resolve_source(source))[0] if source else {}
    inputs = [split_source for split_source in split_sources.values() if isinstance(split_source, Path)]
    for target in targets.values():
        if target.exists() and any(map(target.samefile, inputs)):
            raise InputError(f"{target} is also an input of this command. Choose another output directory.")
    for split in TRIPLE_ARRAYS:
        for existing_file in find_files_for_split(path, split, exact_match=True):
            if existing_file not in targets.values():
                raise InputError(
                    f"{existing_file} would be mistaken for part of the new graph. Choose another output directory."
                )
    for target in targets.values():
        if target.exists() and not overwrite:
            raise InputError(
                f"{target} exists. Choose another output directory, or pass {format_option('overwrite', True)}."
            )
    return targets


def write_graph(graph: Graph, directory: PathLike, overwrite: bool = False) -> dict[str, Path]:
    """Write train.tsv, valid.tsv and test.tsv, with any weights and times, and readable names in names.tsv.

    No file is replaced until all are written and read back.
    """
    targets = check_output_directory(directory, overwrite)
    names_file = expand_path(directory) / NAMES_FILE
    if graph.names and names_file.exists() and not (overwrite and read_stored_names(names_file.parent)):
        raise InputError(f"{names_file} exists. Remove it, or choose another output directory.")
    names_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        temporary_paths = {split: stack.enter_context(write_atomically(target)) for split, target in targets.items()}
        if graph.names:
            lines = [f"{_quote_label(label)}\t{_quote_label(name)}\n" for label, name in graph.names.items()]
            temporary_names_file = stack.enter_context(write_atomically(names_file))
            temporary_names_file.write_text(NAMES_HEADER + "".join(lines), encoding="utf-8")
        # Other libraries expect no header, so write one only if the columns would otherwise be misread.
        for header in (True,) if graph.weights or graph.times else (False, True):
            for split, temporary_path in temporary_paths.items():
                _write_split(graph, split, temporary_path, header)
            if _is_round_trip_exact(graph, temporary_paths):
                return targets
        labels = (*graph.entities, *graph.relations)
        unusual_labels = [label for label in labels if not label.isprintable() or label != label.strip()]
        raise InputError(
            "This graph cannot be written as TSV without changing it. "
            f"Labels with whitespace or unprintable characters: {unusual_labels[:3]!r:.200}."
        )


def _quote_label(label: str) -> str:
    label = escape_field(label)
    needs_quotes = label.startswith('"') or "\t" in label or "\n" in label
    return '"' + label.replace('"', '""') + '"' if needs_quotes else label


def _write_split(graph: Graph, split: str, path: Path, header: bool) -> None:
    entities = np.array(list(map(_quote_label, graph.entities)), object)
    relations = np.array(list(map(_quote_label, graph.relations)), object)
    true_triples = getattr(graph, split)
    false_triples = getattr(graph, f"{split}_false", true_triples[:0])
    triples = np.concatenate([true_triples, false_triples])
    extra_columns = {}
    if split in graph.weights:
        extra_columns["weight"] = np.concatenate([graph.weights[split], np.ones(len(false_triples), np.float32)])
    if graph.times:
        times = format_times(graph.times[split], graph.has_dates)
        extra_columns[TIME_HEADER] = np.concatenate([times, np.full(len(false_triples), "", object)])
    if len(false_triples):
        extra_columns["label"] = np.repeat([1, -1], [len(true_triples), len(false_triples)])
    with open(path, "w", encoding="utf-8", newline="") as file:
        if header:
            name = "relation"
            while name in graph.relations:  # otherwise a fact could be read as a repeated header
                name += "_"
            file.write("\t".join(["head", name, "tail", *extra_columns]) + "\n")
        for rows in iter_chunks(len(triples), _WRITE_CHUNK_SIZE):
            columns = [entities[triples[rows, 0]], relations[triples[rows, 1]], entities[triples[rows, 2]]]
            columns += [values[rows].astype(str) for values in extra_columns.values()]
            lines = map("\t".join, zip(*(column.tolist() for column in columns), strict=True))
            file.write("\n".join(lines) + "\n")


def _is_round_trip_exact(graph: Graph, files: dict[str, Path]) -> bool:
    try:
        copy = read_graph(files)
    except InputError:
        return False
    _, entity_ids = extend_labels(graph.entities, copy.entities)
    _, relation_ids = extend_labels(graph.relations, copy.relations)
    for split, weights in graph.weights.items():
        graph = graph.select_rows(split, weights > 0)
    for name in TRIPLE_ARRAYS:
        expected = Facts(getattr(graph, name), times=graph.times.get(name)).merge_repeats(np.maximum).triples
        if not np.array_equal(relabel_triples(getattr(copy, name), entity_ids, relation_ids), expected):
            return False
    return bool(copy.times) == bool(graph.times)
