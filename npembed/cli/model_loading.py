"""Load the model file of a command, and apply its --on, --names and --types options."""

import argparse
from typing import Any

from npembed.cli.data import read_data
from npembed.core.errors import InputError
from npembed.graph.embedding import Embedding
from npembed.graph.reading.auxiliary_files import read_names, read_types
from npembed.graph.reasoning.reasoner import unwrap_embedding
from npembed.io.model_file import read_model_file
from npembed.loading import restore_model


def add_model_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a model file")


def add_names_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--names", metavar="FILE", help="a node table, or two columns: label and readable name")


def add_types_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--types",
        metavar="seen|none|FILE",
        help="only entities, or entity types, seen on that side of the relation (default: the model's types, if any)",
    )


def add_on_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--on", metavar="DATA", help="apply a reasoner to this graph's facts; with times, add them to its history"
    )


def add_time_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--time", metavar="T", help="for a forecaster: the time to answer for (default: the next step)")


def add_triple_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the triple to explain, as three positional arguments or the three flags of `predict`."""
    parser.add_argument("triple", nargs="*", metavar="HEAD RELATION TAIL", help="or use --head, --relation and --tail")
    for part in ("head", "relation", "tail"):
        parser.add_argument(f"--{part}", metavar=part[0].upper(), help="a label, or a readable name")
    parser.add_argument("--top", type=int, default=5, metavar="K", help="maximum reason count (default: 5)")
    add_time_option(parser)


def explain_triple(model: Any, options: argparse.Namespace) -> Any:
    """Return the explanation of the triple that `add_triple_arguments` parsed."""
    triple = [
        *options.triple,
        *(label for label in (options.head, options.relation, options.tail) if label is not None),
    ]
    if len(triple) != 3 or len(options.triple) in (1, 2):
        raise InputError("Give the triple as HEAD RELATION TAIL, or with --head, --relation and --tail.")
    return _require_reasoner(model, "Explaining").explain(*triple, top=options.top)


def _require_reasoner(model: Any, operation: str) -> Any:
    if isinstance(model, Embedding):
        raise InputError(f"{operation} needs a reasoner, got a {model.name} embedding. Train with --model reasoner.")
    return model


def load_model(path: str, options: argparse.Namespace) -> Any:
    """Load the graph model at `path`."""
    return _apply_options(restore_model(read_model_file(path, "graph")), options)


def _apply_options(model: Any, options: argparse.Namespace) -> Any:
    if getattr(options, "on", None):
        graph = read_data(options, options.on)
        if model.uses_time:
            model.add_facts(graph)
        else:
            model = _require_reasoner(model, "--on").on(graph)
    if getattr(options, "time", None):
        if not model.uses_time:
            raise InputError("--time requires a reasoner that was trained on facts with times. Omit --time.")
        model = model.at(options.time)
    if getattr(options, "names", None):
        model.names |= read_names(options.names, {*model.entities, *model.relations}, options.encoding)
    return model


def add_column_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--column", help="for a table model: the column whose levels are used as entities")


def load_embedding(path: str, options: argparse.Namespace) -> Any:
    """Load the embedding at `path` or, for a command with --column, the table estimator."""
    contents = read_model_file(path, None if "column" in options else "graph")
    if contents.kind == "table":
        for name in ("names", "types"):
            if getattr(options, name, None):
                raise InputError(f"--{name} is for graph models, but {path} is a table model.")
        return restore_model(contents)
    if getattr(options, "column", None):
        raise InputError(f"--column is for table models, but {path} is a graph model.")
    return unwrap_embedding(_apply_options(restore_model(contents), options))


def resolve_types_option(options: argparse.Namespace, model: Any) -> Any:
    """Return the `types` argument that corresponds to --types."""
    if options.types in (None, "seen", "none"):
        return options.types
    return read_types(options.types, set(model.entities), options.encoding)
