"""The commands that query a trained model: `predict`, `score` and `similar`."""

import argparse
from typing import Any

import numpy as np

from npembed.cli.data import add_reading_options, get_reading_options
from npembed.cli.model_loading import (
    add_column_option,
    add_model_file_argument,
    add_names_option,
    add_on_option,
    add_time_option,
    add_types_option,
    load_embedding,
    load_model,
    resolve_types_option,
)
from npembed.cli.output import (
    add_rows_options,
    check_rows_output,
    emit_rows,
    print_diagnostic,
    print_result,
    write_rows,
)
from npembed.core.errors import InputError
from npembed.core.results import Results
from npembed.graph.facts import has_unknown_label
from npembed.graph.labels import find_triple_ids, get_triple_ids
from npembed.graph.predictor import compute_probabilities, has_log_odds_scores, score_triple_ids
from npembed.graph.reading.auxiliary_files import read_labels, read_queries, read_triple_rows
from npembed.io.table_reader import format_count

_INPUT_OPTIONS = ("file", "data", "names", "types", "questions", "on", "candidates", "exclude")


def _add_top_k_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--top", type=int, default=10, metavar="K", help="result count (default: 10)")
    add_types_option(parser)
    add_names_option(parser)
    add_rows_options(parser)


def _check_output_and_load(options: argparse.Namespace) -> Any:
    check_rows_output(options, *(getattr(options, name, None) for name in _INPUT_OPTIONS))
    return load_model(options.file, options)


def add_predict(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --relation alone, lists that relation's most probable missing links in the whole graph."
    add_model_file_argument(parser)
    for part in ("head", "relation", "tail"):
        parser.add_argument(f"--{part}", metavar=part[0].upper(), help=f"the {part}; omit it to predict it")
    parser.add_argument(
        "--questions", metavar="FILE", help="a batch of queries: rows of head, relation, tail with one ? each"
    )
    parser.add_argument("--include-known", action="store_true", help="list training facts too")
    parser.add_argument("--candidates", metavar="FILE", help="list only these answers: a column of labels")
    parser.add_argument("--exclude", metavar="FILE", help="never list these answers: a column of labels")
    add_time_option(parser)
    _add_top_k_options(parser)
    add_on_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_predict)


def _run_predict(options: argparse.Namespace) -> None:
    query = options.head, options.relation, options.tail
    if options.questions and query != (None, None, None):
        raise InputError("Give --questions, or --head, --relation and --tail, but not both.")
    model = _check_output_and_load(options)
    if model.facts is None and not options.include_known:
        print_diagnostic("The model was saved without its facts, so the predictions may include training facts.")
    arguments = {
        "top": options.top,
        "include_known": options.include_known,
        "types": resolve_types_option(options, model),
    }
    for name in ("candidates", "exclude"):
        if (path := getattr(options, name)) is not None:
            arguments[name] = read_labels(path, model, options.encoding)
    report = {}
    if options.questions:
        queries = read_queries(options.questions, model, options.encoding)
        rows = Results(row for answer in model.predict_many(queries, **arguments) for row in answer)
        if unknown_count := sum(has_unknown_label(model, query) for query in queries):
            report["unknown"] = unknown_count
    else:
        rows = model.predict(*query, **arguments)
    emit_rows(options, rows, {"predictions": rows.to_dicts()} | report)


def add_score(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The output is the input rows, in order, with a score column. Higher is more plausible."
    add_model_file_argument(parser)
    parser.add_argument("data", metavar="TRIPLES", help="a file of head, relation and tail, and any other columns")
    add_time_option(parser)
    add_on_option(parser)
    add_rows_options(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_score)


def _run_score(options: argparse.Namespace) -> None:
    model = _check_output_and_load(options)
    table = read_triple_rows(options.data, get_reading_options(options))
    for note in table.notes:
        print_diagnostic(note)
    triple_ids = [find_triple_ids(model, triple) for triple in table.triples]
    scored_rows = [row for row, ids in enumerate(triple_ids) if ids is not None]
    if len(scored_rows) < len(table.triples):
        first_skipped_row = triple_ids.index(None)
        try:
            get_triple_ids(model, [table.triples[first_skipped_row]])
        except InputError as error:
            if not scored_rows:
                raise
            skipped_rows = format_count(len(table.triples) - len(scored_rows), "row")
            print_diagnostic(
                f"No score for {skipped_rows} with an unknown label, first on line {table.lines[first_skipped_row]}. "
                f"{error}"
            )
    triples = np.array([triple_ids[row] for row in scored_rows], np.int32)
    scores = score_triple_ids(model, triples)
    score_columns = {"score": scores.tolist()}
    if has_log_odds_scores(model):
        score_columns["probability"] = compute_probabilities(model, triples, scores)
    names = list(table.names)
    columns: list[Any] = list(table.columns)
    for name, values in score_columns.items():
        while name in names:
            name = f"npembed_{name}"
        names.append(name)
        values_by_row = dict(zip(scored_rows, values, strict=True))
        columns.append([values_by_row.get(row) for row in range(len(table.triples))])
    if options.output or not options.json:
        write_rows(
            options, names, zip(*columns, strict=True), "\t" if table.separator == "\t" and not options.output else ","
        )
    if options.json:
        print_result(
            options, "", {"scores": [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]}
        )


def add_similar(parser: argparse.ArgumentParser) -> None:
    add_model_file_argument(parser)
    parser.add_argument("entity", metavar="ENTITY", help="a label, or a readable name")
    parser.add_argument(
        "--metric", choices=("cosine", "euclidean"), help="default: euclidean for distance models, otherwise cosine"
    )
    add_column_option(parser)
    _add_top_k_options(parser)
    parser.add_argument("--encoding", help="the encoding of input text files (default: UTF-8)")
    parser.set_defaults(run=_run_similar)


def _run_similar(options: argparse.Namespace) -> None:
    check_rows_output(options, options.file, options.names, options.types)
    model = load_embedding(options.file, options)
    if hasattr(model, "similar"):
        rows = model.similar(options.entity, options.top, options.metric, types=resolve_types_option(options, model))
    elif options.metric == "cosine":
        raise InputError("--metric must be euclidean for a table model, got 'cosine'. Omit --metric.")
    else:
        rows = model.nearest(options.column, options.entity, options.top)
    emit_rows(options, rows, {"similar": rows.to_dicts()})
