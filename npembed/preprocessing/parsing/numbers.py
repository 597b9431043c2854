"""Parse formatted numbers: 1,234.5 or 1.234,5 or 1 234,5, with a currency sign, a percent sign or parentheses."""

import functools
import math
import re

DECIMALS = (".", ",")

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|BRL|kr\.?|Rs\.?)"
_NUMBER = re.compile(rf"([-+]?)(?:{_CURRENCY} ?)?([-+]?)([0-9.,' ]*[0-9.,](?:[eE][-+]?[0-9]+)?) ?(%|{_CURRENCY})?(-?)")
_ZERO_FRACTION = re.compile(r"^(-?[0-9]+)[.,]0+$")
_ASCII_TRANSLATION = str.maketrans("−\u00a0\u202f\u2009’０１２３４５６７８９．，－％", "-   '0123456789.,-%")


@functools.cache
def _compile_digit_pattern(decimal: str) -> re.Pattern[str]:
    point = re.escape(decimal)
    group = "[,' ]" if decimal == "." else "[.' ]"
    integer_part = (
        rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}})"
    )
    return re.compile(rf"(?:{integer_part}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?")


def parse_number(text: str, decimal: str) -> float | None:
    """Return the value of `text` with the mark `decimal`, or None if it is no number. 12% is 0.12, and (5) is −5."""
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    text = text.translate(_ASCII_TRANSLATION)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    sign = match[1] + match[2] + match[5]
    if len(sign) > 1 or not _compile_digit_pattern(decimal).fullmatch(match[3]):
        return None
    value = float(sign + re.sub(rf"[^-+0-9eE{decimal}]", "", match[3]).replace(",", "."))
    return value / 100 if match[4] == "%" else value


def is_code(text: str) -> bool:
    """Return whether conversion to a float would lose digits: the zeros of 007, or the end of a long id."""
    return text.isdecimal() and ((text[0] == "0" and len(text) > 1) or len(text) > 15)


def strip_zero_fraction(text: str) -> str:
    """Return "7" for "7.0" and "7,00", and any other `text` unchanged."""
    return _ZERO_FRACTION.sub(r"\1", text)
