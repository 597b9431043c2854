"""Read labeled vectors from any format that `export` writes: word2vec text, a table or an .npz file."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from itertools import chain, islice

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.io import formats
from npembed.io.atomic import PathLike
from npembed.io.table_reader import Block, TableReader
from npembed.io.tables import open_table_reader
from npembed.io.text import clean_label, normalize_file_name, open_bytes, open_text
from npembed.io.vectors.word2vec import read_word2vec
from npembed.io.vectors.writers import make_unique_words

_SAMPLE_ROW_COUNT = 200
_NUMBER = r"[-+]?(?:\d*\.?\d+\.?(?:[eE][-+]?\d+)?|nan|inf)"
_NUMBERS = re.compile(rf"\[?\s*(?>{_NUMBER})(?:[\s,;]+(?>{_NUMBER}))*\s*\]?")
_MALFORMED_NUMBER = re.compile(r"\W{0,2}\d*[.,]\d+\W?")  # such as (0.5) or 0.5-
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_WORD2VEC_LINE_END = re.compile(rf"[^,;|\s] +{_NUMBER}\s*$")


def read_vectors(path: PathLike, labels: Sequence[str]) -> dict[str, Array]:
    """Return the vector of each of `labels` in the file, matched by the label itself or by its word2vec form."""
    labels_by_word = dict(zip(make_unique_words(labels), labels, strict=True))
    labels_by_key = labels_by_word | {label: label for label in labels}
    if normalize_file_name(path).suffix == ".npz":
        return _read_npz(path)
    if formats.detect_format_by_name(path) is None and _is_word2vec(path):
        return {labels_by_word[word]: vector for word, vector in read_word2vec(path, labels_by_word).items()}
    with open_table_reader(path, None, None, min_column_count=2, ragged=True) as reader:
        return _read_vector_table(reader, labels_by_key)


def _is_word2vec(path: PathLike) -> bool:
    """Return whether most of the first lines end with numbers that only spaces separate."""
    if normalize_file_name(path).suffix == ".bin":
        raise InputError(f"{path} is binary (.bin). Save the vectors in word2vec's text format.")
    with open_text(path) as file:
        lines = [line for line in islice(file, _SAMPLE_ROW_COUNT) if line.strip()]
    return 2 * sum(bool(_WORD2VEC_LINE_END.search(line[-100:])) for line in lines) > len(lines)


def _read_npz(path: PathLike) -> dict[str, Array]:
    with open_bytes(path) as file:
        try:
            with np.load(file) as arrays:
                return dict(zip(arrays["entities"].tolist(), arrays["entity"], strict=True))
        except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} must contain labels in 'entities' and their vectors in 'entity'.") from error


def _read_vector_table(reader: TableReader, labels_by_key: Mapping[str, str]) -> dict[str, Array]:
    first_block = next(reader.blocks, None)
    if first_block is None:
        raise InputError(f"{reader.source} has no vectors.")
    key_column, vector_columns = _find_columns(reader, first_block, labels_by_key)
    if not reader.names and _is_header([first_block.columns[column][0] for column in vector_columns]):
        first_block = first_block.drop_rows([0])
    vectors: dict[str, Array] = {}
    for block in chain([first_block], reader.blocks):
        for row, key in enumerate(block.columns[key_column]):
            label = labels_by_key.get(clean_label(key))
            if label is not None and label not in vectors:
                fields = [block.columns[column][row] for column in vector_columns]
                vectors[label] = _parse_fields(fields, reader.format_location(block.lines[row]))
    return vectors


def _find_columns(reader: TableReader, block: Block, labels_by_key: Mapping[str, str]) -> tuple[int, list[int]]:
    """Return the column of labels and the columns of coordinates. Names and row indices are neither."""
    samples = [list(map(clean_label, column[1:_SAMPLE_ROW_COUNT] or column)) for column in block.columns]
    numeric_columns = [index for index, values in enumerate(samples) if _is_numeric(values)]
    integer_columns = [index for index in numeric_columns if all(value.isdecimal() for value in samples[index])]
    key_columns = [
        index
        for index, values in enumerate(samples)
        if any(values) and (index not in numeric_columns or index in integer_columns)
    ]
    names = reader.names or [column[0] for column in block.columns]
    if len(key_columns) > 1 and not names[0] and 0 in integer_columns and key_columns[1] == 1:  # the index of pandas
        key_columns.remove(0)
        numeric_columns.remove(0)
    if not key_columns:
        raise InputError(f"{reader.source} has no column of labels. Start each row of numbers with its entity's label.")
    key_column = max(key_columns, key=lambda index: len(labels_by_key.keys() & samples[index]))

    vector_columns = [index for index in numeric_columns if index != key_column]
    if not set(vector_columns) <= set(integer_columns):  # beside fractions, unique integers are ids
        vector_columns = [
            index for index in vector_columns if index not in integer_columns or not _is_unique(samples[index])
        ]
    if not vector_columns:
        raise InputError(f"{reader.source} has no columns of numbers. Each row must have a label and its vector.")
    return key_column, vector_columns


def _is_numeric(values: list[str]) -> bool:
    """Return whether most of `values` are numbers or lists of them. Any other value is rejected with its line."""
    number_count = sum(bool(_NUMBERS.fullmatch(value) or _MALFORMED_NUMBER.fullmatch(value)) for value in values)
    return 2 * number_count > len(values) - values.count("")


def _is_unique(values: list[str]) -> bool:
    return len(set(values)) == len(values) > 2


def _is_header(fields: list[str]) -> bool:
    """Return whether the `fields` above the coordinates are names, or the numbers that pandas gives to columns."""
    is_column_index = fields == list(map(str, range(len(fields))))
    return is_column_index or not any(_NUMBERS.fullmatch(field.strip()) for field in fields)


def _parse_fields(fields: list[str], location: str) -> Array:
    numbers: list[str] = []
    for field in map(str.strip, fields):
        if not _NUMBERS.fullmatch(field):
            raise InputError(f"{location}: expected a number in each column of the vector, but got {field!r:.60}.")
        numbers += [field.replace(",", ".")] if _DECIMAL_COMMA.fullmatch(field) else re.findall(_NUMBER, field)
    return np.array(numbers, np.float64)
