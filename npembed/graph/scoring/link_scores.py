"""Score links comparably across queries, and find a relation's most likely missing links.

A model's scores only order the answers to one query. A softmax turns them into a distribution over that query's
missing answers, and a query with more known answers has more missing ones. So, up to a constant,

    log(expected links h → t) = log softmax(scores of h)[t] + log(known answers of h + 1)
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from npembed.core.arrays import Array, Ids, Triples, log_softmax
from npembed.graph.scoring.top_k import select_top_indices
from npembed.graph.triples.answer_index import SIDES, deduplicate_queries, get_answers, get_queries
from npembed.graph.triples.grouping import group_indices

# (n, 2) queries, their side and (k,) sorted candidates -> (n, k)
type LinkScores = Callable[[Ids, str, Ids], Array]

_SCORE_CHUNK_SIZE = 2**23
_MAX_HEADS_WITHOUT_IMPROVEMENT = 2000
_MAX_SCORES_WITHOUT_IMPROVEMENT = 2**28


def compute_log_expected_links(scores: Array, known_counts: Ids) -> Array:
    """Return the module's formula for (n, k) `scores` and (n,) counts of known answers."""
    return log_softmax(scores) + np.log1p(known_counts)[:, None]


def iter_query_chunks(
    link_scores: LinkScores, triples: Triples, side: str, candidates: Ids
) -> Iterator[tuple[Ids, Array, Ids, Ids]]:
    """Yield chunks of distinct queries, their scores, the indices of their triples, and each triple's score row."""
    queries, rows = deduplicate_queries(get_queries(triples, side))
    chunk_size = max(1, _SCORE_CHUNK_SIZE // len(candidates))
    for chunk_index, triple_indices in group_indices(rows // chunk_size):
        chunk = queries[chunk_index * chunk_size : (chunk_index + 1) * chunk_size]
        yield chunk, link_scores(chunk, side, candidates), triple_indices, rows[triple_indices] % chunk_size


def score_both_sides(link_scores: LinkScores, triples: Triples, candidates_by_side: Mapping[str, Ids]) -> Array:
    """Return the mean of each triple's link scores as a head query and as a tail query."""
    total = np.zeros(len(triples))
    for side in SIDES:
        answer_indices = candidates_by_side[side].searchsorted(get_answers(triples, side))
        for _, scores, triple_indices, rows in iter_query_chunks(link_scores, triples, side, candidates_by_side[side]):
            total[triple_indices] += scores[rows, answer_indices[triple_indices]]
    return total / 2


def find_top_links(
    link_scores: LinkScores,
    allows_self_links: bool,
    missing_edge_prior: Array,
    relation: int,
    candidates_by_side: Mapping[str, Ids],
    top: int,
) -> tuple[Triples, Array, str]:
    """Return the `top` triples of `relation`, their scores, and a description of the search.

    Heads are searched by descending `missing_edge_prior`, until a long run of them does not improve the result.
    """
    heads = candidates_by_side["head"][np.argsort(-missing_edge_prior[candidates_by_side["head"]], kind="stable")]
    tails = candidates_by_side["tail"]
    max_stale_count = min(_MAX_HEADS_WITHOUT_IMPROVEMENT, max(100, _MAX_SCORES_WITHOUT_IMPROVEMENT // len(tails)))
    chunk_size = max(1, min(_SCORE_CHUNK_SIZE // len(tails), max_stale_count // 4))
    triples = np.empty((0, 3), np.int64)
    top_scores = np.empty(0)
    searched_count = last_improvement = 0
    while searched_count < len(heads) and searched_count - last_improvement < max_stale_count:
        batch = heads[searched_count : searched_count + chunk_size]
        searched_count += len(batch)
        scores = link_scores(np.stack(np.broadcast_arrays(batch, relation), axis=1), "tail", tails)
        if not allows_self_links:
            scores[batch[:, None] == tails] = -np.inf
        rows, tail_indices = np.divmod(select_top_indices(scores.ravel(), top), len(tails))
        batch_triples = np.stack(np.broadcast_arrays(batch[rows], relation, tails[tail_indices]), axis=1)
        triples = np.concatenate([triples, batch_triples])
        merged_scores = np.append(top_scores, scores[rows, tail_indices])
        top_indices = select_top_indices(merged_scores, top)
        if (top_indices >= len(top_scores)).any():
            last_improvement = searched_count
        triples = triples[top_indices]
        top_scores = merged_scores[top_indices]
    return triples, top_scores, f"Searched {searched_count:,} of {len(heads):,} heads, each among {len(tails):,} tails"
