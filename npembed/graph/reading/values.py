"""Classify column values as truth values, weights, times or entities."""

import math
import re
from collections.abc import Collection

from npembed.io.text import MISSING_VALUE_MARKERS

SIGNS = {"1": True, "+1": True, "1.0": True, "-1": False, "-1.0": False}
TRUTH_VALUES = {
    **SIGNS,
    **dict.fromkeys(("true", "t", "yes", "y", "positive", "pos", "correct", "valid", "real"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", "negative", "neg", "incorrect", "invalid", "fake"), False),
}
UNDIRECTED_WORDS = frozenset({"undirected", "mutual", "both"})
DIRECTION_WORDS = UNDIRECTED_WORDS | {"directed", "forward"}
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
# 1,040.5 or 1.040,5 or 1 040, but not 1,040, in which the comma could be the decimal mark.
_GROUPED_NUMBER = re.compile(r"(?![^.,]*[.,]\d{3}$)\d{1,3}(?P<separator>[.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_INTEGER_ID = re.compile(r"(?:0|[1-9]\d*)(?:\.0+)?")
_QUANTITY = re.compile(rf"[$€£]? ?{_NUMBER.pattern}(?:[.,]\d+)* ?(?:[%$€£]|[a-zA-Z]{{1,3}})?")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH = "(?:" + "|".join(rf"{name}|{name[:3]}\.?" for name in _MONTH_NAMES.split()) + ")"
_DATE_FORMATS = (
    r"[12]\d{3}([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/.])\d\d?\2(?:\d\d){1,2}",
    r"[12]\d{3}-(?:[01]\d|W\d\d)|[12]\d{3}-?Q[1-4]",
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",
    rf"(?:[a-z]+,? )?(?:\d\d?\.?[- ]?{_MONTH}|{_MONTH}(?: +\d\d?)?),?[- ]?\d{{2,4}}",
    rf"\d\d?[- ]{_MONTH}",
)
_CLOCK_TIME = r"\d\d?:\d\d[-+:.\w ]*"
_UNIX_TIME = r"(?:[6-9]\d{8}|1\d{9})(?:\d{3}){0,3}(?:\.\d+)?"  # 1989 to 2033, in seconds down to nanoseconds
_TIME = re.compile(rf"(?:{'|'.join(_DATE_FORMATS)})(?:,?[T ]{_CLOCK_TIME})?|{_CLOCK_TIME}|{_UNIX_TIME}", re.I)
_MIN_WEIGHT = 1e-37  # weights are stored as float32
_MAX_WEIGHT = 1e38
_MIN_UNIQUE_COUNT = 20  # with fewer unique values, ids of different types coincide by chance


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def is_time(value: str) -> bool:
    """Return whether `value` has the format of a date, a time of day or a Unix timestamp."""
    return bool(_TIME.fullmatch(value))


def is_missing(value: str) -> bool:
    return value.lower() in MISSING_VALUE_MARKERS


def _match_present_values(pattern: re.Pattern[str], values: Collection[str]) -> bool:
    """Return whether `pattern` matches every value that is not missing, and at least one."""
    return all(pattern.fullmatch(value) or is_missing(value) for value in values) and not all(map(is_missing, values))


def are_integers(values: Collection[str]) -> bool:
    return all(value.lstrip("+-").isdecimal() or is_missing(value) for value in values)


def are_numbers(values: Collection[str]) -> bool:
    return not values or _match_present_values(_NUMBER, values)


def are_integer_ids(values: Collection[str]) -> bool:
    """Return whether `values` are integers, of which some but not all may be formatted as floats, such as 7.0."""
    return all(map(_INTEGER_ID.fullmatch, values)) and any(map(str.isdecimal, values))


def normalize_ids(values: set[str]) -> set[str]:
    """Return `values` without the ".0" of integers that were formatted as floats, if all are integers."""
    return {value.partition(".")[0] for value in values} if all(map(_INTEGER_ID.fullmatch, values)) else values


def have_digits(values: Collection[str]) -> bool:
    return all(re.search(r"\d", value) for value in values)


def are_times(values: Collection[str]) -> bool:
    """Return whether `values` are dates, times of day or Unix timestamps."""
    is_few_numbers = len(values) < _MIN_UNIQUE_COUNT and are_numbers(values)  # these could be relation ids
    return not is_few_numbers and _match_present_values(_TIME, values)


def are_quantities(values: Collection[str]) -> bool:
    """Return whether most of `values` are numbers, with or without a unit: 0.5, 85%, $3 or 12 km."""
    return are_numbers(values) or 2 * sum(bool(_QUANTITY.fullmatch(value)) for value in values) > len(values)


def are_binary(values: Collection[str]) -> bool:
    """Return whether `values` are truth values and include both true and false."""
    return len(values) < len(TRUTH_VALUES) and set(map(parse_truth, values)) == {True, False}


def are_nearly_unique(values: Collection[str], row_count: int) -> bool:
    """Return whether the distinct `values` of a column of `row_count` rows hardly ever repeat."""
    return len(values) >= max(_MIN_UNIQUE_COUNT, 0.9 * row_count)


def are_fractions(values: Collection[str]) -> bool:
    """Return whether `values` are numbers but not all integers, which excludes ids, years and timestamps."""
    return are_numbers(values) and not are_integers(values)


def parse_truth(value: str) -> bool | None:
    """Return the truth value that `value` represents, or None if it is not one."""
    return TRUTH_VALUES.get(value.strip().lower())


def parse_weight(value: str) -> float | None:
    """Return the weight in `value`, NaN if it is missing, or None if it is invalid or ambiguous, as 1,234 is."""
    text = value.strip()
    if is_missing(text):
        return math.nan
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(grouped["separator"], "")
    if not is_number(text) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        return None
    weight = float(text.replace(",", "."))
    if not 0 <= weight <= _MAX_WEIGHT:
        return None
    return max(weight, _MIN_WEIGHT) if weight else 0.0


def _compute_jaccard_similarity(left: set[str], right: set[str]) -> float:
    return len(left & right) / max(len(left | right), 1)


def is_middle_endpoint(endpoint: set[str], middle: set[str], other: set[str]) -> bool:
    """Return whether `endpoint` and `middle` are the entity columns: they share labels, and `other` does not."""
    if len(middle) < _MIN_UNIQUE_COUNT and are_integers(endpoint | middle | other):
        return False
    if len(endpoint & middle) < 2 and not are_fractions(other):
        return False
    middle_similarity = _compute_jaccard_similarity(endpoint, middle)
    other_similarity = _compute_jaccard_similarity(endpoint, other)
    if middle_similarity <= other_similarity or (middle_similarity <= 2 * other_similarity and middle_similarity < 0.9):
        return False
    if are_quantities(other):
        return len(middle) > len(other) or 2 * len(middle) >= len(endpoint)
    return len(middle) > len(other) or (
        len(middle) >= _MIN_UNIQUE_COUNT and middle_similarity >= 0.5 and not other_similarity
    )


def has_high_cardinality(values: set[str]) -> bool:
    """Return whether there are more distinct `values` than a small graph has relations."""
    return len(values) >= _MIN_UNIQUE_COUNT


def share_labels(left: set[str], right: set[str]) -> bool:
    """Return whether two columns overlap as heads and tails do. A few small integers coincide by chance."""
    is_coincidence = are_integers(left | right) and not (has_high_cardinality(left) and has_high_cardinality(right))
    return _compute_jaccard_similarity(left, right) >= 0.2 and not is_coincidence


def is_middle_entity_column(first: set[str], middle: set[str], last: set[str]) -> bool:
    """Return whether the `middle` values are more likely to be entities than the `last` values are."""
    if _compute_jaccard_similarity(first, last) > _compute_jaccard_similarity(first, middle):
        return False
    is_last_a_count = len(middle) > len(last) and are_numbers(last) and not are_numbers(middle)
    return len(middle) >= _MIN_UNIQUE_COUNT and (
        len(middle) >= 10 * len(last) or are_fractions(last) or is_last_a_count
    )
