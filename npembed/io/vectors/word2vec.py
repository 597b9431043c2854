"""Read vectors in word2vec's text format: an optional "count dim" line, then a word and its numbers per line."""

import re
from collections import Counter
from collections.abc import Container
from itertools import chain, islice, takewhile

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, escape_control_chars
from npembed.io.atomic import PathLike
from npembed.io.text import clean_label, open_text

_SAMPLE_LINE_COUNT = 100
_COUNTS = re.compile(r"\s*\d+\s+(\d+)\s*")
_NUMBER = re.compile(r"[-+]?(?:\d*\.?\d+\.?(?:[eE][-+]?\d+)?|nan|inf)")


def format_word(label: str) -> str:
    """Return `label` as a word2vec word: whitespace becomes underscores, and control characters are escaped."""
    return escape_control_chars("_".join(label.split()))


def read_word2vec(path: PathLike, words: Container[str]) -> dict[str, Array]:
    """Return the vectors of `words`. Other vectors are not parsed, so a file of millions of lines costs little."""
    vectors: dict[str, Array] = {}
    with open_text(path) as file:
        first_lines = list(islice(file, _SAMPLE_LINE_COUNT))
        dim = _find_dimension(first_lines)
        for line_number, line in enumerate(chain(first_lines, file), 1):
            if line_number == 1 and _COUNTS.fullmatch(line):
                continue
            word, numbers = _split_line(line, dim)
            if word in words and word not in vectors:
                vectors[word] = _parse_vector(numbers, dim, f"{path}, line {line_number}")
    return vectors


def _find_dimension(lines: list[str]) -> int:
    """Return the most common count of numbers at the end of a line. A word with spaces may itself end in one."""
    if lines and (counts := _COUNTS.fullmatch(lines[0])):
        return int(counts[1])
    lengths = Counter(len(list(takewhile(_NUMBER.fullmatch, line.split()[:0:-1]))) for line in lines)
    return max(lengths.keys() - {0}, key=lambda length: (lengths[length], length), default=1)


def _split_line(line: str, dim: int) -> tuple[str, str]:
    """Return a line's word, with underscores for its spaces, and the text of its numbers."""
    word, *rest = re.split("[ \t]", line.strip(" \t\n"), maxsplit=1)
    numbers = "".join(rest)
    has_surplus_fields = numbers.count(" ") + numbers.count("\t") >= dim
    if has_surplus_fields and not re.match(r"\s*[-+]?\d*\.\d", numbers):  # the word has spaces, as Route 66 does
        word, *values = line.rsplit(maxsplit=dim)
        numbers = " ".join(values)
    return "_".join(clean_label(word).split()), numbers


def _parse_vector(text: str, dim: int, location: str) -> Array:
    try:
        vector = np.array(text.split(), np.float64)
    except ValueError as error:
        raise InputError(f"{location}: expected a word and then numbers ({error}).") from error
    if len(vector) != dim:
        raise InputError(f"{location}: expected {dim} numbers after the word, but found {len(vector)}.")
    return vector
