"""The commands `explain` and `audit`."""

import argparse

from npembed.cli.data import add_reading_options, read_data
from npembed.cli.model_loading import (
    add_model_file_argument,
    add_names_option,
    add_on_option,
    add_triple_arguments,
    explain_triple,
    load_model,
)
from npembed.cli.output import (
    add_json_option,
    add_rows_options,
    check_rows_output,
    emit_rows,
    print_diagnostic,
    print_result,
)
from npembed.cli.settings import add_common_options, add_training_options, get_training_options
from npembed.graph.experiments.auditing import audit
from npembed.graph.reading.auxiliary_files import read_nodes


def add_explain(parser: argparse.ArgumentParser) -> None:
    add_model_file_argument(parser)
    add_triple_arguments(parser)
    add_names_option(parser)
    add_on_option(parser)
    add_json_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_explain)


def _run_explain(options: argparse.Namespace) -> None:
    explanation = explain_triple(load_model(options.file, options), options)
    triple = dict(zip(("head", "relation", "tail"), explanation.triple, strict=True))
    summary = {
        "probability": explanation.probability,
        "vectors_alone": explanation.vectors_alone,
        "names": explanation.names,
    }
    print_result(options, explanation, {**triple, **summary, "reasons": explanation.to_dicts()})


def add_audit(parser: argparse.ArgumentParser) -> None:
    common = add_common_options(parser, "audit only the facts of this relation")
    common.add_argument("--top", type=int, default=20, metavar="K", help="result count (default: 20)")
    common.add_argument("--nodes", "--names", metavar="FILE", help="a table of readable names")
    parser.add_argument("--folds", type=int, default=3, metavar="N", help="cross-validation folds (default: 3)")
    add_rows_options(parser)
    add_training_options(parser)
    parser.set_defaults(run=_run_audit)


def _run_audit(options: argparse.Namespace) -> None:
    check_rows_output(options, options.data, options.nodes)
    train_options = get_training_options(options)
    train_options["progress"] = not options.quiet
    graph = read_data(options)
    if options.nodes:
        train_options["nodes"] = read_nodes(
            options.nodes, {*graph.entities, *graph.relations}, options.encoding, print_diagnostic
        )
    rows = audit(graph, top=options.top, folds=options.folds, **train_options)
    emit_rows(options, rows, {"facts": rows.to_dicts(), "protocol": rows.title})
