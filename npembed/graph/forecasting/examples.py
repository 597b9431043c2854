"""Training examples: each event is the answer to two queries, whose features come from the events before it."""

from collections.abc import Callable

import numpy as np

from npembed.core.arrays import Array, Ids
from npembed.core.chunking import iter_chunks
from npembed.core.updates import Params
from npembed.core.workers import map_tasks
from npembed.graph.forecasting.features import CHUNK_SIZE, SLOT_COUNT, FeatureConfig, compute_inputs
from npembed.graph.forecasting.retrieval import TimedQueries, fit_mixture_weights, retrieve_candidates
from npembed.graph.triples.adjacency import add_inverse_edges, encode_pairs
from npembed.graph.triples.events import Events
from npembed.graph.triples.grouping import expand_ranges
from npembed.graph.triples.history import History, TimeScale

_MIXTURE_QUERY_COUNT = 4096


class AnsweredQueries:
    """Up to `max_count` distinct queries of `events`, with their answers. A sample favors the later ones."""

    def __init__(self, events: Events, relation_count: int, max_count: int, generator: np.random.Generator) -> None:
        edges = add_inverse_edges(events.triples, relation_count)
        times = np.tile(events.times, 2)
        order = np.lexsort((encode_pairs(edges[:, 0], edges[:, 1]), times))
        edges = edges[order]
        times = times[order]
        is_new = (np.diff(times, prepend=-np.inf) > 0) | np.diff(edges[:, :2], axis=0, prepend=-1).any(axis=1)
        starts = np.flatnonzero(is_new)
        counts = np.diff(starts, append=len(edges))
        priorities = generator.random(len(starts)) / np.arange(1, len(starts) + 1)
        sample = np.sort(np.argsort(priorities)[:max_count])
        self._starts = starts[sample]
        self._counts = counts[sample]
        self._answers = edges[:, 2]
        self.queries = TimedQueries(edges[self._starts, 0], edges[self._starts, 1], times[self._starts])

    def __len__(self) -> int:
        return len(self._starts)

    def find_answers(self, rows: slice | Ids) -> tuple[Ids, Ids]:
        """Return (index in `rows`, answer) for each answer to the queries at `rows`."""
        indices, answer_indices = expand_ranges(self._starts[rows], self._counts[rows])
        return indices, self._answers[answer_indices]


def estimate_mixture_weights(history: History, scale: TimeScale, answered: AnsweredQueries) -> Array:
    """Return the weights of the retrieval sources that make the answers to a sample of the queries most likely."""
    sample = np.arange(0, len(answered), 1 + len(answered) // _MIXTURE_QUERY_COUNT)

    def find_answer_shares(chunk: slice) -> tuple[Array, Ids]:
        shares = retrieve_candidates(history, scale, answered.queries.select_rows(sample[chunk])).shares
        is_answer = np.isin(
            encode_pairs(shares.rows, shares.entities), encode_pairs(*answered.find_answers(sample[chunk]))
        )
        return shares.values[:, is_answer].T, answered.queries.directed_relations[sample[chunk][shares.rows[is_answer]]]

    parts = map_tasks(find_answer_shares, list(iter_chunks(len(sample), CHUNK_SIZE)))
    answer_shares, directed_relations = map(np.concatenate, zip(*parts, strict=True))
    return fit_mixture_weights(answer_shares.T, directed_relations, 2 * history.relation_count)


def build_examples(
    history: History, config: FeatureConfig, answered: AnsweredQueries, report: Callable[[float], None]
) -> Params:
    """Return the network's inputs for all queries, and their (n, SLOT_COUNT) "answer_counts"."""

    def build_chunk(rows: slice) -> Params:
        inputs = compute_inputs(history, config, answered.queries.select_rows(rows))
        indices, answers = answered.find_answers(rows)
        is_answer = inputs["candidates"][indices] == answers[:, None]
        answer_counts = np.zeros(inputs["candidates"].shape, np.float32)
        np.add.at(
            answer_counts, (indices, np.where(is_answer.any(axis=1), is_answer.argmax(axis=1), SLOT_COUNT - 1)), 1
        )
        return inputs | {"answer_counts": answer_counts}

    examples: Params = {}
    chunks = list(iter_chunks(len(answered), CHUNK_SIZE))
    for rows, part in zip(chunks, map_tasks(build_chunk, chunks), strict=True):
        for name, array in part.items():
            if name not in examples:
                examples[name] = np.empty((len(answered), *array.shape[1:]), array.dtype)
            examples[name][rows] = array
        report(rows.stop / len(answered))
    return examples
