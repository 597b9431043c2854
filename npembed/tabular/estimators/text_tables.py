"""Fit and predict on tables of text, and format the results like the input."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError
from npembed.io.tables import TextTable
from npembed.io.text import normalize_file_name
from npembed.preprocessing.parsing.columns import ColumnValues, format_level, read_columns
from npembed.preprocessing.parsing.formats import FormatParser, is_blank, make_unit_key
from npembed.preprocessing.parsing.kind_inference import infer_kind
from npembed.preprocessing.parsing.numbers import strip_zero_fraction
from npembed.preprocessing.schema import ParsedTable
from npembed.preprocessing.schema_inference import find_column
from npembed.tabular.estimators.base import TableEstimator
from npembed.tabular.estimators.predictors import EmbeddingClassifier, EmbeddingRegressor
from npembed.tabular.fitting import TableExamples
from npembed.tabular.model import TableModel, deduplicate_names
from npembed.tabular.settings import TableSettings, make_schema_options, resolve_settings
from npembed.tabular.targets import MISSING_LABELS, NamedTargets, infer_task


class ColumnRoles(NamedTuple):
    """The roles that a command assigns to columns. `weight` is a column name or None."""

    targets: list[str]
    task: str
    weight: str | None
    columns_by_kind: dict[str, list[str]]


class OutputTable(NamedTuple):
    """A result: columns of text, then a (rows, columns) array of numbers."""

    names: list[str]
    texts: list[Any]
    numbers: Array

    def iter_rows(self, convert: Callable[[float], Any] = float) -> Iterator[list[Any]]:
        """Yield one list per input row, in order."""
        for row_index, numbers in enumerate(self.numbers):
            yield [*(column[row_index] for column in self.texts), *map(convert, numbers.tolist())]


class _ColumnReader:
    """Parses single columns of a table, whose other columns may determine the decimal mark."""

    def __init__(self, table: TextTable, numbers: list[str], settings: TableSettings, formats: dict[str, str]) -> None:
        self._table = table
        self._columns = [
            (series, "number" if series.name in numbers else infer_kind(series, timestamps=False))
            for series in read_columns(table)
        ]
        self.parser = FormatParser(self._columns, table.separator, make_schema_options(settings), formats)

    def _find_index(self, name: str) -> int:
        return self._table.names.index(find_column(name, self._table.names))

    def infer_column_task(self, name: str) -> str:
        if self._columns[self._find_index(name)][1] != "number":
            return "classification"
        return infer_task(read_columns(self.read_numbers(name)[:, None])[0])

    def read_numbers(self, name: str, role: str = "target") -> Array:
        index = self._find_index(name)
        series = self._columns[index][0]
        values = series.expand_to_rows(self.parser.parse_column(index), np.nan)
        self._reject_missing(series, np.isnan(values), role)
        return values

    def read_labels(self, name: str) -> Array:
        """Return the labels verbatim, so that 250.1 and 250.10 are distinct. Only integers like 7.0 are normalized."""
        series, kind = self._columns[self._find_index(name)]
        is_missing = [is_blank(text) if kind == "number" else text in MISSING_LABELS for text in series.values]
        self._reject_missing(series, series.expand_to_rows(np.array(is_missing, bool), True), "target")
        stripped = [strip_zero_fraction(text) for text in series.values]
        are_integers = all(text.removeprefix("-").isdecimal() for text in stripped)
        return series.expand_to_rows(np.array(stripped if are_integers else series.values, dtype=object), None)

    def _reject_missing(self, series: ColumnValues, is_missing: Array, role: str) -> None:
        if is_missing.any():
            row = is_missing.argmax()
            detail = "" if series.codes[row] < 0 else f", written {series.values[series.codes[row]]!r}"
            raise InputError(
                f"Column {series.name!r}, line {self._table.lines[row]}: the {role} is missing{detail} "
                f"({is_missing.sum():,} of {len(is_missing):,} rows). Remove the rows without one."
            )


def fit_table(table: TextTable, valid: TextTable | None, roles: ColumnRoles, options: dict[str, Any]) -> TableEstimator:
    """Fit a regressor or a classifier to `table`, including cross-fitted vectors."""
    targets = resolve_columns(roles.targets, table.names)
    weight = [find_column(roles.weight, table.names)] if roles.weight else []
    kinds = _resolve_kinds(roles.columns_by_kind, table.names)
    for name in targets + weight:
        if name in kinds:
            raise InputError(
                f"{name!r} is the target or the weight, so it cannot have a kind. Use --task for the target."
            )
    settings = resolve_settings(options)
    is_regression = roles.task == "regression" or (roles.task == "auto" and settings.loss != "squared")
    reader = _ColumnReader(table, weight + targets if is_regression else weight, settings, {})
    if roles.task == "auto" and not is_regression:
        is_regression = "regression" in map(reader.infer_column_task, targets)

    def make_examples(rows: TextTable) -> TableExamples:
        rows_reader = _ColumnReader(
            rows, weight + targets if is_regression else weight, settings, reader.parser.formats
        )
        read_target = rows_reader.read_numbers if is_regression else rows_reader.read_labels
        y = NamedTargets({name: read_target(name) for name in targets})
        weights = rows_reader.read_numbers(weight[0], "weight") if weight else None
        reader.parser.formats |= rows_reader.parser.formats
        return TableExamples(_drop_columns(rows, targets + weight), y, weights)

    training_examples = make_examples(table)
    options = options | {"kinds": kinds, "decimal": settings.decimal or reader.parser.formats.get("number")}
    if is_regression and options.pop("class_weight"):
        raise InputError("--class-weight is for classes, but the task is regression.")
    estimator = EmbeddingRegressor(**options) if is_regression else EmbeddingClassifier(**options)
    estimator.fit_examples(training_examples, None if valid is None else make_examples(valid), folds=True)
    unit_keys = reader.parser.formats.keys() & map(make_unit_key, targets)  # evaluation converts to these units
    estimator.model_.schema.formats.update({key: reader.parser.formats[key] for key in sorted(unit_keys)})
    return estimator


def resolve_unnamed_columns(roles: ColumnRoles, table: TextTable) -> ColumnRoles:
    """Translate the columns in `roles` for a table whose header was found missing.

    A column is identified by its number, or by its value in the first row.
    """

    def resolve_column(argument: str) -> str:
        matches = {
            name for name, column in zip(table.names, table.columns, strict=True) if argument in (name, column[0])
        }
        if len(matches) > 1:
            raise InputError(
                f"The table has no header, and {argument!r} could mean the columns {', '.join(sorted(matches))}. "
                f"Pass --no-header and name columns by number, from 1 to {len(table.names)}."
            )
        return matches.pop() if matches else argument

    columns_by_kind = {kind: list(map(resolve_column, arguments)) for kind, arguments in roles.columns_by_kind.items()}
    weight = roles.weight and resolve_column(roles.weight)
    return ColumnRoles(list(map(resolve_column, roles.targets)), roles.task, weight, columns_by_kind)


def _has_numbered_columns(model: TableModel) -> bool:
    """Return whether `model` was fitted on a file without a header."""
    names = [*model.schema.kinds, *(target.name for target in model.targets)]
    return all(name.isdecimal() and 1 <= int(name) <= len(names) + 1 for name in names)  # a weight column is the + 1


def assign_column_names(model: TableModel, table: TextTable) -> TextTable:
    """Give a table without a header the column names of `model`, by position."""
    features = list(model.schema.kinds)
    if len(table.names) == len(features):
        return replace(table, names=features)
    if _has_numbered_columns(model) and len(table.names) >= len(features) + len(model.targets):
        return table
    raise InputError(
        f"The table has no header, so it must have the model's {len(features)} features in order "
        f"({', '.join(features):.200}), but it has {len(table.names)} columns. Add a header."
    )


def _drop_columns(table: TextTable, names: list[str]) -> TextTable:
    indices = [index for index, name in enumerate(table.names) if name not in names]
    return replace(
        table, names=[table.names[index] for index in indices], columns=[table.columns[index] for index in indices]
    )


def resolve_columns(arguments: list[str], names: list[str]) -> list[str]:
    """Return the columns that `arguments` name. An argument that is not a name may be a comma-separated list."""
    parts = [part for argument in arguments for part in ([argument] if argument in names else argument.split(","))]
    return list(dict.fromkeys(find_column(part.strip(), names) for part in parts))


def _resolve_kinds(columns_by_kind: dict[str, list[str]], names: list[str]) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for kind, arguments in columns_by_kind.items():
        for column in resolve_columns(arguments, names):
            if kinds.setdefault(column, kind) != kind:
                raise InputError(f"Column {column!r} is given two kinds.")
    return kinds


def read_true_targets(model: TableModel, table: TextTable, arguments: list[str]) -> dict[str, Array]:
    """Return the targets of a test table: the columns in `arguments`, or else those with the training names."""
    if not arguments and not all(target.name in table.names for target in model.targets):
        raise InputError(f"The table has no column {model.targets[0].name!r}. Name the true values with --target.")
    names = resolve_columns(arguments, table.names) or [target.name for target in model.targets]
    if len(names) != len(model.targets):
        raise InputError(f"--target names {len(names)} columns, expected {len(model.targets)} as in training.")
    is_regression = model.targets[0].classes is None
    formats = dict(model.schema.formats)
    for name, target in zip(names, model.targets, strict=True):
        formats[make_unit_key(name)] = formats.get(make_unit_key(target.name), "")
    reader = _ColumnReader(table, names if is_regression else [], model.settings, formats)
    return {name: reader.read_numbers(name) if is_regression else reader.read_labels(name) for name in names}


def predict_table(model: TableModel, table: TextTable, parsed: ParsedTable, coverage: float | None) -> OutputTable:
    """Return the input columns, "prediction", and "probability_<class>" or, with `coverage`, "lower" and "upper".

    With several targets, each name includes its target's name.
    """
    outputs = model.compute_outputs(parsed)
    bounds = None if coverage is None else model.compute_intervals(parsed, outputs, coverage)
    texts = {}
    numbers = []
    for index, (target, output) in enumerate(zip(model.targets, outputs, strict=True)):
        suffix = f"_{target.name}" if len(model.targets) > 1 else ""
        if target.classes is None:
            numbers.append((f"prediction{suffix}", target.decode(output)))
        else:
            texts[f"prediction{suffix}"] = list(map(format_level, target.decode(output)))
            numbers += zip(
                (f"probability{suffix}_{format_level(label)}" for label in target.classes), output.T, strict=True
            )
        if bounds:
            numbers += zip((f"lower{suffix}", f"upper{suffix}"), bounds[index].T, strict=True)
    names = deduplicate_names([*table.names, *texts, *(name for name, _ in numbers)])
    return OutputTable(names, [*table.columns, *texts.values()], np.stack([column for _, column in numbers], axis=1))


def transform_table(model: TableModel, table: TextTable, parsed: ParsedTable, new_rows: bool) -> OutputTable:
    """Return the columns that the model does not use, such as ids and the target, then its features as numbers."""
    unused_indices = [
        index for index, name in enumerate(table.names) if model.schema.kinds.get(name, "ignore") == "ignore"
    ]
    names = deduplicate_names([table.names[index] for index in unused_indices] + model.list_output_names())
    return OutputTable(names, [table.columns[index] for index in unused_indices], model.embed(parsed, new_rows))


def format_output(
    output: OutputTable, table: TextTable, parsed: ParsedTable, path: str | None
) -> tuple[list[str], Iterator[Any], str]:
    """Return the names, text rows and separator, in the format of `table` unless the suffix of `path` overrides it."""
    suffix = normalize_file_name(path or "").suffix
    separator = "\t" if suffix == ".tsv" else table.separator
    if separator not in (";", "|", "\t") or (separator, suffix) == ("\t", ".csv"):
        separator = ","
    mark = "." if separator == "," else parsed.formats.get("number", ".")
    return output.names, output.iter_rows(lambda x: f"{x:.15g}".replace(".", mark)), separator
