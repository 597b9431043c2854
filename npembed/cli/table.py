"""`npembed table fit`, `predict`, `evaluate` and `transform`."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

from npembed.cli.output import (
    add_json_option,
    add_rows_options,
    check_model_output,
    check_output,
    check_rows_output,
    print_diagnostic,
    print_result,
    write_rows,
)
from npembed.core.options import get_option_spec
from npembed.core.results import Results
from npembed.io.model_file import read_model_file
from npembed.io.table_reader import format_count
from npembed.io.tables import TextTable
from npembed.preprocessing.options import KINDS
from npembed.tabular import require_estimators
from npembed.tabular.settings import TASKS, TableSettings

_OPTIONS = {field.name: field for field in dataclasses.fields(TableSettings) if field.name != "kinds"}
_FORMAT_OPTIONS = ("decimal", "date_order", "date_format")
_COLUMN_LIST_ARGUMENT: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}


def add_table(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="ACTION", required=True)
    _add_fit(commands.add_parser("fit", help="learn to predict a column", allow_abbrev=False))

    predict = _add_action(commands, "predict", "add predictions to a table")
    predict.add_argument(
        "--interval", type=float, metavar="COVERAGE", help="add bounds with this coverage, such as 0.9"
    )
    add_rows_options(predict)
    predict.set_defaults(run=_run_predict_or_transform)

    evaluate = _add_action(commands, "evaluate", "score the predictions for a test table")
    evaluate.add_argument("--target", help="the true values (default: named as in training)", **_COLUMN_LIST_ARGUMENT)
    add_json_option(evaluate)
    evaluate.set_defaults(run=_run_evaluate)

    transform = _add_action(commands, "transform", "replace categories by vectors")
    transform.add_argument("--new-rows", action="store_true", help="treat every row as new, even a training row")
    add_rows_options(transform)
    transform.set_defaults(run=_run_predict_or_transform)


def _add_fit(fit: argparse.ArgumentParser) -> None:
    fit.add_argument(
        "--target", required=True, action="append", metavar="COLUMN", help="the column to predict; repeat for several"
    )
    fit.add_argument("-o", "--output", required=True, metavar="FILE", help="the model file to write")
    fit.add_argument("--overwrite", action="store_true", help="let -o replace a model file that holds no table model")
    fit.add_argument("--task", choices=TASKS, default="auto", help="auto: text or up to 10 integers are classes")
    fit.add_argument("--valid", metavar="DATA", help="rows for early stopping, instead of a fraction of DATA")
    fit.add_argument("--weight", metavar="COLUMN", help="the weight of each row")
    fit.add_argument("--class-weight", choices=["balanced"], help="give all classes equal total weight")
    fit.add_argument("--seed", type=int, default=0)
    fit.add_argument("--quiet", action="store_true", help="show no progress")
    add_json_option(fit)
    _add_data(fit)
    kinds = fit.add_argument_group("kinds of columns (default: inferred)")
    for kind in KINDS:
        kinds.add_argument(
            f"--{kind}", help="leave out" if kind == "ignore" else f"read as {kind}", **_COLUMN_LIST_ARGUMENT
        )
    settings = fit.add_argument_group("settings (default: by the recipe and the table's shape)")
    for name in _OPTIONS:
        if name not in _FORMAT_OPTIONS:
            _add_option(settings, name)
    fit.set_defaults(run=_run_fit)


def _add_action(commands: Any, name: str, help_text: str) -> argparse.ArgumentParser:
    action: argparse.ArgumentParser = commands.add_parser(name, help=help_text, allow_abbrev=False)
    action.add_argument("model", metavar="FILE", help="a file from `npembed table fit`")
    _add_data(action)
    action.set_defaults(action=name)
    return action


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a table, such as a CSV, Parquet or .xlsx file")
    reading = parser.add_argument_group("reading")
    reading.add_argument("--separator", help="the character between fields (default: detected)")
    reading.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns, which are otherwise 1, 2, ... (default: detected)",
    )
    reading.add_argument("--encoding", help="the file's encoding (default: UTF-8)")
    for name in _FORMAT_OPTIONS:
        _add_option(reading, name)


def _add_option(group: Any, name: str) -> None:
    declaration = get_option_spec(_OPTIONS[name])
    keywords: dict[str, Any] = {"type": declaration.kind, "metavar": "N"}
    if declaration.kind is bool:
        keywords = {"action": argparse.BooleanOptionalAction}
    elif name == "hidden":
        keywords = {"type": int, "nargs": "*", "metavar": "N"}
    elif declaration.kind is None:
        keywords = {"metavar": "|".join(declaration.choices) or "TEXT"}
    group.add_argument(f"--{name.replace('_', '-')}", help=declaration.description, **keywords)


def _read_data(
    path: str, options: argparse.Namespace, header: bool | None, expected_names: Sequence[str] = ()
) -> tuple[TextTable, bool]:
    """Return the table and whether it has a header."""
    from npembed.preprocessing.parsing.header import read_data_file

    table, has_header = read_data_file(
        path, header, expected_names, separator=options.separator, encoding=options.encoding
    )
    for note in table.notes:
        print_diagnostic(note)
    return table, has_header


def _run_fit(options: argparse.Namespace) -> None:
    require_estimators()
    from npembed.tabular.estimators.storage import summarize_estimator
    from npembed.tabular.estimators.text_tables import ColumnRoles, fit_table, resolve_unnamed_columns

    check_output(options.output, options.data, options.valid)
    check_model_output(options, "table")
    roles = ColumnRoles(options.target, options.task, options.weight, {kind: getattr(options, kind) for kind in KINDS})
    settings = {name: getattr(options, name) for name in _OPTIONS if getattr(options, name) is not None}
    settings |= {"class_weight": options.class_weight, "random_state": options.seed, "verbose": not options.quiet}
    table, has_header = _read_data(options.data, options, options.header)
    if not has_header and options.header is None:
        roles = resolve_unnamed_columns(roles, table)
    valid = _read_data(options.valid, options, has_header)[0] if options.valid else None
    estimator = fit_table(table, valid, roles, settings)
    stored_data = estimator.set_params(verbose=False).save(options.output)
    summary = summarize_estimator(estimator)
    targets = ", ".join(
        f"{target.name!r} ({'a number' if target.classes is None else f'{target.output_count} classes'})"
        for target in estimator.model_.targets
    )
    parts = [estimator.columns_, f"Predicts {targets} after {format_count(summary['epochs'], 'epoch')}."]
    if estimator.quality_:
        parts.append(Results(estimator.quality_, estimator.quality_.title or "On held-out rows:"))
    print_result(options, "\n\n".join(map(str, [*parts, stored_data])), summary)


def _load_model_and_table(options: argparse.Namespace) -> tuple[Any, TextTable, Any]:
    """Return the model, the text table and the parsed table."""
    require_estimators()
    from npembed.tabular.drift_warnings import iter_drift_warnings
    from npembed.tabular.estimators.text_tables import assign_column_names
    from npembed.tabular.serialization import unpack_model
    from npembed.tabular.settings import resolve_settings

    model = unpack_model(read_model_file(options.model, "table"))
    overrides = resolve_settings({name: getattr(options, name) for name in _FORMAT_OPTIONS})
    settings = dataclasses.replace(
        model.settings,
        decimal=overrides.decimal,  # another file may have another mark
        date_order=overrides.date_order or model.settings.date_order,
        date_format=overrides.date_format or model.settings.date_format,
    )
    model = dataclasses.replace(model, settings=settings)
    used_names = [name for name, kind in model.schema.kinds.items() if kind != "ignore"]
    table, has_header = _read_data(options.data, options, options.header, used_names)
    if not has_header:
        table = assign_column_names(model, table)
    parsed = model.parse(table)
    for warning in iter_drift_warnings(model.schema, parsed):
        print_diagnostic(warning.text)
    return model, table, parsed


def _run_evaluate(options: argparse.Namespace) -> None:
    model, table, parsed = _load_model_and_table(options)
    from npembed.tabular.estimators.text_tables import read_true_targets

    scores = model.evaluate(parsed, read_true_targets(model, table, options.target))
    print_result(
        options,
        Results(scores, f"On {format_count(parsed.row_count, 'row')}:"),
        {"rows": parsed.row_count, "quality": scores.to_dicts()},
    )


def _run_predict_or_transform(options: argparse.Namespace) -> None:
    check_rows_output(options, options.data, options.model)
    model, table, parsed = _load_model_and_table(options)
    from npembed.tabular.estimators.text_tables import format_output, predict_table, transform_table

    if options.action == "predict":
        output = predict_table(model, table, parsed, options.interval)
    else:
        output = transform_table(model, table, parsed, options.new_rows)
    if options.output or not options.json:
        write_rows(options, *format_output(output, table, parsed, options.output))
    if options.json:
        print_result(options, "", {"columns": output.names, "rows": list(output.iter_rows())})
