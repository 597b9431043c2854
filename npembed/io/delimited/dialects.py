"""Rewrite the line formats that the csv module cannot split: a final unquoted dictionary, and the separator "::"."""

import re
from collections.abc import Callable
from typing import NamedTuple

_FINAL_DICTIONARY = re.compile(r"""([ ,;|\t])(\{(?:['"].*)?\})$""", re.MULTILINE)
_DOUBLE_COLON_LINE = re.compile(r"\d+::[^\t]*")


class Dialect(NamedTuple):
    """A function that rewrites lines as standard delimited text, and the separator of the result."""

    separator: str | None = None  # of the rewritten text, if the format determines it
    rewrite: Callable[[str], str] = str


def find_dialect(text: str, is_edge_list: bool) -> Dialect:
    """Return the dialect of `text` from its first and last lines."""
    first_line = text.partition("\n")[0]
    last_line = text.rstrip().rpartition("\n")[2]
    if _DOUBLE_COLON_LINE.fullmatch(first_line) and _DOUBLE_COLON_LINE.fullmatch(last_line):  # the MovieLens format
        return Dialect("\t", lambda lines: lines.replace("::", "\t"))
    if is_edge_list and "\t" not in last_line and (match := _FINAL_DICTIONARY.search(last_line)):
        separator = "," if last_line[: match.end(1)].endswith(", ") else match[1]
        return Dialect(separator, _quote_dictionaries)
    return Dialect()


def _quote_dictionaries(lines: str) -> str:
    """Quote the dictionary that ends each line, as in networkx's `0 5 {'weight': 4}`, so that it is one field."""
    return _FINAL_DICTIONARY.sub(lambda match: match[1] + '"' + match[2].replace('"', '""') + '"', lines)
