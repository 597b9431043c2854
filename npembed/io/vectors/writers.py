"""Write labeled vectors in other tools' formats. Values round-trip exactly, and no row is omitted."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, import_optional
from npembed.io.delimited.escaping import escape_field
from npembed.io.delimited.writing import write_csv
from npembed.io.text import create_text_file
from npembed.io.vectors.word2vec import format_word


@dataclass(frozen=True)
class VectorTable:
    """Arrays with one row per label. A flat format concatenates their rows, each flattened in row-major order."""

    labels: Sequence[str]
    arrays: Mapping[str, Array]
    names: Sequence[str] | None = None  # readable names, with "" for a label that has none

    def get_text_columns(self) -> dict[str, Sequence[str]]:
        """Return the "label" column, and the "name" column if there are readable names."""
        return {"label": self.labels, "name": self.names} if self.names else {"label": self.labels}

    def get_column_names(self) -> list[str]:
        """Return the name of each numeric column, such as "normal_3", or "relation_0_1" for a matrix element."""
        return [
            "_".join([name, *map(str, index)])
            for name, array in self.arrays.items()
            for index in np.ndindex(array.shape[1:])
        ]

    def to_matrix(self) -> Array:
        """Return the arrays as one (label_count, column_count) matrix."""
        flat_arrays = [array.reshape(len(self.labels), -1) for array in self.arrays.values()]
        return flat_arrays[0] if len(flat_arrays) == 1 else np.hstack(flat_arrays)

    def format_rows(self, separator: str) -> Iterator[str]:
        """Return each row as text. Nine significant digits round-trip any float32."""
        matrix = self.to_matrix()
        template = separator.join(["%.9g" if matrix.dtype == np.float32 else "%r"] * matrix.shape[1])
        return (template % tuple(row.tolist()) for row in matrix)


def make_unique_words(labels: Sequence[str]) -> list[str]:
    """Return a unique word per label. A label that is a valid word is unchanged, and collisions get "#2", "#3", ..."""
    row_by_word = {
        label: row for row, label in reversed(list(enumerate(labels))) if label and format_word(label) == label
    }
    collision_counts: Counter[str] = Counter()
    words = []
    for row, label in enumerate(labels):
        word = stem = format_word(label) or "_"
        while row_by_word.setdefault(word, row) != row:
            collision_counts[stem] += 1
            word = f"{stem}#{collision_counts[stem] + 1}"
        words.append(word)
    return words


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with create_text_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def _count_changed_labels(labels: Iterable[str], written_labels: Iterable[str]) -> int:
    return sum(label != written_label for label, written_label in zip(labels, written_labels, strict=True))


# Each writer returns the number of labels that it had to change.


def write_delimited(path: Path, vectors: VectorTable, separator: str) -> int:
    texts = vectors.get_text_columns()
    rows = zip(*texts.values(), vectors.format_rows(" "), strict=True)
    header = [*texts, *vectors.get_column_names()]
    write_csv(path, header, ([*fields, *numbers.split()] for *fields, numbers in rows), separator)
    return _count_changed_labels(vectors.labels, map(escape_field, vectors.labels))


def write_word2vec(path: Path, vectors: VectorTable) -> int:
    words = make_unique_words(vectors.labels)

    def iter_lines() -> Iterator[str]:
        yield f"{len(words)} {len(vectors.get_column_names())}"
        yield from map(" ".join, zip(words, vectors.format_rows(" "), strict=True))

    write_lines(path, iter_lines())
    return _count_changed_labels(vectors.labels, words)


def write_parquet(path: Path, vectors: VectorTable) -> int:
    polars = import_optional("polars", "frames")
    numbers = polars.from_numpy(vectors.to_matrix(), vectors.get_column_names(), orient="row")
    with open(path, "wb") as file:
        polars.DataFrame(vectors.get_text_columns()).hstack(numbers).write_parquet(file)
    return 0


def write_npz(path: Path, arrays: Mapping[str, Array], texts: Mapping[str, Sequence[str]]) -> int:
    """Write `arrays` in their original shapes, and `texts` as string arrays that load without pickle."""
    for name, labels in texts.items():
        # NumPy pads every label with NULs to the maximum length.
        max_length = max(map(len, labels))
        total_length = sum(map(len, labels))
        if max_length * len(labels) > max(2**28, 20 * total_length):
            raise InputError(f"NumPy would pad all {name} to {max_length:,} characters. Export to Parquet.")
        if any(label.endswith("\0") for label in labels):
            raise InputError(f"NumPy would drop the NUL character that ends one of the {name}. Export to Parquet.")
    with open(path, "wb") as file:
        text_arrays = {name: np.array(labels, str) for name, labels in texts.items()}
        np.savez(file, allow_pickle=False, **arrays, **text_arrays)
    return 0


def write_projector_vectors(path: Path, vectors: VectorTable) -> int:
    write_lines(path, vectors.format_rows("\t"))
    return 0


def write_projector_labels(path: Path, vectors: VectorTable) -> int:
    """Write the projector's metadata file, which has no quoting or blank lines, and a header only if it has names."""

    def format_field(text: str) -> str:
        return escape_field(" ".join(text.split()) or "_")

    lines = labels = [format_field(label) for label in vectors.labels]
    if vectors.names:  # the projector displays the first column
        pairs = zip(vectors.names, labels, strict=True)
        lines = ["name\tlabel", *(f"{format_field(name or label)}\t{label}" for name, label in pairs)]
    write_lines(path, lines)
    return _count_changed_labels(vectors.labels, labels)


def write_projector_config(path: Path, tensors: Iterable[tuple[str, str, str]]) -> int:
    """Write TensorBoard's configuration file. Each of `tensors` is (name, vector file, label file)."""
    template = "embeddings {{\n  tensor_name: {}\n  tensor_path: {}\n  metadata_path: {}\n}}"
    write_lines(path, (template.format(*(json.dumps(text, ensure_ascii=False) for text in entry)) for entry in tensors))
    return 0


TABLE_WRITERS: dict[str, Callable[..., int]] = {
    "tsv": partial(write_delimited, separator="\t"),
    "csv": partial(write_delimited, separator=","),
    "word2vec": write_word2vec,
    "parquet": write_parquet,
}
