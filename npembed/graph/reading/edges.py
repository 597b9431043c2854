"""Complete the facts of one table: impute missing weights, invert undirected edges and sum repeated counts."""

import re
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Triples
from npembed.graph.reading.columns import ColumnLayout
from npembed.graph.reading.names import COUNT_NAMES, DIRECTED_FLAG_NAMES, get_last_word, normalize_name
from npembed.graph.reading.values import UNDIRECTED_WORDS, parse_truth
from npembed.graph.triples.events import Events
from npembed.graph.triples.sets import contains_triples, deduplicate_triples, find_triple_indices
from npembed.io.table_reader import Block, TableReader, format_count, to_string_list

_UNDIRECTED_COMMENT = re.compile(r"^(?:[#%] *undirected\b|% *sym\b)", re.I | re.M)  # as SNAP and KONECT write it


class Facts(NamedTuple):
    """Triples, with their weights and times if they have any."""

    triples: Triples
    weights: Array | None = None
    times: Array | None = None

    def to_keyed_triples(self) -> Triples:
        """Return triples that are equal where the facts are: the same triple at two times is two events."""
        return self.triples if self.times is None else Events(self.triples, self.times).to_keyed_triples()

    def select_rows(self, rows: Array) -> "Facts":
        """Return the facts at `rows`, which are indices or a mask."""
        return Facts._make(None if values is None else values[rows] for values in self)

    def merge_repeats(self, combine_weights: np.ufunc) -> "Facts":
        """Return the first occurrence of each fact, with the weights of its repeats reduced by `combine_weights`."""
        keys = self.to_keyed_triples()
        unique_keys = deduplicate_triples(keys)
        if len(unique_keys) == len(keys):
            return self
        weights = None
        if self.weights is not None:
            weights = np.zeros(len(unique_keys))
            combine_weights.at(weights, find_triple_indices(keys, unique_keys), self.weights.astype(np.float64))
            weights = weights.astype(np.float32)
        if self.times is None:
            return Facts(unique_keys, weights)
        return self.select_rows(find_triple_indices(unique_keys, keys))._replace(weights=weights)

    def describe_repeats(self, merged: "Facts") -> str:
        """Return the number of rows that `merged` lacks, such as "2 repeated triples"."""
        noun = "triple" if self.times is None else "event"
        return format_count(len(self.triples) - len(merged.triples), f"repeated {noun}")


def impute_weights(reader: TableReader, weights: Array) -> Array:
    """Replace each NaN in `weights` by the median of the others, or by 1 if there are none, in place."""
    is_missing = np.isnan(weights)
    if is_missing.any():
        median = 1.0 if is_missing.all() else float(np.median(weights[~is_missing]))
        weights[is_missing] = median
        count = format_count(int(is_missing.sum()), "missing weight")
        reader.notes.append(f"{reader.source}: set {count} to {median:.6g}.")
    return weights


def find_undirected_rows(reader: TableReader, block: Block, layout: ColumnLayout) -> Array | None:
    """Return a mask of the undirected edges of `block`, or None if the table does not specify directions."""
    if "direction" not in layout.roles:
        is_undirected = reader.is_undirected or _UNDIRECTED_COMMENT.search(reader.preamble)
        return np.ones(len(block.lines), bool) if is_undirected else None
    column = layout.roles["direction"]
    undirected_flag = not layout.names or normalize_name(layout.names[column]) not in DIRECTED_FLAG_NAMES
    values = to_string_list(block.columns[column])
    undirected_values = {
        value
        for value in set(values)
        if value.strip().lower() in UNDIRECTED_WORDS or parse_truth(value) is undirected_flag
    }
    return np.array([value in undirected_values for value in values], bool)


def add_missing_inverse_edges(reader: TableReader, facts: Facts, is_undirected: Array) -> Facts:
    """Append (tail, relation, head) for each undirected row of `facts` that lacks it, with its weight and time."""
    keys = facts.to_keyed_triples()
    rows = np.flatnonzero(is_undirected & ~contains_triples(keys[:, ::-1], keys))
    if len(rows):
        reader.notes.append(f"{reader.source}: added the reverse of {format_count(len(rows), 'undirected edge')}.")

    def append_rows(values: Array | None) -> Array | None:
        return None if values is None else np.concatenate([values, values[rows]])

    triples = np.concatenate([facts.triples, facts.triples[rows, ::-1]])
    return Facts(triples, append_rows(facts.weights), append_rows(facts.times))


def sum_counts(reader: TableReader, facts: Facts, layout: ColumnLayout | None) -> Facts:
    """Merge the repeated rows of `facts` and sum their weights, if `layout` names the weights as counts."""
    if layout is None or not layout.names or "weight" not in layout.roles:
        return facts
    if get_last_word(layout.names[layout.roles["weight"]]) not in COUNT_NAMES:
        return facts
    merged = facts.merge_repeats(np.add)
    if merged is not facts:
        reader.notes.append(f"{reader.source}: merged {facts.describe_repeats(merged)}, summing the counts.")
    return merged
