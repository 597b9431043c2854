"""The commands `export` and `plot`."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from npembed import plot
from npembed.cli import add_custom_model_option
from npembed.cli.data import add_reading_options, read_data
from npembed.cli.model_loading import (
    add_column_option,
    add_names_option,
    add_on_option,
    add_triple_arguments,
    explain_triple,
    load_embedding,
    load_model,
)
from npembed.cli.output import (
    add_json_option,
    add_overwrite_option,
    check_output,
    check_replaceable,
    print_diagnostic,
    print_result,
    stamp_output,
)
from npembed.core.errors import InputError
from npembed.core.labeled_levels import get_labeled_levels
from npembed.graph.evaluation import evaluate
from npembed.graph.exporting import FORMATS, export
from npembed.graph.ranking.metrics import METRICS
from npembed.graph.reading.auxiliary_files import read_types
from npembed.plot.canvas import check_image_output
from npembed.plot.entities import MAX_POINTS


def _add_label_options(parser: argparse.ArgumentParser) -> None:
    add_column_option(parser)
    add_names_option(parser)
    parser.add_argument("--encoding", help="the encoding of input text files (default: UTF-8)")


def add_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a model file")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="PATH",
        help="a .tsv, .csv, .txt, .parquet or .npz file, or a directory/",
    )
    parser.add_argument(
        "--format", choices=FORMATS, help="default: inferred from the suffix (.txt is word2vec); tsv for a directory"
    )
    parser.add_argument(
        "--what",
        help="entities, relations, reciprocals, all, or one weight such as normal "
        "(default: entities, or all for a directory or .npz)",
    )
    parser.add_argument("--by-name", action="store_true", help="write readable names instead of labels")
    parser.add_argument("--overwrite", action="store_true", help="replace existing files")
    _add_label_options(parser)
    add_json_option(parser)
    parser.set_defaults(run=_run_export)


def _run_export(options: argparse.Namespace) -> None:
    def check_export_path(path: Path) -> None:
        check_output(str(path), options.file, options.names)
        if path.exists() and not options.overwrite:  # it may be the model's training data
            raise InputError(f"{path} exists. Choose another output, or give --overwrite.")

    embedding = load_embedding(options.file, options)
    keywords = {name: getattr(options, name) for name in ("column", "what", "format", "by_name")}
    files = export(embedding, options.output, validate_path=check_export_path, **keywords)
    print_result(options, files, {"files": files.to_dicts()})
    if "respelled" in files.columns:
        print_diagnostic("The respelled labels were escaped for this format. Parquet and .npz store labels exactly.")
    exported_arrays = {name for file in files for name in file.arrays}
    if omitted_arrays := [name for name in getattr(embedding, "params", ()) if name not in exported_arrays]:
        print_diagnostic(
            f"The model also has {', '.join(omitted_arrays)}: select one with --what, or export all to a directory/."
        )


def add_plot(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(metavar="KIND", required=True)

    def add_plot_parser(name: str, summary: str, draw: Any, file_count: int | str = 1) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=f"Draw {summary}.", allow_abbrev=False)
        subparser.add_argument("files", metavar="FILE", nargs=file_count, help="a model file")
        subparser.add_argument("-o", "--output", required=True, metavar="IMAGE", help="a .png, .svg or .pdf file")
        add_overwrite_option(subparser)
        add_json_option(subparser)
        add_custom_model_option(subparser)
        subparser.set_defaults(run=_run_plot, draw=draw)
        return subparser

    add_plot_parser("curves", "loss and validation MRR by epoch, for one or more models", _draw_curves, "+")

    subparser = add_plot_parser("map", "entities in two dimensions", _draw_map)
    subparser.add_argument("--method", choices=tuple(MAX_POINTS), default="pca", help="default: pca")
    subparser.add_argument("--around", metavar="ENTITY", help="only this entity and its nearest neighbors")
    subparser.add_argument(
        "--highlight", action="append", default=[], metavar="ENTITY", help="always label this entity; may be repeated"
    )
    subparser.add_argument(
        "--groups", metavar="FILE", help="a node table, or two columns: label and group, which sets the color"
    )
    subparser.add_argument("--labels", type=int, default=60, metavar="N", help="maximum label count (default: 60)")
    _add_label_options(subparser)

    subparser = add_plot_parser("relations", "quality by relation", _draw_relations)
    subparser.add_argument("data", metavar="DATA", help="the graph, or one file of held-out triples")
    subparser.add_argument("--split", choices=("train", "valid", "test"), help="which triples to rank (default: test)")
    subparser.add_argument("--metric", choices=METRICS, default="mrr", help="default: mrr")
    subparser.add_argument(
        "--top", type=int, default=30, metavar="K", help="relations with a separate bar (default: 30)"
    )
    add_reading_options(subparser)

    subparser = add_plot_parser("why", "a reasoner's explanation of a triple", _draw_explanation)
    add_triple_arguments(subparser)
    add_names_option(subparser)
    add_on_option(subparser)
    add_reading_options(subparser)


def _run_plot(options: argparse.Namespace) -> None:
    check_image_output(options.output)
    check_output(
        options.output, *options.files, *(getattr(options, name, None) for name in ("data", "names", "groups", "on"))
    )
    check_replaceable(options, options.output)
    with warnings.catch_warnings(record=True) as caught_warnings:  # matplotlib warns once for each character
        warnings.simplefilter("always", UserWarning)
        load = load_embedding if options.draw in (_draw_curves, _draw_map) else load_model
        options.draw(options, {path: load(path, options) for path in options.files})
    stamp_output(options, options.output)
    for message in dict.fromkeys(_rewrite_warning(str(warning.message), options.output) for warning in caught_warnings):
        if message:
            print_diagnostic(message)
    print_result(options, f"Wrote {options.output}.", {"file": options.output})


def _rewrite_warning(warning: str, output: str) -> str:
    if not warning.startswith("Glyph "):
        return warning
    return (
        ""
        if output.lower().endswith(".svg")
        else "The font has no glyphs for some labels. Use an .svg output to show them."
    )


def _draw_curves(options: argparse.Namespace, models: dict[str, Any]) -> None:
    plot.learning_curves({path.removesuffix(".npembed"): model for path, model in models.items()}, options.output)


def _draw_map(options: argparse.Namespace, models: dict[str, Any]) -> None:
    (model,) = models.values()
    levels = get_labeled_levels(model, options.column)
    labels = model.entities if levels is None else levels.labels
    groups = None
    if options.groups:
        types = read_types(options.groups, set(labels), options.encoding)
        groups = {label: min(entity_types) for label, entity_types in types.items()}
    keywords = {name: getattr(options, name) for name in ("column", "method", "around", "highlight", "labels")}
    plot.entity_map(model, options.output, groups=groups, **keywords)


def _draw_relations(options: argparse.Namespace, models: dict[str, Any]) -> None:
    (model,) = models.values()
    result = evaluate(model, read_data(options), split=options.split)
    print_diagnostic(result.protocol)
    plot.quality_by_relation(result, options.output, metric=options.metric, top=options.top)


def _draw_explanation(options: argparse.Namespace, models: dict[str, Any]) -> None:
    (model,) = models.values()
    plot.why(explain_triple(model, options), options.output)
