"""The command `evaluate`."""

import argparse
from typing import Any

from npembed.cli.data import add_reading_options, add_relation_option, read_data
from npembed.cli.model_loading import (
    add_model_file_argument,
    add_on_option,
    add_types_option,
    load_model,
    resolve_types_option,
)
from npembed.cli.output import add_rows_options, check_rows_output, emit_rows, print_diagnostic
from npembed.core.backend import BACKENDS
from npembed.core.errors import InputError, check_count, format_option
from npembed.graph.evaluation import evaluate
from npembed.graph.graph import SPLITS
from npembed.graph.predictor import MEMORY_BUDGET, Predictor
from npembed.graph.ranking.ranker import TIES
from npembed.graph.reading.candidate_lists import read_candidates
from npembed.graph.recommending import evaluate_recommendations

_BREAKDOWNS = ("side", "relation", "category", "triple", "query")
_RANKING_DEFAULTS = {"candidates": None, "raw": False, "ties": "mean", "drop_unseen": False}


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_file_argument(parser)
    add("data", metavar="DATA", help="the graph, or one file of held-out triples")
    add("--split", choices=SPLITS, help="which triples to rank (default: test)")
    add_relation_option(parser, "rank only this relation")
    add(
        "--candidates",
        metavar="FILE",
        help="a column of entities, rows of relation and entity, or a row per triple",
    )
    add("--top", type=int, metavar="K", help="report Recall, NDCG and MAP of each query's top K, instead of ranks")
    add(
        "--side",
        choices=("head", "tail"),
        help="the side of --top (default: tail) or of --candidates (default: each compatible side)",
    )
    add_types_option(parser)
    add_on_option(parser)
    add(
        "--by",
        choices=_BREAKDOWNS,
        help="also report metrics by this key; category is 1-1, 1-N, N-1 or N-N; query requires --top",
    )
    add("--raw", action="store_true", help="do not filter out other known answers")
    add("--ties", choices=TIES, default="mean", help="the rank of tied candidates (default: mean)")
    add("--drop-unseen", action="store_true", help="skip triples with labels that are not in the model")
    add(
        "--memory-budget",
        type=float,
        default=MEMORY_BUDGET,
        metavar="MB",
        help="memory for scores (default: %(default)g)",
    )
    add("--backend", choices=BACKENDS, default="auto", help="the backend; it does not affect ranks")
    add_rows_options(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_evaluate)


def _read_candidates_option(options: argparse.Namespace, model: Predictor) -> Any:
    if options.candidates is None:
        return None
    candidates = read_candidates(options.candidates, model, options.encoding, report=print_diagnostic)
    return {options.side: candidates} if options.side else candidates


def _run_evaluate(options: argparse.Namespace) -> None:
    check_rows_output(options, options.file, options.data, options.types, options.candidates, options.on)
    result = _evaluate_ranks(options) if options.top is None else _evaluate_top_k(options)
    if options.by:
        rows = getattr(result, f"by_{options.by}")
        emit_rows(options, rows, result.to_dict() | {f"by_{options.by}": rows.to_dicts()}, f"{result}\n\n")
    else:
        emit_rows(options, result.summary, result.to_dict())


def _evaluate_top_k(options: argparse.Namespace) -> Any:
    for name, default in _RANKING_DEFAULTS.items():
        if getattr(options, name) != default:
            raise InputError(f"{format_option(name)} applies to ranks, and not to --top. Omit one of the two.")
    if options.by not in (None, "query", "relation"):
        raise InputError(f"With --top, --by must be query or relation, not {options.by!r}.")
    k = check_count("--top", options.top)
    model = load_model(options.file, options)
    return evaluate_recommendations(
        model,
        read_data(options),
        k=k,
        side=options.side or "tail",
        split=options.split,
        relations=options.relations,
        types=resolve_types_option(options, model),
    )


def _evaluate_ranks(options: argparse.Namespace) -> Any:
    if options.side and not options.candidates:
        raise InputError("--side requires --candidates or --top. Ranking reports the metrics of both sides.")
    if options.by == "query":
        raise InputError("--by query requires --top. For the ranks of each triple, give --by triple.")
    model = load_model(options.file, options)
    return evaluate(
        model,
        read_data(options),
        split=options.split,
        relations=options.relations,
        candidates=_read_candidates_option(options, model),
        filtered=not options.raw,
        ties=options.ties,
        drop_unseen=options.drop_unseen,
        types=resolve_types_option(options, model),
        memory_budget=options.memory_budget,
        backend=options.backend,
    )
