"""Reversibly escape fields that a spreadsheet would evaluate or a terminal would interpret.

An escaped field starts with an apostrophe, which marks text in a spreadsheet. Its control characters are written
as escape sequences such as \\x1b.
"""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")
_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+(?:[.,][0-9]+)*\.?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?%?\s*|-")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # tabs and line feeds are handled by quoting
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")
_TO_ESCAPE = re.compile(rf"{_CONTROL.pattern}|\t|\\(?=x[0-9a-f]{{2}})")


def _needs_escaping(text: str) -> bool:
    # Text that looks escaped must be escaped too, or unescaping would remove its apostrophe.
    if text.startswith("'") and _ESCAPE.search(text):
        return True
    if "\t" in text and "\n" in text:  # it would parse as several rows joined by two stray quotes
        return True
    unprefixed = text.lstrip("'")
    is_formula = _FORMULA.match(unprefixed) and not _NUMBER.fullmatch(unprefixed)
    return bool(is_formula or _CONTROL.search(text))


def escape_field(text: str) -> str:
    """Return `text` in a form that is safe to write: =1+1 becomes '=1+1. Numbers such as -1.5 are unchanged."""
    if not _needs_escaping(text):
        return text
    return "'" + _TO_ESCAPE.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def unescape_field(field: str) -> str:
    """Invert `escape_field`. A `field` that it cannot have produced, such as 'tis, is returned unchanged."""
    if not field.startswith("'"):
        return field
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), field[1:])
    return text if escape_field(text) == field else field
