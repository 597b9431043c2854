"""Columns whose values are numeric vectors of one length, such as embeddings and coordinates."""

import re

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.preprocessing.parsing.columns import ColumnValues, format_level
from npembed.preprocessing.parsing.formats import is_blank
from npembed.preprocessing.parsing.parts import is_list

_SCALAR_TYPE = re.compile(r"np\.\w+")  # as in [np.float32(0.5)]
_ENTRY = re.compile(r"""['"]([^'"]*)['"]: ?([^,}]+)""")
_ELEMENT = re.compile(r"[^\s,;|\[\](){}]+")
_MIN_LENGTH_AGREEMENT = 0.8  # the remaining values are reported as errors


def parse_vector(text: str) -> list[float] | None:
    """Return the numbers in a list, a delimited sequence or a dict (in key order), or None if it has anything else."""
    text = _SCALAR_TYPE.sub("", text)
    entries = sorted(_ENTRY.findall(text))
    elements = [value.strip("()") for _, value in entries] or _ELEMENT.findall(text)
    try:
        return [np.nan if is_blank(element) else float(element) for element in elements]
    except ValueError:
        return None


def has_vectors(texts: list[str]) -> bool:
    """Return whether `texts` are vectors. Lists of distinct integers are tags instead, such as item ids."""
    vectors = [vector for vector in map(parse_vector, texts) if vector]
    if not vectors or len({tuple(sorted(key for key, _ in _ENTRY.findall(text))) for text in texts}) > 1:
        return False
    length = _get_common_length(vectors)
    vectors = [vector for vector in vectors if len(vector) == length]
    if len(vectors) < _MIN_LENGTH_AGREEMENT * len(texts):
        return False
    are_lists = all(map(is_list, texts))
    if any(element % 1 > 0 for vector in vectors for element in vector if np.isfinite(element)):
        return are_lists or length > 1
    has_repeats = np.mean([len(set(vector)) < length for vector in vectors]) > 0.5  # as counts and flags do
    return are_lists and bool(has_repeats or _ENTRY.search(texts[0]))


def read_vectors(series: ColumnValues, length: int | None) -> Array:
    """Return (rows, length) floats, with NaN where missing. `length` defaults to the column's most frequent one."""
    texts = [format_level(value) or "" for value in series.values]
    vectors = [[] if is_blank(text) else parse_vector(text) for text in texts]
    length = length or _get_common_length([vector for vector in vectors if vector])
    values = np.full((len(vectors) + 1, length), np.nan)  # the last row is for the code −1
    for index, vector in enumerate(vectors):
        if vector is None or len(vector) not in (0, length) or np.isinf(vector).any():
            location = series.format_location(index)
            raise InputError(f"{location}: expected a vector of {length} finite numbers, got {texts[index]!r:.80}.")
        if vector:
            values[index] = vector
    return values[series.codes]


def _get_common_length(vectors: list[list[float]]) -> int:
    return int(np.bincount([len(vector) for vector in vectors] or [1]).argmax())
