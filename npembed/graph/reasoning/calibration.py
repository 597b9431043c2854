"""Calibration: from the reranker's scores s and the prior p to the probability that a triple is a held-out fact.

A softmax says which candidate is the answer if there is one. A first estimate of the number of answers is
m = (known answers + 0.2) · the relation's held-out facts per training fact. A network reads the query's best
candidate, and corrects that with two slopes α and γ, two offsets β and δ, and a limit λ. With N entities,

    not on the shortlist:   w(c) = m / N · exp(δ) · (N exp p(c))^γ
    on the shortlist:       w(c) = m · exp(β) · softmax(s)(c)^α + the largest w of those not on it
    odds(c) = 1 / (1 / w(c) + exp(−λ))

The limit is needed because even a certain fact may be missing from the held-out facts too.
The slopes are positive, so the order within a query is the reranker's, followed by the prior's.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, Ids, Vjp, namespace, sigmoid, softplus
from npembed.core.chunking import iter_chunks
from npembed.core.losses import MASKED
from npembed.core.updates import Params
from npembed.graph.reasoning.features import CandidateBatch
from npembed.graph.reasoning.network import apply_network
from npembed.graph.reasoning.shortlists import Shortlists

_SLOPE_SCALE = 0.2  # keeps the first steps from moving a slope as far as an offset
_MAX_RESTORED_PROBABILITY = 0.9
_TIE_BREAK = 1e-6
_MAX_CACHED_FLOATS = 2**16


def log_odds_vjp(outputs: Array, inputs: Params) -> Vjp:
    """Return the log-odds of k listed and then j unlisted candidates, (n, k + j), and the pullback to `outputs`.

    `outputs` is (n, 1, 5). `inputs` has "log_softmax" (n, k), "centered_prior" (n, j), and the columns of
    `describe_unlisted`, "log_answer_count" and "log_entity_count", which are (n, 1).
    """
    xp = namespace(outputs)
    listed_slope = xp.exp(_SLOPE_SCALE * outputs[..., 0])
    listed_offset = outputs[..., 1] + inputs["log_answer_count"]
    unlisted_slope = xp.exp(_SLOPE_SCALE * outputs[..., 2])
    unlisted_offset = outputs[..., 3] + inputs["log_answer_count"] - inputs["log_entity_count"]

    unlisted = unlisted_slope * inputs["centered_prior"] + unlisted_offset
    floor = unlisted_slope * inputs["max_centered_prior"] + unlisted_offset + inputs["floor_mask"]
    reranked = listed_slope * inputs["log_softmax"] + listed_offset
    listed = xp.logaddexp(reranked, floor)
    unlimited = xp.concat([listed, unlisted], axis=-1)
    log_odds = -xp.logaddexp(-unlimited, -outputs[..., 4])

    def pullback(g: Array) -> Array:
        def sum_columns(x: Array) -> Array:
            return xp.sum(x, axis=-1, keepdims=True)

        d_unlimited = g * xp.exp(log_odds - unlimited)
        d_listed = d_unlimited[:, : listed.shape[1]]
        d_unlisted = d_unlimited[:, listed.shape[1] :]
        d_reranked = d_listed * xp.exp(reranked - listed)
        d_floor = sum_columns(d_listed - d_reranked)
        d_listed_slope = sum_columns(d_reranked * inputs["log_softmax"])
        d_unlisted_slope = sum_columns(d_unlisted * inputs["centered_prior"]) + d_floor * inputs["max_centered_prior"]
        d_outputs = [
            _SLOPE_SCALE * listed_slope * d_listed_slope,
            sum_columns(d_reranked),
            _SLOPE_SCALE * unlisted_slope * d_unlisted_slope,
            sum_columns(d_unlisted) + d_floor,
            sum_columns(g - d_unlimited),
        ]
        return xp.stack(d_outputs, axis=-1)

    return log_odds, pullback


def calibration_loss_vjp(outputs: Array, batch: Params) -> Vjp:
    """Return each query's logistic loss over bins of "sizes" candidates with "answer_counts", and a pullback."""
    xp = namespace(outputs)
    log_odds, pull_log_odds = log_odds_vjp(outputs, batch)
    losses = xp.sum(batch["sizes"] * softplus(log_odds) - batch["answer_counts"] * log_odds, axis=-1)
    return losses, lambda g: pull_log_odds(g[:, None] * (batch["sizes"] * sigmoid(log_odds) - batch["answer_counts"]))


def describe_queries(
    shortlists: Shortlists, features: Array, prior: Array, scores: Array, relative_rates: Array
) -> Array:
    """Return the network's (n, 1, inputs): each query's best candidate, and how the reranker scored it."""
    best = shortlists.find_best_slots(scores)
    log_softmax = shortlists.compute_log_softmax(scores).take(best)
    correction = np.clip((scores.take(best) - prior.take(best)) / 4, -10, 10)
    summary = np.stack([log_softmax, correction, np.log(relative_rates) / 3], axis=1)
    return np.concatenate([features.reshape(-1, features.shape[-1])[best], summary], 1, dtype=np.float32)[:, None]


def estimate_log_answer_count(known_count: Array, rate: Array) -> Array:
    """Return log m, for queries with `known_count` answers in train."""
    return np.log((known_count + 0.2) * rate)


def describe_unlisted(max_unlisted_prior: Array, entity_count: int) -> Params:
    """Return the inputs of `log_odds_vjp` that follow from (n, 1) priors, which are −∞ if every entity is listed."""
    has_unlisted = max_unlisted_prior > -np.inf
    return {
        "max_centered_prior": np.where(has_unlisted, max_unlisted_prior + math.log(entity_count), 0),
        "floor_mask": np.where(has_unlisted, 0, MASKED),
        "log_entity_count": np.full(has_unlisted.shape, math.log(entity_count)),
    }


def restore_holdout(log_odds: Array, restored_ratio: Array) -> Array:
    """Return `log_odds` for a graph that has regained `restored_ratio` held-out facts per validation triple.

    Those facts no longer compete with the missing ones, so a probability q becomes q / (1 − ratio · q).
    """
    log_probability = -softplus(-log_odds)
    probability = np.exp(log_probability)
    restored = log_probability - np.log(np.maximum(1 - restored_ratio * probability, 1e-9))
    # A rule's true exceptions look like its missing facts, so the result stays below 1, and keeps its order.
    limit = np.log(_MAX_RESTORED_PROBABILITY + (1 - _MAX_RESTORED_PROBABILITY - 1e-9) * probability)
    restored = np.minimum(restored, limit)
    return restored - np.log(-np.expm1(restored))


class Candidates(NamedTuple):
    """The (m, j) candidates whose log-odds are requested, for m `rows` of a `CandidateBatch`."""

    rows: Ids
    unlisted_prior: Array  # finite; any value for a listed candidate
    listed_cells: Ids  # the flat indices of the listed candidates, in (m, j)
    slots: Ids  # of those


@dataclass(frozen=True)
class Calibrator:
    """Networks whose outputs are averaged, and arrays with an entry for each directed relation."""

    networks: list[Params]
    rates: Array  # held-out facts per training fact
    offsets: Array  # added to log m
    restored_ratios: Array  # see `restore_holdout`

    def _compute_outputs(self, batch: CandidateBatch, scores: Array) -> tuple[Array, Array]:
        """Return the networks' (n, 1, outputs) and each query's (n, 1) log m, given the reranker's `scores`."""
        directed_relations = batch.queries.directed_relations
        rates = self.rates[directed_relations]
        inputs = describe_queries(batch.shortlists, batch.features, batch.prior, scores, rates / self.rates.mean())
        outputs = np.mean([apply_network(network, inputs, np.zeros(len(inputs), int)) for network in self.networks], 0)
        log_answer_count = estimate_log_answer_count(batch.queries.known_counts, rates)
        return outputs.astype(np.float64), (log_answer_count + self.offsets[directed_relations])[:, None]

    def compute_log_odds(self, batch: CandidateBatch, scores: Array, candidates: Candidates) -> Array:
        """Return the (m, j) log-odds of `candidates`, given the reranker's `scores` of the shortlists."""
        entity_count = batch.queries.entity_count
        outputs, log_answer_count = self._compute_outputs(batch, scores)
        max_unlisted_prior = batch.unlisted_prior.max(axis=1, keepdims=True).astype(np.float64)
        query_inputs = describe_unlisted(max_unlisted_prior, entity_count) | {"log_answer_count": log_answer_count}

        def evaluate_formula(rows: Ids, log_softmax: Array, prior: Array) -> Array:
            inputs = {name: array[rows] for name, array in query_inputs.items()}
            inputs |= {"log_softmax": log_softmax, "centered_prior": prior + math.log(entity_count)}
            log_odds = log_odds_vjp(outputs[rows], inputs)[0]
            ratios = self.restored_ratios[batch.queries.directed_relations[rows], None]
            return np.where(ratios > 0, restore_holdout(log_odds, ratios), log_odds) if ratios.any() else log_odds

        log_softmax = batch.shortlists.compute_log_softmax(scores)
        listed = evaluate_formula(batch.shortlists.rows, log_softmax, scores[:, :0])
        listed += _TIE_BREAK / (1 - log_softmax)  # near the floor or the limit, rounding would erase the order
        prior = candidates.unlisted_prior
        log_odds = np.empty(prior.shape)
        for chunk in iter_chunks(len(prior), _MAX_CACHED_FLOATS, prior.shape[1]):
            log_odds[chunk] = evaluate_formula(
                candidates.rows[chunk], prior[chunk, :0], prior[chunk].astype(np.float64)
            )
        log_odds.put(candidates.listed_cells, listed.take(candidates.slots))
        return log_odds


class Format2Calibrator(Calibrator):
    """The calibrator in a file of format 2. It has only α and β, and puts unlisted entities 1 below the others."""

    def compute_log_odds(self, batch: CandidateBatch, scores: Array, candidates: Candidates) -> Array:
        """Return the log-odds of `candidates`, as `Calibrator.compute_log_odds` does."""
        shortlists = batch.shortlists
        outputs, log_answer_count = self._compute_outputs(batch, scores)
        slope, offset = outputs[shortlists.rows].transpose(2, 0, 1)
        listed = np.exp(_SLOPE_SCALE * slope) * shortlists.compute_log_softmax(scores)
        listed += log_answer_count[shortlists.rows] + offset
        shifts = -shortlists.compute_max(-listed) - 1 - np.maximum(batch.unlisted_prior.max(axis=1), -1e6)
        log_odds = candidates.unlisted_prior + shifts[candidates.rows, None]
        log_odds.put(candidates.listed_cells, listed.take(candidates.slots))
        return log_odds
