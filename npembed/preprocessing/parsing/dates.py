"""Parse formatted dates: 2024-01-31, 31/01/2024, 1/31/24, 31.01.2024, 31 Jan 2024, 20240131, 2024-01, 2024Q1."""

import contextlib
import datetime
import re

from npembed.core.errors import InputError, format_option

DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(_MONTHS, 1) for n in (3, 4, 9)}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(?P<c>[0-9]{1,4})"
    r"(?:(?:t|,? )(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?"
)
_SHORT_DATE = re.compile(r"((?:19|20)[0-9]{2})(?:([0-9]{2})([0-9]{2})|[-/]([0-9]{2}))")
_MONTH_YEAR = re.compile(r"([a-z]{3,9}|[0-9]{1,2}(?=/))[-/ ]((?:19|20)[0-9]{2})")
_QUARTER = re.compile(r"([0-9]{4})[- ]?q([1-4])|q([1-4])[- ]([0-9]{4})")
_ISO_WEEK = re.compile(r"[0-9]{4}-w[0-9]{2}")
_DATE_RANGE = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})/[0-9]{4}-[0-9]{2}-[0-9]{2}")  # a weekly pandas period
_COMPACT_TIME = re.compile(r"((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})t?([0-9]{2})([0-9]{2})([0-9]{2})?z?")
_TIMESTAMP = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e\+?[0-9]+)?", re.I)
_SPREADSHEET_EPOCH_DAYS = 25569  # the serial number of 1970-01-01
_EPOCH = datetime.datetime(1970, 1, 1)


def is_short_date(text: str) -> bool:
    """Return whether `text` looks like 20240131 or 2024-01, as amounts and seasons may too."""
    return bool(_SHORT_DATE.fullmatch(text) or _COMPACT_TIME.fullmatch(text))


def check_date_format(date_format: str) -> None:
    """Raise `InputError` if `strptime` rejects `date_format`, or it has no directive."""
    try:
        if "%" not in date_format:
            raise ValueError("it has no % directive")
        if date_format != "%s":
            _apply_format(datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC).strftime(date_format), date_format)
    except (ValueError, re.error) as error:
        raise InputError(
            f"{format_option('date_format')} must be a strptime format such as '%d/%m/%Y', "
            f"got {date_format!r}: {error}."
        ) from error


def parse_formatted(text: str, date_format: str) -> float | None:
    """Return seconds since 1970 in UTC, or None if `text` does not match the `strptime` format `date_format`."""
    if date_format == "%s":  # strftime's directive for Unix time, which strptime lacks
        return float(text) if _TIMESTAMP.fullmatch(text) and abs(float(text)) < 1e11 else None
    try:
        timestamp = _apply_format(text, date_format)
    except ValueError:
        return None
    return timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC).timestamp()


def _apply_format(text: str, date_format: str) -> datetime.datetime:
    if re.search("%[YyGcxFD]", date_format):
        return datetime.datetime.strptime(text, date_format)
    # strptime needs a year beside a day. A leap year accepts 29 February, and 1900 is strptime's own default.
    timestamp = datetime.datetime.strptime(f"{text};1904", f"{date_format};%Y")
    return timestamp.replace(year=1900, day=min(timestamp.day, 28) if timestamp.month == 2 else timestamp.day)


def parse_timestamp(text: str) -> float | None:
    """Return seconds since 1970 for a spreadsheet's day serial or a Unix time in s, ms, µs or ns, and else None."""
    if not _TIMESTAMP.fullmatch(text):
        return None
    value = float(text)
    if 1e4 <= value < 1e5:
        return (value - _SPREADSHEET_EPOCH_DAYS) * 86400
    return next((value / unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 <= abs(value) / unit < 1e10), None)


def _expand_date(text: str) -> str:
    """Rewrite a month, quarter or week as its first day, and a compact time with separators."""
    if match := _MONTH_YEAR.fullmatch(text):
        return f"{match[2]}-{match[1]}-1"
    if match := _QUARTER.fullmatch(text):
        return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2}-1"
    if match := _DATE_RANGE.fullmatch(text):
        return match[1]
    if match := _COMPACT_TIME.fullmatch(text):
        return "{}-{}-{} {}:{}:{}".format(*match.groups("00"))
    if _ISO_WEEK.fullmatch(text):
        with contextlib.suppress(ValueError):
            return datetime.date.fromisoformat(text.upper()).isoformat()
    return text


def parse_date(text: str, order: str) -> float | None:
    """Return seconds since 1970 in UTC, or None if `text` is no date. `order` applies only to ambiguous formats."""
    if short_match := _SHORT_DATE.fullmatch(text):
        text = f"{short_match[1]}-{short_match[2] or short_match[4]}-{short_match[3] or 1}"
    match = _DATE.fullmatch(_expand_date(" ".join(text.lower().split())))
    if not match:
        return None
    a, b, c = match.group("a", "b", "c")
    if a.isalpha():
        order = "mdy"
    elif len(a) == 4:
        order = "ymd"
    elif order != "ymd" and (b.isalpha() or (match["mark"] == "." and int(b) <= 12)):
        order = "dmy"
    fields = dict(zip(order, (a, b, c), strict=True))
    if len(fields["y"]) not in (2, 4) or (match["half"] and int(match["hour"]) > 12):
        return None
    try:
        year = int(fields["y"]) if len(fields["y"]) == 4 else datetime.datetime.strptime(fields["y"], "%y").year
        hour = int(match["hour"] or 0)
        if match["half"]:
            hour = hour % 12 + (12 if match["half"] == "pm" else 0)
        month = _MONTH_NUMBERS.get(fields["m"]) or int(fields["m"])
        timestamp = datetime.datetime(year, month, int(fields["d"]), hour, int(match["minute"] or 0))
    except ValueError:
        return None
    utc_offset = (int(match["hours"] or 0) * 3600 + int(match["minutes"] or 0) * 60) * (
        -1 if match["sign"] == "-" else 1
    )
    return (timestamp - _EPOCH).total_seconds() + float((match["second"] or "0").replace(",", ".")) - utc_offset
