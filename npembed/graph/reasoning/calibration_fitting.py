"""Fit a `Calibrator` by maximum likelihood, so that its probabilities add up to the number of held-out facts."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from npembed.core.arrays import Array, Ids, Triples, sigmoid
from npembed.core.backend import Backend
from npembed.core.errors import import_optional
from npembed.core.updates import Params
from npembed.core.workers import map_tasks
from npembed.graph.reasoning import calibration
from npembed.graph.reasoning.network import OptimizerConfig, fit_network, init_network, network_vjp
from npembed.graph.reasoning.reranker import Reranker
from npembed.graph.reasoning.training_data import CalibrationBatch, compute_bins

_FOLD_COUNT = 3
_OUTPUT_COUNT = 5
_MAX_INITIAL_QUERY_COUNT = 2000  # for the networks' initial bias
_PSEUDOCOUNT = 10  # held-out facts; a relation with fewer stays near the whole graph's statistics
_MAX_EXPECTED_WITHOUT_VALIDATION = 5  # a relation without held-out facts, where more are expected, was not sampled


def find_validated_relations(train: Triples, held_out: Triples, relation_count: int) -> Ids:
    """Return the relations that `held_out` is a sample of: those with a triple in it, or too rare to expect one."""
    held_out_counts = np.bincount(held_out[:, 1], minlength=relation_count)
    train_counts = np.bincount(train[:, 1], minlength=relation_count)
    expected_counts = train_counts * len(held_out) / train_counts[held_out_counts > 0].sum()
    return np.flatnonzero((held_out_counts > 0) | (expected_counts < _MAX_EXPECTED_WITHOUT_VALIDATION))


def compute_holdout_rates(train: Triples, held_out: Triples, relation_count: int) -> Array:
    """Return the held-out facts per training fact of each directed relation. Without a sample, it is the mean rate."""
    validated = find_validated_relations(train, held_out, relation_count)
    held_out_counts = np.bincount(held_out[:, 1], minlength=relation_count)[validated]
    train_counts = np.bincount(train[:, 1], minlength=relation_count)[validated]
    mean_rate = len(held_out) / train_counts.sum()
    rates = np.full(relation_count, mean_rate, np.float32)
    rates[validated] = (held_out_counts + _PSEUDOCOUNT) / (train_counts + _PSEUDOCOUNT / mean_rate)
    return np.tile(rates, 2)


def fit_calibrator(
    backend: Backend,
    batches: Sequence[CalibrationBatch],
    reranker: Reranker,
    rates: Array,
    entity_count: int,
    seed: int,
    report: Callable[[float], None],
) -> calibration.Calibrator:
    """Return the calibrator of `reranker`.

    Each network is trained without one fold of the queries. Its outputs on that fold are then scaled and shifted to
    the likelihood's maximum, which shrinks a network that has overfitted to a constant.
    """
    parts = list(map_tasks(lambda batch: _describe_batch(batch, reranker, rates, entity_count), batches))
    data = {name: np.concatenate([part[name] for part in parts], dtype=np.float32) for name in parts[0]}
    query_count = len(data["features"])
    # A relation has too few sampled queries for a vector of its own, so all share the first.
    data["directed_relations"] = np.zeros(query_count, np.int32)
    outputs = np.zeros((query_count, 1, _OUTPUT_COUNT), np.float32)
    sample = slice(None, None, 1 + query_count // _MAX_INITIAL_QUERY_COUNT)
    initial_bias = _fit_affine_map(outputs[sample], {name: array[sample] for name, array in data.items()})[1]
    folds = np.random.default_rng(seed).permutation(query_count) % _FOLD_COUNT
    # A query with a large importance weight is drawn more often, and weighs less each time.
    copy_counts = np.ceil(np.sqrt(np.concatenate([batch.importance_weights for batch in batches]))).astype(np.int32)
    sampled_data = data | {name: data[name] / copy_counts[:, None] for name in ("sizes", "answer_counts")}
    sampled_data = {name: array.astype(data[name].dtype) for name, array in sampled_data.items()}
    config = OptimizerConfig(int(np.clip(query_count // 20, 100, 1000)), 128, 0.003)

    networks = []
    for fold in range(min(_FOLD_COUNT, query_count)):
        network = init_network(data["features"].shape[-1], _OUTPUT_COUNT, 1, seed + fold)
        network["output.bias"][:] = initial_bias
        rows = np.repeat(np.arange(query_count, dtype=np.int32), copy_counts * (folds != fold))
        if len(rows):
            loss = calibration.calibration_loss_vjp
            network = fit_network(backend, network, loss, sampled_data | {"rows": rows}, config, seed + fold, report)
        networks.append(network)
        is_held_out = folds == fold
        outputs[is_held_out] = network_vjp(
            network, data["features"][is_held_out], data["directed_relations"][is_held_out]
        )[0]

    scale, bias = _fit_affine_map(outputs, data)
    for network in networks:
        network["output.weight"] *= scale
        network["output.bias"] = scale * network["output.bias"] + bias
    relation_ids = np.concatenate([batch.directed_relations for batch in batches])
    offsets = _fit_offsets(scale * outputs + bias, data, relation_ids, len(rates))
    return calibration.Calibrator(networks, rates, offsets, np.zeros_like(rates))


def _describe_batch(batch: CalibrationBatch, reranker: Reranker, rates: Array, entity_count: int) -> Params:
    """Return the inputs of `calibration_loss_vjp`. Each query is scored by a network that did not see it."""
    shortlists = batch.shortlists
    features = batch.features.astype(np.float32)
    block_relations = batch.directed_relations[shortlists.rows]
    scores = reranker.score_out_of_fold(features, block_relations, batch.prior, batch.fold_keys[shortlists.rows])
    log_softmax = shortlists.compute_log_softmax(scores)
    masked = np.where(shortlists.mask, log_softmax, -np.inf)
    listed = compute_bins(shortlists.rows, masked, shortlists.compute_max(log_softmax), np.flatnonzero(batch.is_answer))
    unlisted = batch.unlisted_bins
    counts = np.concatenate([listed, unlisted], axis=-1) * batch.importance_weights[:, None, None]
    query_rates = rates[batch.directed_relations]
    return calibration.describe_unlisted(batch.max_unlisted_prior[:, None], entity_count) | {
        "features": calibration.describe_queries(shortlists, features, batch.prior, scores, query_rates / rates.mean()),
        "log_softmax": listed[:, 0],
        "centered_prior": np.where(unlisted[:, 1] > 0, unlisted[:, 0] + math.log(entity_count), 0),
        "log_answer_count": calibration.estimate_log_answer_count(batch.known_counts, query_rates)[:, None],
        "sizes": counts[:, 1],
        "answer_counts": counts[:, 2],
    }


def _fit_affine_map(outputs: Array, data: Params) -> tuple[Array, Array]:
    """Return the scale and the bias of each of the (n, 1, 5) `outputs` that minimize the loss."""
    mean = outputs.mean(axis=(0, 1))
    centered = (outputs - mean).astype(np.float64)
    normalizer = 1 / (1 + data["answer_counts"].sum())

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        scale, bias = np.split(parameters, 2)
        losses, pullback = calibration.calibration_loss_vjp(scale * centered + bias, data)
        d_outputs = pullback(np.ones(len(losses)))
        gradient = np.concatenate([(d_outputs * centered).sum(axis=(0, 1)), d_outputs.sum(axis=(0, 1))])
        # The weak penalty keeps a parameter that the data do not determine near 0.
        penalty = 0.005 * parameters @ parameters
        return normalizer * (losses.sum() + penalty), normalizer * (gradient + 0.01 * parameters)

    start = np.concatenate([np.full(_OUTPUT_COUNT, 0.5), mean])
    bounds = [(0, 1.5)] * _OUTPUT_COUNT + [(-30, 10), (-10, 20), (-30, 10), (-30, 10), (-10, 10)]
    minimize = import_optional("scipy.optimize", "reasoner").minimize
    result = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    scale, bias = np.split(result.x.astype(np.float32), 2)
    return scale, bias - scale * mean


def _fit_offsets(outputs: Array, data: Params, relation_ids: Ids, directed_relation_count: int) -> Array:
    """Return each relation's log ratio of held-out facts to the sum of its probabilities, smoothed toward 0."""
    probabilities = sigmoid(calibration.log_odds_vjp(outputs, data)[0])
    expected = np.bincount(relation_ids, (data["sizes"] * probabilities).sum(axis=1), directed_relation_count)
    actual = np.bincount(relation_ids, data["answer_counts"].sum(axis=1), directed_relation_count)
    return np.log((actual + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)).astype(np.float32)
