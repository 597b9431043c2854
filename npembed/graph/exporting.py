"""Export a model's arrays to files in other tools' formats."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from npembed.core.errors import InputError, check_choice, format_option
from npembed.core.labeled_levels import LabeledLevels, get_labeled_levels
from npembed.core.results import Results
from npembed.functional.parameters import get_reciprocal_name, list_relation_weights
from npembed.graph.embedding import Embedding
from npembed.graph.reasoning.reasoner import unwrap_embedding
from npembed.graph.scoring.scorer import check_finite
from npembed.io.atomic import PathLike, check_writable, expand_path, write_atomically
from npembed.io.text import COMPRESSIONS, normalize_file_name
from npembed.io.vectors import writers
from npembed.io.vectors.writers import TABLE_WRITERS, VectorTable

FORMATS = (*TABLE_WRITERS, "npz", "projector")
_SUFFIXES = {"tsv": ".tsv", "csv": ".csv", "word2vec": ".txt", "parquet": ".parquet", "npz": ".npz"}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffix in _SUFFIXES.items()} | {".vec": "word2vec", ".w2v": "word2vec"}


class ExportedFile(NamedTuple):
    """One exported file."""

    file: str
    arrays: list[str]  # keys of `Embedding.params`
    respelled: int | None = None  # the number of labels that had to be changed, if any


class _PendingFile(NamedTuple):
    path: Path
    arrays: list[str]
    write: Callable[[Path], int]


def export(
    embedding: Any,
    path: PathLike,
    *,
    column: str | int | None = None,
    what: str | None = None,
    format: str | None = None,
    by_name: bool = False,
    validate_path: Callable[[Path], object] = check_writable,
) -> Results[ExportedFile]:
    """Write a model's vectors with their labels, for other tools.

    If writing one file fails, none is replaced.

    Args:
        embedding: A graph's `Embedding`, or a fitted table estimator.
        path: A file, or a directory if it exists or ends in a slash.
        column: For a table estimator, the column whose levels are written.
        what: "entities", "relations" (each relation's weights side by side), "reciprocals", "all", or a key of
            `embedding.params`. The default is "all" for an .npz file or a directory, and otherwise "entities".
        format: "tsv", "csv", "word2vec", "parquet", "npz" or "projector". The default is inferred from the suffix of
            `path`, and is "tsv" for a directory.
        by_name: Whether readable names replace the labels, as word2vec's format has no column for them. By default,
            names are written next to the labels.
        validate_path: Called with each output path before any file is written. It may raise an exception.

    Returns:
        A row for each file: its path, its arrays, and the number of labels that had to be changed.

    Raises:
        InputError: If the format is unknown or cannot store `what`, a value is not finite, or a file cannot be written.

    Example:
        >>> import npembed
        >>> embedding = npembed.train("family", "transh", dim=4, epochs=0, backend="numpy")
        >>> npembed.export(embedding, "entities.csv")[0].arrays
        ['entity']
        >>> with open("entities.csv") as file:
        ...     file.readline()
        'label,entity_0,entity_1,entity_2,entity_3\\n'
    """
    embedding = unwrap_embedding(embedding)
    levels = get_labeled_levels(embedding, column)
    if levels is None and not isinstance(embedding, Embedding):
        raise InputError(f"embedding must be a graph model or a table model, but got {type(embedding).__name__}.")
    if levels is not None and (what or by_name):
        raise InputError(f"{format_option('what')} and {format_option('by_name')} apply only to graph models.")
    if by_name and not embedding.names:
        raise InputError(
            f"{format_option('by_name')} is set, but the model has no readable names. Set them, or pass --names."
        )
    target = expand_path(path)
    is_directory = target.is_dir() or os.fspath(path).endswith(("/", os.sep)) or format == "projector"
    if format is None:
        format = "tsv" if is_directory else _infer_format(target)
    check_choice("format", format, FORMATS)
    if not is_directory and format in ("npz", "parquet") and target.suffix.lower() in COMPRESSIONS:
        raise InputError(f"Only the text formats can be compressed. Remove {target.suffix} from the path.")
    output_directory = target if is_directory else None
    if levels is not None:
        return _write_files(_plan_level_files(levels, format, target, is_directory), output_directory, validate_path)
    array_names = _select_arrays(embedding, what or ("all" if is_directory or format == "npz" else "entities"))
    for name in array_names:
        check_finite(embedding.params[name], f"The parameter {name!r}")

    if format == "npz":
        files = [_plan_npz_file(embedding, array_names, target / "vectors.npz" if is_directory else target, by_name)]
    elif format == "projector":
        tables = {name: _make_vector_table(embedding, [name], by_name) for name in array_names}
        files = _plan_projector_files(tables, target)
    elif what == "all" and not is_directory:
        raise InputError(
            f"A {format} file stores one table. To export all arrays, use a directory (vectors/) or an .npz file."
        )
    elif is_directory:
        paths = {name: target / f"{name}{_SUFFIXES[format]}" for name in array_names}
        files = [_plan_table_file(embedding, [name], paths[name], format, by_name) for name in array_names]
    else:
        files = [_plan_table_file(embedding, array_names, target, format, by_name)]
    return _write_files(files, output_directory, validate_path)


def _plan_level_files(levels: LabeledLevels, format: str, target: Path, is_directory: bool) -> list[_PendingFile]:
    vectors = VectorTable(levels.labels, {"level": levels.vectors})
    if format == "projector":
        return _plan_projector_files({"level": vectors}, target)
    path = target / f"level{_SUFFIXES[format]}" if is_directory else target
    if format == "npz":
        write = partial(writers.write_npz, arrays={"level": levels.vectors}, texts={"levels": levels.labels})
        return [_PendingFile(path, ["level"], write)]
    return [_PendingFile(path, ["level"], partial(TABLE_WRITERS[format], vectors=vectors))]


def _infer_format(path: Path) -> str:
    suffix = normalize_file_name(path).suffix
    if suffix == ".npy":
        raise InputError("An .npy file cannot store labels. Use an .npz file, and read np.load(file)['entity'].")
    if suffix not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"Cannot infer the format of {path}. End it in {', '.join(_FORMAT_BY_SUFFIX)}, or in a slash for a "
            f"directory; or pass the format: {', '.join(FORMATS)}."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def _select_arrays(embedding: Embedding, what: str) -> list[str]:
    weights = embedding.model.weights(embedding.dim)
    relation_weights = list_relation_weights(embedding.model, embedding.dim)
    reciprocal_names = [get_reciprocal_name(name) for name in relation_weights if embedding.reciprocal]
    all_names = ["entity", *weights, *reciprocal_names]
    choices = {"entities": ["entity"], "relations": relation_weights, "reciprocals": reciprocal_names, "all": all_names}
    choices |= {name: [name] for name in all_names}
    check_choice("part to export", what, choices)
    if not choices[what]:
        raise InputError(f"This model has no {what}. Its arrays are {', '.join(all_names)}.")
    return choices[what]


def _is_shared(embedding: Embedding, name: str) -> bool:
    weight = embedding.model.weights(embedding.dim).get(name)
    return weight is not None and weight.shared


def _make_vector_table(embedding: Embedding, arrays: list[str], by_name: bool) -> VectorTable:
    """Return `arrays`, which have the same rows, as a table. The rows of a shared weight are labeled by index."""
    first_array = embedding.params[arrays[0]]
    if _is_shared(embedding, arrays[0]):
        rows = first_array if first_array.ndim > 1 else first_array[None]
        return VectorTable([str(row) for row in range(len(rows))], {arrays[0]: rows})
    labels = embedding.entities if arrays == ["entity"] else embedding.relations
    names = [embedding.names.get(label, "") for label in labels]
    if by_name:
        labels = [name or label for name, label in zip(names, labels, strict=True)]
    selected_arrays = {name: embedding.params[name] for name in arrays}
    return VectorTable(labels, selected_arrays, names if any(names) and not by_name else None)


def _plan_table_file(
    embedding: Embedding, array_names: list[str], path: Path, format: str, by_name: bool
) -> _PendingFile:
    table = _make_vector_table(embedding, array_names, by_name)
    return _PendingFile(path, array_names, partial(TABLE_WRITERS[format], vectors=table))


def _plan_npz_file(embedding: Embedding, array_names: list[str], path: Path, by_name: bool) -> _PendingFile:
    texts: dict[str, Sequence[str]] = {}
    for name in array_names:
        keys = ("entities", "entity_names") if name == "entity" else ("relations", "relation_names")
        if keys[0] not in texts and not _is_shared(embedding, name):
            text_columns = _make_vector_table(embedding, [name], by_name).get_text_columns()
            texts |= dict(zip(keys, text_columns.values(), strict=False))
    arrays = {name: embedding.params[name] for name in array_names}
    return _PendingFile(path, array_names, partial(writers.write_npz, arrays=arrays, texts=texts))


def _plan_projector_files(tables: dict[str, VectorTable], directory: Path) -> list[_PendingFile]:
    tensors = [(name, f"{name}.vectors.tsv", f"{name}.metadata.tsv") for name in tables]
    files = [
        _PendingFile(directory / file, [name], partial(write, vectors=tables[name]))
        for name, vector_file, label_file in tensors
        for file, write in (
            (vector_file, writers.write_projector_vectors),
            (label_file, writers.write_projector_labels),
        )
    ]
    write_config = partial(writers.write_projector_config, tensors=tensors)
    return [*files, _PendingFile(directory / "projector_config.pbtxt", [], write_config)]


def _write_files(
    files: list[_PendingFile], directory: Path | None, validate_path: Callable[[Path], object]
) -> Results[ExportedFile]:
    def remove_if_empty(created_directory: Path) -> None:
        with suppress(OSError):
            created_directory.rmdir()

    with ExitStack() as stack:
        if directory is not None and not directory.is_dir():
            if directory.exists() or not directory.parent.is_dir():
                parent = directory.parent
                cause = "a file has that name" if directory.exists() else f"the directory {parent} does not exist"
                raise InputError(f"Cannot create the directory {directory}: {cause}.")
            directory.mkdir()
            stack.callback(remove_if_empty, directory)
        for file in files:
            validate_path(file.path)
        temporaries = [stack.enter_context(write_atomically(file.path)) for file in files]
        return Results(
            ExportedFile(str(file.path), file.arrays, file.write(temporary) or None)
            for file, temporary in zip(files, temporaries, strict=True)
        )
