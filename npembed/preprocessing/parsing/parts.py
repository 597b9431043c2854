"""Split values that have several parts: tags such as `Action|Sci-Fi`, lists, and the words of a short text."""

import re

from npembed.io.text import clean_label

WORDS = "words"
LIST = "list"

_WORD = re.compile(r"\w+")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def is_list(text: str) -> bool:
    """Return whether `text` is a list, tuple or set in the syntax of Python, NumPy or JSON."""
    return text[:1] + text[-1:] in ("[]", "()", "{}")


def find_separator(texts: list[str]) -> str:
    """Return the most likely separator of the parts in `texts`: `LIST`, or a character."""
    if all(map(is_list, texts)):
        return LIST
    for separator in "|;":
        if any(separator in text for text in texts):
            return separator
    return ","


def split_parts(text: str, separator: str) -> list[str]:
    """Return the distinct parts of `text`. List syntax takes precedence over a character, and words are case-folded."""
    if separator == WORDS:
        parts = _WORD.findall(clean_label(text).casefold())
    elif is_list(text):
        quoted = [single or double for single, double in _QUOTED.findall(text)]
        parts = quoted or text[1:-1].replace(",", " ").split()
    else:
        parts = text.split(find_separator([text]) if separator == LIST else separator)
    return list(dict.fromkeys(filter(None, map(clean_label, parts))))
