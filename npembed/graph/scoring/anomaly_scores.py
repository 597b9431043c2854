"""How implausible a fact is to a model that was not trained on it, and which head or tail would fit better.

With s the fact's score, and each term averaged over its head query and its tail query,

    suspicion = − log softmax(scores)[answer] − ¼ log(1 + known answers) − ½ (s − the relation's median s)

The softmax detects an answer that scores below other candidates. The second term corrects for queries whose
probability is divided among many known answers. The raw score detects an error that ranks first among poor candidates.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Triples, log_softmax
from npembed.core.chunking import iter_chunks
from npembed.graph.scoring.link_scores import LinkScores, iter_query_chunks
from npembed.graph.triples.answer_index import SIDES, KnownAnswers, get_answers, get_queries, get_side_columns
from npembed.graph.triples.grouping import group_indices

_KNOWN_ANSWER_WEIGHT = 0.25
_SCORE_WEIGHT = 0.5
_MIN_LOG_RATIO = np.log(10)  # of a better answer's probability to the fact's
_MIN_LOG_PROBABILITY = np.log(0.25)  # of a better answer
_MAX_DOMAIN_SIZE = 8192
_DOMAIN_SAMPLE_SIZE = 1024
_CHUNK_SIZE = 256
_OUTSIDE_SAMPLE_SIZE = 256


class AnomalyScores(NamedTuple):
    """For each triple, its suspicion, and a triple of −1 except for one better head or tail, if any."""

    suspicion: Array
    better: Triples


def compute_anomaly_scores(
    link_scores: LinkScores, triples: Triples, facts: Triples, entity_count: int
) -> AnomalyScores:
    """Return the anomaly scores of `triples`, which are among `facts`.

    A better answer is not in `facts`, has a probability of a quarter or more, and is ten times as likely.
    """
    scores, log_probabilities, best_log_probabilities, best_ids, known_counts = np.empty((5, len(triples), 2))
    rows_by_relation = dict(group_indices(facts[:, 1]))
    for column, side in enumerate(SIDES):
        known = KnownAnswers(facts, side, get_queries(triples, side))
        known_counts[:, column] = known.count_answers(get_queries(triples, side)) - 1
        for relation, rows in group_indices(triples[:, 1]):
            domain = get_answers(facts[rows_by_relation[relation]], side)
            for chunk, candidates, weights in _sample_candidates(
                domain, get_answers(triples[rows], side), entity_count
            ):
                cells = rows[chunk], column
                results = _score_queries(link_scores, triples[rows[chunk]], side, candidates, weights, known)
                scores[cells], log_probabilities[cells], best_log_probabilities[cells], best_ids[cells] = results

    centered_scores = scores.mean(axis=1)
    for _, rows in group_indices(triples[:, 1]):
        centered_scores[rows] -= np.median(centered_scores[rows])
    plausibility = np.mean(log_probabilities + _KNOWN_ANSWER_WEIGHT * np.log1p(known_counts), axis=1)
    plausibility += _SCORE_WEIGHT * centered_scores

    is_better = best_log_probabilities >= np.maximum(log_probabilities + _MIN_LOG_RATIO, _MIN_LOG_PROBABILITY)
    best_columns = np.where(is_better, best_log_probabilities, -np.inf).argmax(axis=1)
    better = np.full((len(triples), 3), -1)
    for column, side in enumerate(SIDES):
        rows = is_better[:, column] & (best_columns == column)
        better[rows, get_side_columns(side)[1]] = best_ids[rows, column]
    return AnomalyScores(-plausibility, better)


def _sample_candidates(domain: Ids, answers: Ids, entity_count: int) -> Iterator[tuple[slice, Ids, Array]]:
    """Yield chunks of `answers`, each with sorted candidates that include them, and the candidates' importance weights.

    `domain` has the answer of each fact of the relation. A large domain is sampled, frequent answers more often, and
    so are the entities outside it. Time then grows with the facts, and not with their square.
    """
    generator = np.random.default_rng(0)
    domain, counts = np.unique(domain, return_counts=True)
    is_sampled = len(domain) > _MAX_DOMAIN_SIZE
    probabilities = np.minimum(_DOMAIN_SAMPLE_SIZE * counts / counts.sum(), 1) if is_sampled else np.ones(len(domain))
    is_selected = generator.random(len(domain)) < probabilities
    sample_size = min(_OUTSIDE_SAMPLE_SIZE, entity_count)
    outside = np.setdiff1d(generator.choice(entity_count, sample_size, replace=False), domain)
    sampled_ids = np.concatenate([domain[is_selected], outside])
    sampled_weights = np.concatenate(
        [1 / probabilities[is_selected], np.full(len(outside), entity_count / sample_size)]
    )

    for chunk in iter_chunks(len(answers), _CHUNK_SIZE if is_sampled else len(answers)):
        candidates = np.union1d(sampled_ids, answers[chunk])
        weights = np.ones(len(candidates))
        weights[candidates.searchsorted(sampled_ids)] = sampled_weights
        yield chunk, candidates, weights


def _score_queries(
    link_scores: LinkScores, triples: Triples, side: str, candidates: Ids, weights: Array, known: KnownAnswers
) -> Array:
    """Return (4, triples): each answer's score and log-softmax, and the log-softmax and id of the best non-fact."""
    results = np.empty((4, len(triples)))
    for queries, scores, indices, rows in iter_query_chunks(link_scores, triples, side, candidates):
        answer_cells = rows, candidates.searchsorted(get_answers(triples[indices], side))
        log_probabilities = log_softmax(scores + np.log(weights)) - np.log(weights)
        results[0, indices] = scores[answer_cells]
        results[1, indices] = log_probabilities[answer_cells]
        known.mask_scores(log_probabilities, queries, candidates)
        results[2, indices] = log_probabilities.max(axis=1)[rows]
        results[3, indices] = candidates[log_probabilities.argmax(axis=1)][rows]
    return results
