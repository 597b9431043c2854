"""Training data of the reranker and the calibrator: queries whose answers the embeddings and rules lack."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.core.losses import MASKED
from npembed.graph.reasoning.features import RULE_CANDIDATE_COUNT, SHORTLIST_SIZE, CandidateBatch, FeatureExtractor
from npembed.graph.reasoning.shortlists import BLOCK_SIZE, Shortlists
from npembed.graph.triples.adjacency import add_inverse_edges
from npembed.graph.triples.answer_index import KnownAnswers, deduplicate_queries, encode_queries
from npembed.graph.triples.graph_index import GraphIndex

BIN_COUNT = 24
_BINS_PER_LOG_GAP = 7
_FOLD_KEY_COUNT = 840  # a multiple of every number of folds up to 8


class RerankerExamples(NamedTuple):
    """Shortlists that contain an answer, padded to one length k."""

    features: Array  # (n, k, features)
    directed_relations: Ids  # (n,)
    prior: Array  # (n, k); MASKED for padding
    is_answer: Array  # (n, k)
    fold_keys: Ids  # (n,); modulo the number of folds, the fold of each example

    @classmethod
    def concatenate(cls, parts: list["RerankerExamples"]) -> "RerankerExamples":
        """Return the examples of all `parts`. The list is emptied, so that they are in memory only once."""
        stop = sum(len(part.prior) for part in parts)
        examples = cls(*(np.empty((stop, *array.shape[1:]), array.dtype) for array in parts[0]))
        while parts:
            part = parts.pop()
            for total, array in zip(examples, part, strict=True):
                total[stop - len(array) : stop] = array
            stop -= len(part.prior)
        return examples


class CalibrationBatch(NamedTuple):
    """Tail queries with their whole shortlists, and histograms of the entities that are not on them."""

    shortlists: Shortlists
    features: Array  # (blocks, block size, features), in float16
    prior: Array  # (blocks, block size)
    is_answer: Array  # (blocks, block size)
    directed_relations: Ids  # (n,), as are the next four
    max_unlisted_prior: Array
    known_counts: Ids
    importance_weights: Array
    fold_keys: Ids
    unlisted_bins: Array  # see `compute_bins`


def compute_bins(rows: Ids, values: Array, maxima: Array, answer_indices: Ids) -> Array:
    """Return (n, 3, BIN_COUNT): the mean value, size and answer count of bins that widen away from each maximum.

    `values` is 2-D, and each of its rows belongs to the query in `rows`. Values of −∞ are omitted.
    """
    gaps = maxima.take(rows)[:, None] - values
    bins = np.minimum(_BINS_PER_LOG_GAP * np.log(gaps + 1), BIN_COUNT - 1).astype(np.intp)
    bins += rows[:, None] * BIN_COUNT
    bin_count = len(maxima) * BIN_COUNT
    bins[values == -np.inf] = bin_count
    sizes, sums, answer_counts = (
        np.bincount(indices, weights, bin_count + 1)[:-1].reshape(-1, BIN_COUNT)
        for indices, weights in (
            (bins.ravel(), None),
            (bins.ravel(), values.ravel()),
            (bins.take(answer_indices), None),
        )
    )
    return np.stack([sums / np.maximum(sizes, 1), sizes, answer_counts], axis=1, dtype=np.float32)


def collect_training_data(
    extractor: FeatureExtractor,
    held_out: Triples,
    max_answered_count: int,
    calibrated_relations: Ids,
    unanswered_count: int,
    seed: int,
    report: Callable[[float], None],
) -> tuple[list[RerankerExamples], list[CalibrationBatch]]:
    """Return training data from up to `max_answered_count` queries that `held_out` answers.

    The calibrator gets the tail queries of `calibrated_relations`. About `unanswered_count` queries without an answer
    are added for it, since only those show how often there is none.
    """
    generator = np.random.default_rng(seed)
    edges = add_inverse_edges(held_out, extractor.index.relation_count)
    answers = KnownAnswers(edges, "tail")
    answered = deduplicate_queries(edges[:, :2])[0]
    sampled = answered[generator.permutation(len(answered))[:max_answered_count]]
    unanswered, unanswered_weights = _sample_unanswered_queries(
        extractor.index, answered, calibrated_relations, unanswered_count, generator
    )
    queries = np.concatenate([sampled, unanswered])
    weights = np.concatenate([np.full(len(sampled), len(answered) / max(len(sampled), 1)), unanswered_weights])
    order = np.argsort(encode_queries(queries))
    queries = queries[order]
    weights = weights[order]
    is_calibrated = np.isin(queries[:, 1], calibrated_relations)
    fold_keys = generator.integers(_FOLD_KEY_COUNT, size=len(queries))

    def summarize_batch(rows: slice, batch: CandidateBatch) -> tuple[RerankerExamples, CalibrationBatch]:
        answer_rows, answer_ids = answers.find_answers(queries[rows])
        is_answer = np.zeros(batch.prior.shape, bool)
        is_answer.put(batch.slots.find_slots(answer_rows * batch.queries.entity_count + answer_ids)[1], True)
        selected = np.flatnonzero(is_calibrated[rows] & (batch.shortlists.sizes > 0))
        shortlists, blocks = batch.shortlists.select_rows(selected)
        unlisted_prior = batch.unlisted_prior[selected]
        maxima = unlisted_prior.max(axis=1)
        answer_rows, answer_ids = answers.find_answers(queries[rows][selected])
        answer_cells = answer_rows * batch.queries.entity_count + answer_ids
        calibration_batch = CalibrationBatch(
            shortlists=shortlists,
            features=batch.features[blocks].astype(np.float16),
            prior=batch.prior[blocks],
            is_answer=is_answer[blocks],
            directed_relations=batch.queries.directed_relations[selected],
            max_unlisted_prior=maxima,
            known_counts=batch.queries.known_counts[selected],
            importance_weights=weights[rows][selected],
            fold_keys=fold_keys[rows][selected],
            unlisted_bins=compute_bins(
                np.arange(len(selected)), unlisted_prior, np.maximum(maxima, MASKED), answer_cells
            ),
        )
        return _select_examples(batch, is_answer, fold_keys[rows], extractor.has_embeddings), calibration_batch

    parts = []
    calibration_batches = []
    for examples, calibration_batch in extractor.map_batches(summarize_batch, queries, is_calibrated, is_exact=False):
        parts.append(examples)
        if len(calibration_batch.fold_keys):
            calibration_batches.append(calibration_batch)
        report(min(len(parts) * extractor.chunk_size / len(queries), 1))
    return parts, calibration_batches


def _select_examples(batch: CandidateBatch, is_answer: Array, fold_keys: Ids, has_embeddings: bool) -> RerankerExamples:
    """Return the shortlists that contain an answer, without the candidates that extend them."""
    shortlists = batch.shortlists
    indices = np.arange(SHORTLIST_SIZE)
    is_after_extension = has_embeddings & (indices >= SHORTLIST_SIZE - RULE_CANDIDATE_COUNT)
    extension_sizes = np.maximum(shortlists.sizes - SHORTLIST_SIZE, 0)
    mask = indices < shortlists.sizes[:, None]
    slots = mask * (
        shortlists.first_blocks[:, None] * BLOCK_SIZE + indices + is_after_extension * extension_sizes[:, None]
    )
    is_example_answer = mask & is_answer.take(slots)
    rows = np.flatnonzero(is_example_answer.any(axis=1))
    return RerankerExamples(
        batch.features.reshape(-1, batch.features.shape[-1]).take(slots[rows], axis=0),
        batch.queries.directed_relations[rows].astype(np.int32),
        np.where(mask[rows], batch.prior.take(slots[rows]), np.float32(MASKED)),
        is_example_answer[rows],
        fold_keys[rows],
    )


def _sample_unanswered_queries(
    index: GraphIndex, answered: Ids, relations: Ids, count: int, generator: np.random.Generator
) -> tuple[Ids, Array]:
    """Return about `count` tail queries of `relations` that are not in `answered`, with their importance weights.

    A query whose anchor is likely to lack an edge is sampled more often.
    """
    relation_weights = np.sqrt(index.count_relation_edges()[relations])
    quotas = count * relation_weights / relation_weights.sum()
    queries = [np.empty((0, 2), np.int64)]
    probabilities = [np.empty(0)]
    for relation, quota in zip(relations.tolist(), quotas, strict=True):
        # A relation costs a pass over the graph, so among very many relations only a sample is visited.
        visit_probability = min(quota / 4, 1)
        if generator.random() >= visit_probability:
            continue
        propensity = index.compute_missing_edge_prior(relation) + 0.01
        propensity[answered[answered[:, 1] == relation, 0]] = 0
        probability = np.minimum(quota / visit_probability * propensity / max(propensity.sum(), 1e-9), 1)
        anchors = np.flatnonzero(generator.random(len(probability)) < probability)
        queries.append(np.stack(np.broadcast_arrays(anchors, relation), axis=1))
        probabilities.append(visit_probability * probability[anchors])
    return np.concatenate(queries), 1 / np.concatenate(probabilities)
