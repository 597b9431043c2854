"""Choose the triples that a reasoner's reranker is trained on.

They must resemble the facts that the graph lacks. `split` holds a fact out with its mirror, which is correct for a
metric. But a reranker that never sees a missing mirror as an answer learns to rank missing mirrors last.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from npembed.core.arrays import Array, Ids, Triples
from npembed.graph.graph import Graph
from npembed.graph.labels import compute_relation_mask
from npembed.graph.splitting import MIN_HOLDOUT_SIZE, make_holdout_error
from npembed.graph.triples.holdout_pool import HoldoutPool
from npembed.graph.triples.redundancy import group_redundant_facts
from npembed.graph.triples.sets import deduplicate_triples, find_triple_indices

_HOLDOUT_FRACTION = 0.1
_MAX_UNVALIDATED_FRACTION = 0.2  # of the training facts, in relations without a validation triple
_MIN_SEPARATED_COUNT = 32  # held-out facts whose mirror stays in train, for a relation that has missing mirrors


def draw_reranker_holdout(graph: Graph, relations: str | Collection[str] | None) -> Graph | None:
    """Return `graph` with a validation split that can train a reranker, or None if `graph.valid` can.

    The split must cover the target `relations` and most of the others. Raise InputError if none can be drawn.
    """
    pooled = np.concatenate([graph.train, graph.valid])
    facts = deduplicate_triples(pooled)
    is_valid = np.arange(len(facts)) >= len(deduplicate_triples(graph.train))
    groups = group_redundant_facts(facts)
    separation_rates = _compute_separation_rates(facts, groups, len(graph.relations))

    is_validated = np.bincount(facts[is_valid, 1], minlength=len(graph.relations)) > 0
    is_redrawn = np.zeros(len(graph.relations), bool)
    has_target = compute_relation_mask(facts[is_valid], graph.relations, relations).any()
    if not has_target or np.mean(~is_validated[facts[:, 1]]) > _MAX_UNVALIDATED_FRACTION:
        is_redrawn |= ~is_validated
    if _is_split_by_group(facts, groups, is_valid, separation_rates > 0):
        is_redrawn |= separation_rates > 0
    if not is_redrawn.any():
        return None

    generator = np.random.default_rng(0)
    is_candidate = is_redrawn[facts[:, 1]]
    is_pooled = ~is_valid | is_candidate
    groups = _separate_groups(groups[is_pooled], separation_rates[facts[is_pooled, 1]], generator)
    pool = HoldoutPool(facts[is_pooled], is_candidate[is_pooled], groups=groups)
    if is_valid.any():
        fraction = is_valid.sum() / is_validated[facts[:, 1]].sum()
    else:
        fraction = _HOLDOUT_FRACTION * (1 + len(graph.test) / len(facts))
    size = min(int(fraction * is_candidate.sum()), pool.compute_max_size() // 4)
    if size < MIN_HOLDOUT_SIZE:
        if is_valid.any():
            return None
        raise make_holdout_error(graph)
    is_held_out = ~is_pooled
    is_held_out[np.flatnonzero(is_pooled)[pool.draw_splits([size], generator)[0]]] = True

    weights = {}
    if "train" in graph.weights:
        pooled_weights = np.concatenate([graph.weights_of("train"), graph.weights_of("valid")])
        weights["train"] = pooled_weights[find_triple_indices(facts[~is_held_out], pooled)]
    return replace(graph, train=facts[~is_held_out], valid=facts[is_held_out], weights=weights)


def _compute_separation_rates(facts: Triples, groups: Ids, relation_count: int) -> Array:
    """Return, for each relation, the fraction of its redundancy groups whose facts are held out independently.

    If every fact has its mirror, the missing facts lack theirs too, and the rate is 0. Otherwise the holdout
    creates about twice as many missing mirrors as the graph has, so that most of them are answers.
    """
    is_loop = facts[:, 0] == facts[:, 2]  # a loop is its own mirror
    relation_ids = facts[~is_loop, 1]
    group_sizes = np.bincount(groups)[groups[~is_loop]]
    max_sizes = np.zeros(relation_count, np.int64)
    np.maximum.at(max_sizes, relation_ids, group_sizes)
    incomplete_counts = np.bincount(relation_ids, group_sizes < max_sizes[relation_ids], relation_count)
    holdout_sizes = _HOLDOUT_FRACTION * np.maximum(np.bincount(relation_ids, minlength=relation_count), 1)
    min_rates = np.minimum(_MIN_SEPARATED_COUNT / holdout_sizes, 0.5)
    return np.where(incomplete_counts > 0, np.clip(2 * incomplete_counts / holdout_sizes, min_rates, 1), 0)


def _is_split_by_group(facts: Triples, groups: Ids, is_valid: Array, is_incomplete: Array) -> bool:
    """Return whether the relations in the mask `is_incomplete` were split as `split` does it, by whole groups.

    A benchmark such as FB15k-237 drops the held-out triples that train implies, and so has far fewer whole groups.
    """
    group_sizes = np.bincount(groups)[groups]
    is_redundant = is_incomplete[facts[:, 1]] & (group_sizes > 1)
    if (is_redundant & is_valid & (np.bincount(groups, is_valid)[groups] < group_sizes)).any():
        return False
    redundant_fractions = np.bincount(facts[:, 1], is_redundant) / np.maximum(np.bincount(facts[:, 1]), 1)
    expected_count = redundant_fractions[facts[is_valid, 1]].sum()
    return bool((is_redundant & is_valid).sum() >= max(0.7 * expected_count, MIN_HOLDOUT_SIZE))


def _separate_groups(groups: Ids, rates: Array, generator: np.random.Generator) -> Ids:
    """Return new group ids, in which a group is separated into single facts with the highest rate of its facts."""
    group_count = int(groups.max()) + 1
    group_rates = np.zeros(group_count)
    np.maximum.at(group_rates, groups, rates)
    is_separated = generator.random(group_count) < group_rates
    keys = np.where(is_separated[groups], group_count + np.arange(len(groups)), groups)
    return np.unique(keys, return_inverse=True)[1]
