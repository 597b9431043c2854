"""Resolve the `nodes` option to the readable names and types of a graph's labels."""

import logging
from typing import Any

from npembed.graph.graph import Graph
from npembed.graph.reading.auxiliary_files import read_nodes

_LOGGER = logging.getLogger("npembed")


def resolve_nodes(source: Any, graph: Graph) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the names and types of the labels of `graph`. `source` is a node table, a (names, types) pair or None."""
    if source is None:
        return dict(graph.names), {}
    labels = dict.fromkeys([*graph.entities, *graph.relations])
    names, types = source if isinstance(source, tuple) else read_nodes(source, labels, report=_LOGGER.warning)
    return (
        graph.names | {label: name for label, name in names.items() if label in labels},
        {label: kinds for label, kinds in types.items() if label in labels},
    )
