"""The command `rules`."""

import argparse

from npembed.cli.data import add_reading_options, add_relation_option, read_data
from npembed.cli.output import add_json_option, print_result
from npembed.core.errors import check_count
from npembed.core.results import Results
from npembed.graph.rules import mine_rules
from npembed.loading import load

_MINING_OPTIONS = ("lengths", "relations", "min_support", "min_confidence", "share", "redundant")


def add_rules(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The body `a, b^-1` follows a from head to tail, and then b from tail to head."
    add = parser.add_argument
    add("model", metavar="FILE", help="a model whose relations compose, such as distmult, complex, rescal or transe")
    add(
        "data",
        metavar="DATA",
        nargs="?",
        help="count support on this graph's training split (default: the model's facts)",
    )
    add("--top", type=int, metavar="K", help="print this many rules (default: 20, or all with --json)")
    add("--facts", type=int, metavar="K", help="also print this many new facts, each with the path that explains it")
    add("--length", dest="lengths", type=int, choices=(2, 3), help="atoms in a body (default: both)")
    add_relation_option(parser, "only rules for this head")
    add("--min-support", type=int, metavar="N", help="minimum number of known facts that a rule derives (default: 3)")
    add("--min-confidence", type=float, metavar="X", help="minimum confidence, from 0 to 1 (default: 0.1)")
    add(
        "--share",
        type=float,
        metavar="X",
        help="fraction of candidate bodies to count; 1 counts all (default: about 0.1)",
    )
    add("--redundant", action="store_true", help="keep redundant rules")
    add_json_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=_run_rules)


def _run_rules(options: argparse.Namespace) -> None:
    for name in ("top", "facts"):
        if getattr(options, name) is not None:
            check_count(f"--{name}", getattr(options, name))
    mining_options = {name: value for name in _MINING_OPTIONS if (value := getattr(options, name)) is not None}
    rules = mine_rules(load(options.model), read_data(options) if options.data else None, **mining_options)
    top_rules = Results(rules[: options.top or (None if options.json else 20)], rules.title)
    text = str(top_rules)
    json_result = {
        "rules": top_rules.to_dicts(),
        "candidates": sum(rules.candidates.values()),
        "counted": sum(rules.counted.values()),
    }
    if options.facts:
        facts = Results(rules.implied(options.facts), "New facts")
        text = f"{text}\n\n{facts}"
        json_result = json_result | {"facts": facts.to_dicts()}
    print_result(options, text, json_result)
