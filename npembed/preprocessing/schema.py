"""The schema of a table, and the encoding of any table with that schema as network inputs."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, escape_control_chars
from npembed.io.tables import TextTable
from npembed.nn.layers.bags import PADDING
from npembed.nn.layers.categorical import column_offsets
from npembed.preprocessing.bins import bin_units
from npembed.preprocessing.crosses import Cross
from npembed.preprocessing.hashing import hash_numbers
from npembed.preprocessing.levels import Levels
from npembed.preprocessing.options import DEFAULT_OPTIONS, SchemaOptions
from npembed.preprocessing.parsing.columns import ColumnValues, get_column_names, read_columns, read_index
from npembed.preprocessing.parsing.formats import FormatParser, make_unit_key
from npembed.preprocessing.parsing.vectors import read_vectors
from npembed.preprocessing.periods import Period, Trend

NAME_MISMATCH_MESSAGE = "The feature names should match those that were passed during fit.\n"
IN_RANGE = "period"  # a date's in-range indicator: the unknown level outside the training period

type Inputs = dict[str, Array]  # `nn.encoder` lists the keys and shapes


class NumericFeature(NamedTuple):
    """A numeric feature. The `median` replaces missing values. `component` is the index in a vector column."""

    column: str
    edges: list[float]
    median: float
    component: int | None = None

    @property
    def name(self) -> str:
        """The key in `ParsedTable.numbers`."""
        return self.column if self.component is None else make_component_name(self.column, self.component)


def make_component_name(column: str, component: int) -> str:
    """Return the name of one element of a vector column."""
    return f"{column}[{component}]"


class ParsedTable(NamedTuple):
    """A table's categorical features by (column, part), and its numbers and dates by column, NaN where missing."""

    categories: dict[tuple[str, str], ColumnValues]
    numbers: dict[str, Array]
    formats: dict[str, str]  # the detected separator, decimal mark, date order and units
    row_index: Array | None = None  # a pandas index, as integers

    @property
    def row_count(self) -> int:
        return len(next(iter(self.categories.values())).codes)

    def select_rows(self, rows: Array) -> "ParsedTable":
        """Return the table restricted to the indices `rows`."""
        categories = {key: series._replace(codes=series.codes[rows]) for key, series in self.categories.items()}
        return ParsedTable(categories, {name: values[rows] for name, values in self.numbers.items()}, self.formats)

    def list_identity_columns(self) -> list[Array]:
        """Return the columns on which duplicates agree: all but serial numbers, timestamps and unique labels."""
        discrete = [series.codes for (_, part), series in self.categories.items() if not part]
        continuous: list[Array] = []
        for name, values in self.numbers.items():
            is_discrete = (name, IN_RANGE) in self.categories or (values == values.round()).all()
            (discrete if is_discrete else continuous).append(values)
        return continuous + [values for values in discrete if len(np.unique(values)) < len(values)]

    def remove_column(self, column: str) -> None:
        """Remove a categorical or numeric `column`."""
        self.numbers.pop(column, None)
        self.categories.pop((column, ""), None)
        self.categories.pop((column, "missing"), None)


@dataclass(frozen=True)
class Schema:
    """The features of a table. `kinds` lists its columns in order, and `formats` has the text formats of training.

    Features are indexed in the order of the shared level table (`categories`, `crosses`, `bags`), followed by
    `numbers`. `has_names` is false for arrays.
    """

    kinds: dict[str, str]
    has_names: bool
    formats: dict[str, str]
    categories: list[Levels]
    numbers: list[NumericFeature]
    crosses: list[Cross] = field(default_factory=list)
    bags: list[Levels] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # by column, the reason for an overridden kind
    persistent_date: str | None = None  # the date column whose recent level holds at any horizon
    trend: Trend | None = None

    @property
    def features(self) -> dict[int, Levels]:
        """The features that have levels, by index."""
        first_bag = len(self.categories) + len(self.crosses)
        return dict(enumerate(self.categories)) | dict(enumerate(self.bags, first_bag))

    @property
    def _level_counts(self) -> list[int]:
        return [len(feature.counts) + 1 for feature in self.categories + self.crosses + self.bags]

    @functools.cached_property
    def unknown_ids(self) -> Array:
        """Each categorical feature's first row in the shared table."""
        return column_offsets(self._level_counts).astype(np.int32)

    @functools.cached_property
    def level_feature_indices(self) -> Array:
        """For each row of the shared table, the index of its feature."""
        return np.repeat(np.arange(len(self._level_counts)), self._level_counts)

    @property
    def level_unknown_ids(self) -> Array:
        """For each row of the shared table, its feature's unknown row."""
        return self.unknown_ids[self.level_feature_indices]

    def get_level_slice(self, feature_index: int) -> slice:
        """Return the rows of the shared table that hold the known levels of a feature."""
        unknown_id = self.unknown_ids[feature_index]
        return slice(unknown_id + 1, unknown_id + self._level_counts[feature_index])

    @property
    def bins(self) -> Array:
        """The bin count of each numeric feature."""
        return np.array([max(len(feature.edges) - 1.0, 1.0) for feature in self.numbers])

    @property
    def in_range_indices(self) -> dict[int, int]:
        """For each date's index in `numbers`, the index of its in-range indicator."""
        number_indices = {feature.column: index for index, feature in enumerate(self.numbers)}
        return {
            number_indices[category.column]: index
            for index, category in enumerate(self.categories)
            if category.part == IN_RANGE
        }

    def parse(self, table: Any, options: SchemaOptions = DEFAULT_OPTIONS) -> ParsedTable:
        """Parse the columns of `table`, matched by name if both tables have names, and by position otherwise."""
        names = get_column_names(table)
        used_names = [name for name, kind in self.kinds.items() if kind != "ignore"]
        if self.has_names and names is not None:
            if missing_names := [name for name in used_names if name not in names]:
                raise make_name_mismatch_error(missing_names, set(names) - self.kinds.keys())
            columns_by_name = {series.name: series for series in read_columns(table, used_names)}
        else:
            columns = read_columns(table)
            if len(columns) != len(self.kinds):
                raise InputError(f"The table has {len(columns)} columns, expected {len(self.kinds)} as in training.")
            columns_by_name = {
                name: series._replace(name=name) for name, series in zip(self.kinds, columns, strict=True)
            }
        no_units = {make_unit_key(name): "" for name in used_names}  # reject units that training did not have
        formats = no_units | self.formats
        lengths = Counter(bins.column for bins in self.numbers)
        return parse_columns(
            [(columns_by_name[name], self.kinds[name]) for name in used_names], table, options, formats, lengths
        )

    def encode_table(self, parsed: ParsedTable) -> tuple[Inputs, dict[int, Array]]:
        """Return the inputs other than target statistics, and each feature's (rows, parts) hash keys."""
        ids = np.empty((parsed.row_count, len(self.categories) + len(self.crosses)), np.int32)
        positions = np.empty((parsed.row_count, len(self.numbers)))
        inputs = {"ids": ids, "positions": positions}
        keys = {}
        for feature_index, feature in self.features.items():
            codes, keys[feature_index] = feature.encode(parsed.categories[feature.column, feature.part])
            level_ids = np.where(codes == PADDING, PADDING, codes + self.unknown_ids[feature_index])
            if feature.separator:
                inputs[f"bag{feature_index - ids.shape[1]}"] = level_ids
            else:
                ids[:, feature_index] = level_ids[:, 0]
        for feature_index, cross in enumerate(self.crosses, len(self.categories)):
            ids[:, feature_index] = self.unknown_ids[feature_index] + cross.encode_pairs(ids)
        for number_index, bins in enumerate(self.numbers):
            values = parsed.numbers[bins.name]
            keys[len(self.unknown_ids) + number_index] = hash_numbers(values)
            positions[:, number_index] = bin_units(np.nan_to_num(values, nan=bins.median), bins.edges)
        for number_index in self.in_range_indices:
            column = self.numbers[number_index].column
            self.extrapolate_dates(inputs, number_index, parsed.numbers[column], self.get_period(column))
        if self.trend is not None:
            column = self.trend.column
            inputs["trend"] = self.trend.compute_offsets(parsed.numbers[column], self.get_period(column))
        return inputs, keys

    def get_number_index(self, column: str) -> int:
        """Return the index of the date or number `column` in `numbers`."""
        return [bins.column for bins in self.numbers].index(column)

    def get_period(self, column: str) -> Period:
        """Return the training period of the date `column`."""
        edges = self.numbers[self.get_number_index(column)].edges
        return Period(edges[0], edges[-1], column == self.persistent_date)

    def extrapolate_dates(self, inputs: Inputs, number_index: int, dates: Array, period: Period) -> None:
        """Overwrite `inputs` for the `dates` outside `period`. `number_index` is the date's index in `numbers`."""
        feature_index = self.in_range_indices[number_index]
        is_far = period.is_far(dates)
        recent_position = bin_units(period.recent_date, self.numbers[number_index].edges)
        inputs["positions"][dates > period.end, number_index] = recent_position
        inputs["positions"][is_far, number_index] = self.bins[number_index] / 2
        inputs["ids"][is_far, feature_index] = self.unknown_ids[feature_index]


def select_input_rows(inputs: Inputs, rows: Array) -> Inputs:
    """Return the `rows` of every array in `inputs`."""
    return {name: array[rows] for name, array in inputs.items()}


def make_name_mismatch_error(missing_names: Collection[str], extra_names: Collection[str]) -> InputError:
    """Return the error for mismatched column names, in scikit-learn's wording."""
    names_by_title = {"unseen at fit time": extra_names, "seen at fit time, yet now missing": missing_names}
    details = (
        f"Feature names {title}:\n" + "".join(f"- {escape_control_chars(name)}\n" for name in sorted(names)[:10])
        for title, names in names_by_title.items()
        if names
    )
    return InputError(NAME_MISMATCH_MESSAGE + "".join(details))


def parse_columns(
    columns: list[tuple[ColumnValues, str]],
    table: Any,
    options: SchemaOptions,
    formats: dict[str, str],
    lengths: Mapping[str, int],
) -> ParsedTable:
    """Parse each column according to its kind. `formats` and the vector `lengths` are those of the training table."""
    parser = FormatParser(columns, table.separator if isinstance(table, TextTable) else "", options, formats)
    parsed = ParsedTable({}, {}, parser.formats, read_index(table))
    for index, (series, kind) in enumerate(columns):
        if kind == "vector":
            vectors = read_vectors(series, lengths.get(series.name))
            parsed.numbers.update(
                {make_component_name(series.name, component): x for component, x in enumerate(vectors.T)}
            )
            is_missing = np.isnan(vectors).any(axis=1)
            parsed.categories[series.name, "missing"] = _make_indicator(series, is_missing)
            continue
        if kind not in ("number", "date"):
            parsed.categories[series.name, ""] = series
            continue
        values = parser.parse_column(index)
        parsed.numbers[series.name] = series.expand_to_rows(values, np.nan)
        is_missing = np.isnan(parsed.numbers[series.name])
        parsed.categories[series.name, "missing"] = _make_indicator(series, is_missing)
        if kind == "date":
            for part, field_values in _iter_calendar_fields(np.nan_to_num(values)):
                codes = np.where(is_missing, -1, series.expand_to_rows(field_values, -1)).astype(np.int8)
                parsed.categories[series.name, part] = series._replace(values=range(32), codes=codes)
            parsed.categories[series.name, IN_RANGE] = series._replace(values=["known"], codes=np.zeros_like(codes))
    return parsed


def _make_indicator(series: ColumnValues, mask: Array) -> ColumnValues:
    return series._replace(values=[False, True], codes=mask.view(np.int8))


def _iter_calendar_fields(seconds: Array) -> Iterator[tuple[str, Array]]:
    days = (seconds // 86400).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    yield "month", months.astype(np.int64) % 12 + 1
    yield "day", days - months.astype("datetime64[D]").astype(np.int64) + 1
    yield "weekday", (days + 3) % 7 + 1  # Monday is 1
    yield "hour", seconds % 86400 // 3600
