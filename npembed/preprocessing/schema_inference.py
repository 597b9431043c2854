"""Infer a schema from a training table: the kinds of its columns, their levels and their bin edges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npembed.core.arrays import Array
from npembed.core.errors import InputError, check_choice, format_option, make_unknown_name_error
from npembed.preprocessing.bins import microaggregate, quantile_edges, tree_edges
from npembed.preprocessing.crosses import choose_crosses
from npembed.preprocessing.duplicates import find_duplicate_groups, select_representatives
from npembed.preprocessing.levels import Levels, learn_levels
from npembed.preprocessing.options import DEFAULT_OPTIONS, KINDS, SchemaOptions, choose_bin_count
from npembed.preprocessing.parsing.columns import ColumnValues, format_level, get_column_names, read_columns
from npembed.preprocessing.parsing.kind_inference import infer_kind, is_row_counter
from npembed.preprocessing.parsing.parts import WORDS, find_separator
from npembed.preprocessing.schema import IN_RANGE, NumericFeature, ParsedTable, Schema, parse_columns
from npembed.preprocessing.variance import estimate_smoothness

_MIN_IDENTIFIER_ROW_COUNT = 20


def infer_schema(
    table: Any,
    options: SchemaOptions = DEFAULT_OPTIONS,
    encoding_target: Array | None = None,
    targets: Array | None = None,
) -> tuple[Schema, ParsedTable, Array]:
    """Return the schema of `table`, the parsed table, and each row's duplicate group id.

    `encoding_target` is the (rows, outputs) standardized target. `targets` has its exact values, if they differ.
    Without a target, every row is its own group, and only names and formats mark integer columns as ids.
    """
    if encoding_target is None and options.edges == "tree":
        raise InputError("edges='tree' requires a target, got None. Pass a target, or use edges='quantile'.")
    columns = read_columns(table)
    if encoding_target is not None and len(columns[0].codes) != len(encoding_target):
        raise InputError(f"X has {len(columns[0].codes)} rows, but y has {len(encoding_target)}.")
    has_names = get_column_names(table) is not None
    explicit_kinds = _resolve_kinds(options.kinds, [series.name for series in columns])
    kinds = {
        series.name: explicit_kinds.get(series.name) or infer_kind(series, options.date_order, options.date_format)
        for series in columns
    }
    for series in columns:
        if explicit_kinds.get(series.name) == "number" and series.form != "number" and infer_kind(series) == "vector":
            kinds[series.name] = "vector"
    if options.date_format and "date" not in kinds.values():
        raise InputError(
            f"{format_option('date_format')} {options.date_format!r} matches no column. Correct it, or omit it."
        )
    used_columns = [(series, kinds[series.name]) for series in columns if kinds[series.name] != "ignore"]
    if not used_columns:
        raise InputError("Every column has the kind 'ignore', so there is nothing to learn from. Change kinds.")
    parsed = parse_columns(used_columns, table, options, {}, {})

    notes: dict[str, str] = {}
    inferred_columns = [series for series, _ in used_columns if series.name not in explicit_kinds]

    def ignore_identifiers(rows: ParsedTable) -> None:
        for name in (series.name for series in inferred_columns if has_names and series.name not in notes):
            if len(notes) + 1 < len(used_columns) and (reason := _describe_identifier(name, kinds[name], rows)):
                kinds[name] = "ignore"
                notes[name] = reason
                parsed.remove_column(name)

    # Duplicates may differ in an identifier, or repeat it, so identifiers are detected before and after grouping.
    ignore_identifiers(parsed)
    targets = encoding_target if targets is None else targets
    group_ids = np.arange(parsed.row_count)
    if targets is not None:
        group_ids = find_duplicate_groups(parsed.list_identity_columns(), targets)
    representatives = select_representatives(group_ids)
    ignore_identifiers(parsed.select_rows(representatives))
    encoding_target = None if encoding_target is None else encoding_target[representatives]
    for series in inferred_columns:
        name = series.name
        if kinds[name] == "number" and _is_id_column(parsed.numbers[name][representatives], encoding_target):
            kinds[name] = "category"
            notes[name] = "its numbers act as ids"
            parsed.remove_column(name)
            parsed.categories[name, ""] = series
    for name in parsed.numbers:
        if kinds.get(name) == "date" and not _is_daily(parsed.numbers[name]):
            del parsed.categories[name, "day"]  # with the month, it would identify each date
    distinct_rows = parsed.select_rows(representatives)
    features = [_learn_feature(*key, series, kinds[key[0]]) for key, series in distinct_rows.categories.items()]
    features = [feature for feature in features if feature.part in ("", IN_RANGE) or len(feature.levels) > 1]
    features.sort(key=lambda feature: list(kinds).index(feature.column))
    categories = [feature for feature in features if not feature.separator]
    bags = [feature for feature in features if feature.separator]
    max_bin_count = options.max_bin_count or choose_bin_count(distinct_rows.row_count)
    numbers = []
    for name, x in distinct_rows.numbers.items():
        bins = _learn_bins(name, x, encoding_target if options.edges == "tree" else None, max_bin_count)
        if name not in kinds:  # an element of a vector
            column, _, component = name.removesuffix("]").rpartition("[")
            bins = bins._replace(column=column, component=int(component))
        numbers.append(bins)
    schema = Schema(kinds, has_names, parsed.formats, categories, numbers, bags=bags, notes=notes)
    if options.max_cross_count:
        level_counts = [len(feature.levels) for feature in categories]
        ids = schema.encode_table(distinct_rows)[0]["ids"]
        schema = replace(schema, crosses=choose_crosses(ids, level_counts, options.max_cross_count))
    return schema, parsed, group_ids


def _resolve_kinds(kinds: Any, names: list[str]) -> dict[str, str]:
    if isinstance(kinds, str):
        kinds = dict.fromkeys(names, kinds)
    if not isinstance(kinds, Mapping | None):
        raise InputError(f"kinds must be a dict such as {{'store': 'category'}} or one kind for all, got {kinds!r}.")
    resolved = {}
    for column, kind in (kinds or {}).items():
        check_choice("kind", kind, KINDS)
        resolved[find_column(column, names)] = kind
    return resolved


def find_column(column: str | int, names: list[str]) -> str:
    """Return the name of `column`, which is a name or an index into `names`."""
    if str(column) in names:
        return str(column)
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return names[column]
    raise make_unknown_name_error("column", column, names)


def _describe_identifier(name: str, kind: str, parsed: ParsedTable) -> str | None:
    """Return why column `name` only identifies the rows, or None if it is a feature."""
    if kind == "number" and is_row_counter(name, parsed.numbers[name]):
        return "counts the rows"
    if kind == "category":
        codes = parsed.categories[name, ""].codes
        if _MIN_IDENTIFIER_ROW_COUNT <= len(np.unique(codes[codes >= 0])) == len(codes):
            return "every row has its own"
    return None


def _is_daily(seconds: Array) -> bool:
    days = np.unique(seconds[~np.isnan(seconds)] // 86400)
    return len(days) < 2 or bool(np.median(np.diff(days)) < 7)


def _learn_feature(column: str, part: str, series: ColumnValues, kind: str) -> Levels:
    if kind == "tags":
        texts = [text.strip() for text in map(format_level, series.values) if text]
        return learn_levels(column, part, series, find_separator(texts))
    return learn_levels(column, part, series, WORDS if kind == "text" else "")


def _learn_bins(column: str, x: Array, tree_target: Array | None, max_bin_count: int) -> NumericFeature:
    x = microaggregate(x)
    if np.isnan(x).all():
        return NumericFeature(column, [0.0], 0.0)
    edges = quantile_edges(x, max_bin_count) if tree_target is None else tree_edges(x, tree_target, max_bin_count)
    return NumericFeature(column, edges.tolist(), float(np.nanquantile(x, 0.5, method="lower")))


def _is_id_column(x: Array, encoding_target: Array | None) -> bool:
    """Return whether integers are labels: equal values have similar targets, but adjacent values do not."""
    if encoding_target is None:
        return False
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    has_majority_value = counts.max(initial=0) > len(x) / 2  # as amounts often have, at 0
    are_integers = (values == values.round()).all()
    return bool(not has_majority_value and are_integers and estimate_smoothness(x, encoding_target) < 0.5)
