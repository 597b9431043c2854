"""Numbers with a unit (19.7 kg, 1.2M, 1h 30m), times of day (8:29 PM) and durations (1 days 02:00:00)."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from npembed.preprocessing.parsing.numbers import parse_number

_MAX_CANDIDATE_COUNT = 5
_MINUTE_CLOCK = "mm:ss"  # the unit of a column in which 45:10 is minutes and seconds

# The size of each unit in its dimension's base unit. A name may also be written in capitals or in the plural.
_DIMENSIONS: tuple[dict[str, float], ...] = (
    {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "million": 1e6, "B": 1e9, "bn": 1e9, "billion": 1e9},
    {"k": 1e3, "m": 1e6, "bn": 1e9},
    {"mg": 1e-3, "g": 1, "gram": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, '"': 0.0254, "ft": 0.3048, "'": 0.3048}
    | {"mi": 1609.344, "mile": 1609.344},
    {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, _MINUTE_CLOCK: 1, "m": 60, "min": 60, "minute": 60}
    | {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400, "week": 604800}
    | {"month": 2629800, "yr": 31557600, "year": 31557600},
    {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
    {"b": 1, "byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    {"W": 1, "kW": 1e3, "MW": 1e6},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
)
_UNIT = r"""(?:[^\W\d_]|[°/'"])(?:[^\W\d_]|[°/]|(?<=[a-z]) (?=[a-z])){0,11}(?:[23](?![0-9.,])$)?\.?"""
_TERM = re.compile(rf"([-+−]?[$€£¥₹]?[0-9](?:[0-9.,]| (?=[0-9]{{3}}))*)\s?({_UNIT})\s?")
_CLOCK = re.compile(
    r"(?:(?P<days>[0-9]+) days?,? )?(?P<a>[0-9]{1,3}):(?P<b>[0-5][0-9])(?::(?P<c>[0-5][0-9]))?(?P<fraction>\.[0-9]+)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)?",
    re.I,
)


def infer_unit(texts: Iterable[str]) -> str:
    """Return a column's unit: seconds for clock times, or the one that most values convert to."""
    counts: Counter[str] = Counter()
    has_minute_clock = False
    for text in texts:
        if clock := _CLOCK.fullmatch(text):
            counts["s"] += 1
            has_minute_clock |= not clock["c"] and (int(clock["a"]) > 24 or bool(clock["fraction"]))
        else:
            counts.update([unit for _, unit in _split_terms(text)] or [""])
    if has_minute_clock:
        return _MINUTE_CLOCK
    candidates = ["", *sorted(counts, key=lambda unit: (-counts[unit], unit))[:_MAX_CANDIDATE_COUNT]]
    return max(candidates, key=lambda unit: sum(n for name, n in counts.items() if _get_conversion_factor(name, unit)))


def parse_quantity(text: str, decimal: str, unit: str) -> float | None:
    """Return the value of `text` in `unit`, or None if it is no number or its unit cannot be converted."""
    if (number := parse_number(text, decimal)) is not None:
        return number * (_get_conversion_factor("", unit) or 1)
    if clock := _CLOCK.fullmatch(text):
        factor = _get_conversion_factor("s", unit)
        return factor and factor * _compute_clock_seconds(clock, unit)
    values = []
    for digits, term_unit in _split_terms(text):
        number = parse_number(digits, decimal)
        factor = _get_conversion_factor(term_unit, unit)
        if number is None or factor is None:
            return None
        values.append(number * factor)
    return sum(values) if values else None


def _split_terms(text: str) -> list[tuple[str, str]]:
    """Return the (digits, unit) pairs of which `text` consists, or no pairs if it has anything else."""
    matches = list(_TERM.finditer(text[:60]))
    return [(match[1], match[2]) for match in matches] if "".join(match[0] for match in matches) == text else []


def _compute_clock_seconds(clock: re.Match[str], unit: str) -> float:
    fraction = float(clock["fraction"] or 0)
    if unit == _MINUTE_CLOCK and not clock["c"]:
        return int(clock["a"]) * 60 + int(clock["b"]) + fraction
    hours = int(clock["a"])
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"].lower() == "p" else 0)
    return int(clock["days"] or 0) * 86400 + hours * 3600 + int(clock["b"]) * 60 + int(clock["c"] or 0) + fraction


@functools.lru_cache(maxsize=1024)
def _get_conversion_factor(source_unit: str, target_unit: str) -> float | None:
    if source_unit == target_unit:
        return 1.0
    for sizes in _DIMENSIONS:
        source_size, target_size = (_get_size(sizes, unit) for unit in (source_unit, target_unit))
        if source_size and target_size:
            return source_size / target_size
    return None


def _get_size(sizes: dict[str, float], unit: str) -> float | None:
    name = unit.lower().removesuffix(".")
    return sizes.get(unit) or sizes.get(name) or (sizes.get(name.removesuffix("s")) if len(name) > 2 else None)
