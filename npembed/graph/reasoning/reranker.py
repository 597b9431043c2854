"""The reranker scores a shortlist by adding a learned residual to the prior p:

    s = p + residual_scale · network(features)

Each answer a is contrasted with the negatives n, the candidates that are not answers: loss = log(1 + Σₙ exp(sₙ − sₐ)).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Vjp, namespace, sigmoid, softmax, softplus
from npembed.core.backend import Backend
from npembed.core.chunking import iter_chunks
from npembed.core.losses import MASKED
from npembed.core.updates import Params
from npembed.core.workers import map_tasks
from npembed.graph.reasoning.network import OptimizerConfig, apply_network, fit_network, init_network
from npembed.graph.reasoning.training_data import RerankerExamples
from npembed.graph.triples.grouping import group_indices

_BATCH_SIZE = 32
_RESIDUAL_SCALES = (1.0, 0.75, 0.5, 0.25, 0.0)
_CANDIDATE_CHUNK_SIZE = 2048  # keeps the activations in cache


def shortlist_loss_vjp(outputs: Array, batch: Params) -> Vjp:
    """Return the loss of each shortlist, summed over its answers, and a pullback to the (n, k, 1) `outputs`."""
    xp = namespace(outputs)
    scores = batch["prior"] + outputs[..., 0]  # padding has a prior of MASKED
    negative_scores = xp.where(batch["is_answer"], MASKED, scores)
    negative_weights = softmax(negative_scores)
    log_sum_exp = xp.max(negative_scores, axis=-1) - xp.log(xp.max(negative_weights, axis=-1))
    gaps = xp.where(batch["is_answer"], log_sum_exp[:, None] - scores, MASKED)

    def pullback(g: Array) -> Array:
        d_gaps = g[:, None] * sigmoid(gaps)
        return (xp.sum(d_gaps, axis=-1, keepdims=True) * negative_weights - d_gaps)[..., None]

    return xp.sum(softplus(gaps), axis=-1), pullback


class Reranker(NamedTuple):
    """Networks whose residuals are averaged, and the scale of that average."""

    networks: list[Params]
    residual_scale: float

    def score_candidates(self, features: Array, directed_relations: Ids, prior: Array) -> Array:
        """Return (b, k) scores for (b, k, features), (b,) `directed_relations` and the (b, k) `prior`."""
        residuals = [_compute_residuals(network, features, directed_relations) for network in self.networks]
        return prior + self.residual_scale * np.mean(residuals, axis=0)

    def score_out_of_fold(self, features: Array, directed_relations: Ids, prior: Array, fold_keys: Ids) -> Array:
        """Return `score_candidates` by only the network that was trained without each row's fold, if there is one."""
        scores = np.empty_like(prior)
        for fold, rows in group_indices(fold_keys % _count_folds(len(self.networks)) % len(self.networks)):
            reranker = self._replace(networks=[self.networks[fold]])
            scores[rows] = reranker.score_candidates(features[rows], directed_relations[rows], prior[rows])
        return scores


def _count_folds(network_count: int) -> int:
    return network_count if network_count >= 4 else 8


def _compute_residuals(network: Params, features: Array, directed_relations: Ids) -> Array:
    residuals = np.empty(features.shape[:2], np.float32)
    for rows in iter_chunks(len(features), _CANDIDATE_CHUNK_SIZE, features.shape[1]):
        residuals[rows] = apply_network(network, features[rows], directed_relations[rows])[..., 0]
    return residuals


def fit_reranker(
    backend: Backend,
    examples: RerankerExamples,
    directed_relation_count: int,
    network_count: int,
    epoch_count: int,
    seed: int,
    report: Callable[[float], None],
) -> Reranker:
    """Return a reranker of `network_count` networks, each trained on `examples` for `epoch_count` epochs.

    Each network omits one fold. The residual scale is selected on those folds, so that with too few examples the
    reranker falls back to the prior.
    """
    data = {name: getattr(examples, name) for name in ("features", "directed_relations", "prior", "is_answer")}
    folds = examples.fold_keys % _count_folds(network_count)
    completed_fractions = np.zeros(network_count)
    residuals = np.zeros_like(examples.prior)

    def fit_fold(fold: int) -> Params:
        def report_overall(fraction: float) -> None:
            completed_fractions[fold] = fraction
            report(completed_fractions.mean())

        rows = np.flatnonzero(folds != fold).astype(np.int32)
        network = init_network(examples.features.shape[-1], 1, directed_relation_count, seed + fold)
        if len(rows):
            step_count = int(np.clip(len(rows) * epoch_count // _BATCH_SIZE, 100, 10_000))
            config = OptimizerConfig(step_count, _BATCH_SIZE, 0.005)
            fold_data = data | {"rows": rows}
            network = fit_network(backend, network, shortlist_loss_vjp, fold_data, config, seed + fold, report_overall)
        is_omitted = folds == fold
        inputs = examples.features[is_omitted], examples.directed_relations[is_omitted]
        residuals[is_omitted] = _compute_residuals(network, *inputs)
        return network

    networks = list(map_tasks(fit_fold, range(network_count)))
    is_held_out = folds < network_count

    def evaluate_scale(residual_scale: float) -> float:
        scores = examples.prior[is_held_out] + residual_scale * residuals[is_held_out]
        return sum_reciprocal_ranks(scores, examples.is_answer[is_held_out])

    return Reranker(networks, max(_RESIDUAL_SCALES, key=evaluate_scale))


def sum_reciprocal_ranks(scores: Array, is_answer: Array) -> float:
    """Return the sum of 1 / rank over the answers on (n, k) shortlists."""
    rows, columns = np.nonzero(is_answer)
    negative_scores = np.where(is_answer, -np.inf, scores)[rows]
    positive_scores = scores[rows, columns, None]
    greater_counts = (negative_scores > positive_scores).sum(axis=1)
    tie_counts = (negative_scores == positive_scores).sum(axis=1)
    return float(np.sum(1 / (1 + greater_counts + tie_counts / 2)))
