"""The commands `info` and `split`, and the reading options that every graph command shares."""

import argparse
from collections.abc import Iterator
from typing import Any

from npembed.cli.output import add_json_option, print_diagnostic, print_result
from npembed.core.results import escape_control_chars, format_value
from npembed.graph.graph import Graph
from npembed.graph.reading.options import ReadOptions
from npembed.graph.reading.read import merge_repeats, read_with_repeats
from npembed.graph.reading.writing import check_output_directory, write_graph
from npembed.graph.splitting import SPLIT_METHODS, split
from npembed.graph.summary import format_period, summarize
from npembed.io.model_file import is_model_file
from npembed.io.table_reader import format_count
from npembed.preprocessing.parsing.dates import DATE_ORDERS


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading (default: detected from the file)")
    group.add_argument("--columns", metavar="H,R,T", help="by name or 1-based index; or head=1,tail=2,time=3")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header")
    group.add_argument("--separator", help="one character, or tab, comma, semicolon, pipe or space")
    group.add_argument("--encoding", help="such as cp1252 (default: UTF-8, or as given by a byte-order mark)")
    group.add_argument(
        "--shared-ids",
        action=argparse.BooleanOptionalAction,
        help="whether head and tail columns share one numeric id space",
    )
    group.add_argument("--literals", action="store_true", help="read an RDF file's literal values as entities")
    group.add_argument("--date-order", choices=DATE_ORDERS, help="the order of dates such as 01/02/2024")


def add_relation_option(parser: Any, help_text: str) -> None:
    parser.add_argument(
        "--relation", dest="relations", metavar="R", action="append", help=f"{help_text}; may be repeated"
    )


def get_reading_options(options: argparse.Namespace) -> ReadOptions:
    return ReadOptions(*(getattr(options, name) for name in ReadOptions._fields))


def read_data(options: argparse.Namespace, source: str | None = None) -> Graph:
    """Read the graph at `source` (default: `options.data`), and report skipped and merged rows."""
    graph = merge_repeats(read_with_repeats(source or options.data, get_reading_options(options)))
    for note in graph.notes:
        print_diagnostic(note)
    return graph


def add_info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA|FILE", help="a file of triples, a directory, a data set name or a model file"
    )
    add_json_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_info)


def _run_info(options: argparse.Namespace) -> None:
    if is_model_file(options.data):
        from npembed.loading import describe_model_file

        description = describe_model_file(options.data)
        print_result(options, "\n".join(_format_fields(description)), description)
        return
    graph = read_with_repeats(options.data, get_reading_options(options))
    for note in graph.notes:
        print_diagnostic(note)
    summary = summarize(graph)
    print_result(options, summary, {**summary.to_dict(), "notes": graph.notes})


def _format_fields(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    width = max((len(str(name)) for name in fields), default=0)
    for name, value in fields.items():
        if isinstance(value, dict):
            yield f"{indent}{format_value(name)}"
            yield from _format_fields(value, indent + "  ")
        elif value is not None:
            text = f"{value:.6g}" if isinstance(value, float) else format_value(value)
            yield f"{indent}{format_value(name):{width}}  {text}"


def _parse_split_size(text: str) -> float:
    """Parse a fraction (0.1), a percentage (10%) or an integer triple count."""
    try:
        return int(text) if text.isdecimal() else float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be a fraction such as 0.1 or 10%, or a triple count, got {text!r}"
        ) from None


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file of triples, or a graph to split again")
    parser.add_argument(
        "-o", "--output", metavar="DIRECTORY", required=True, help="receives train.tsv, valid.tsv and test.tsv"
    )
    for name in ("valid", "test"):
        parser.add_argument(
            f"--{name}", type=_parse_split_size, default=0.1, help="a fraction, or a triple count (default: 0.1)"
        )
    add_relation_option(parser, "hold out only facts of this relation")
    parser.add_argument(
        "--by",
        choices=SPLIT_METHODS,
        help="hold out the latest events, each head's latest, or random facts (default: time, if there are times)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")
    add_json_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_split)


def _run_split(options: argparse.Namespace) -> None:
    check_output_directory(options.output, options.overwrite, options.data)
    graph = read_data(options)
    graph = split(graph, options.valid, options.test, options.seed, relations=options.relations, by=options.by)
    files = write_graph(graph, options.output, options.overwrite)
    sizes = {name: len(getattr(graph, name)) for name in files}
    lines = []
    for name, path in files.items():
        size = format_count(sizes[name], "event" if graph.times else "triple")
        period = ""
        if graph.times and sizes[name]:
            period = ", " + " to ".join(format_period(graph.times[name], graph.has_dates))
        lines.append(f"{escape_control_chars(str(path))}: {size}{period}")
    text = "\n".join(lines)
    print_result(options, text, {**sizes, "folder": options.output})
