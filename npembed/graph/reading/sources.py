"""Resolve a source of triples, and open each of its splits as a `TableReader`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from npembed.core.errors import InputError, check_choice, make_unknown_name_error
from npembed.graph.family import family
from npembed.graph.graph import SPLITS, Graph
from npembed.graph.reading.options import ReadOptions
from npembed.graph.reading.times import format_times
from npembed.io import formats
from npembed.io.atomic import expand_path
from npembed.io.sources.datasets import DATASETS, find_dataset_directory, find_local_datasets
from npembed.io.sources.directories import NAMES_FILE, find_ignored_files, find_split_files
from npembed.io.sources.frames import open_object_table
from npembed.io.sources.id_mapped import open_id_mapped_reader
from npembed.io.sources.rdf import open_rdf_reader
from npembed.io.table_reader import Block, TableReader
from npembed.io.tables import TextTable, collect_table, open_table_reader, read_table
from npembed.io.text import normalize_file_name

TRIPLE_ARRAYS = (*SPLITS, "valid_false", "test_false")
NAMES_HEADER = "label\tname\n"
TIME_HEADER = "timestamp"  # the only name under which fractions are times


def resolve_source(source: Any) -> Any:
    """Return the path or the built-in graph that `source` names. An existing path has priority over a name."""
    if not isinstance(source, str | os.PathLike):
        return source
    text = os.fspath(source)
    path = expand_path(text)
    if text and os.path.exists(path):
        return path
    if "://" in text:
        raise InputError(f"{text} is a URL. Download the file, and pass its path.")
    if text.lower() == "family":
        return family()
    is_name = path.name == text and not path.suffix
    if is_name and (directory := find_dataset_directory(text)):
        return directory
    raise _make_not_found_error(text, path, is_name)


def _make_not_found_error(text: str, path: Path, is_name: bool) -> InputError:
    sibling_names = [sibling.name for sibling in path.parent.iterdir()] if os.path.isdir(path.parent) else []
    names = list(dict.fromkeys(["family", *DATASETS, *find_local_datasets()])) if is_name else []
    _, has_suggestion, suggestion = str(make_unknown_name_error("name", path.name, names + sibling_names)).partition(
        "Did you mean"
    )
    message = f"There is no {'file or data set' if is_name else 'file'} {text!r:.200}."
    if has_suggestion:
        return InputError(f"{message} Did you mean{suggestion}")
    return InputError(f"{message} Data sets: {', '.join(names)}." if is_name else message)


def find_splits(source: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the source of each available split in `TRIPLE_ARRAYS`, starting with train, and notes on unused files."""
    if isinstance(source, Mapping):
        for name in source:
            check_choice("split", name, TRIPLE_ARRAYS)
        return {name: resolve_source(source[name]) for name in TRIPLE_ARRAYS if source.get(name) is not None}, []
    if isinstance(source, Path) and source.is_dir():
        files = find_split_files(source)
        unused_names = find_ignored_files(source, files)
        notes = [f"{source}: did not read {name} as a split beside {files['train'].name}." for name in unused_names]
        return files, notes
    return {"train": source}, []


def read_stored_names(source: Any) -> dict[str, str]:
    """Return the readable names that `write_graph` stored in the directory `source`, or {}."""
    path = source / NAMES_FILE if isinstance(source, Path) else None
    if path is None or not path.is_file():
        return {}
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        if file.readline(100) != NAMES_HEADER:
            return {}
    labels, names = read_table(path, separator="tab", header=False).columns[:2]
    return dict(zip(labels[1:], names[1:], strict=True))


@contextmanager
def open_split(source: Any, split: str, options: ReadOptions) -> Iterator[TableReader]:
    """Open `split` of `source`. A directory or a graph that has only a train split provides that for any `split`."""
    if isinstance(source, Path) and source.is_dir():
        files = find_split_files(source)
        if len(files) > 1 and split not in files:
            raise InputError(f"The directory {source} has no {split} file.")
        source = files.get(split, files["train"])
    if isinstance(source, Graph):
        yield _open_graph_reader(source, split)
    elif not isinstance(source, Path):
        yield open_object_table(source, f"the {split} data")
    elif id_mapped_reader := open_id_mapped_reader(source, options.encoding):
        yield id_mapped_reader
    elif normalize_file_name(source).suffix in formats.RDF:
        yield open_rdf_reader(source, options.encoding, options.literals)
    else:
        with open_table_reader(source, options.separator, options.encoding, min_column_count=3) as reader:
            yield reader


def read_rows(source: Any, encoding: str | None, separator: str | None = None) -> tuple[TextTable, bool]:
    """Read every row of a file or dataframe, a header included. Also return whether the format names the columns."""
    is_path = isinstance(source, str | os.PathLike)
    if is_path:
        table = read_table(source, header=False, encoding=encoding, separator=separator)
    else:
        table = collect_table(open_object_table(source, "the table"), header=False)
    if not table.lines:
        raise InputError(f"{source if is_path else 'The table'} has no rows.")
    return table, not all(name.isdecimal() for name in table.names)


def _open_graph_reader(graph: Graph, split: str) -> TableReader:
    # A graph with only a train split stores its false triples in test_false.
    source_split = split if len(graph.valid) or len(graph.test) else "train"
    true_triples = getattr(graph, source_split)
    false_triples = graph.valid_false if source_split == "valid" else graph.test_false
    if split not in ("valid", "test"):
        false_triples = false_triples[:0]
    rows = graph.labelled(np.concatenate([true_triples, false_triples]))
    names = ["head", "relation", "tail", "label"]
    columns = [*map(list, zip(*rows, strict=True)), ["1"] * len(true_triples) + ["-1"] * len(false_triples)]
    if source_split in graph.weights:
        names.append("weight")
        columns.append(graph.weights[source_split].astype(str).tolist() + [""] * len(false_triples))
    if graph.times:
        names.append(TIME_HEADER)
        columns.append(format_times(graph.times[source_split], graph.has_dates).tolist() + [""] * len(false_triples))
    blocks = [Block(columns, range(len(rows)))] if rows else []
    return TableReader(
        f"the {split} graph", iter(blocks), names, readable_names=graph.names, unit="triple", has_fixed_roles=True
    )
