"""Batches and negatives. They are a function of the key and the step, and are computed on the device."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from npembed.core import random
from npembed.core.arrays import Array, tree_map
from npembed.core.backend import Backend
from npembed.core.errors import InputError, check_count
from npembed.core.loop import sample_epoch_indices
from npembed.core.updates import Params
from npembed.functional.backends import infer_backend
from npembed.functional.config import LossConfig
from npembed.functional.parameters import get_reciprocal_ids


class Batch(NamedTuple):
    """A step's queries. Arrays are (groups, group_size), or (groups, 1) where a group shares the value.

    `sample_batch` makes groups of one query. To weight queries, replace `loss_weight` and `triple_weight`.

    Args:
        anchor: The id of each query's given entity.
        relation: The id of its relation.
        answer: The id of the entity to predict.
        predicts_head: Whether that is the triple's head. None if every query predicts a tail.
        negatives: Entity ids: (n,) if they are shared, (queries, n) if not, and None for all entities.
        loss_weight: Each query's factor in the ranking loss. It is 0 for padding.
        triple_weight: Its factor in the penalty and in relation prediction.
        dropout_key: The (1,) key of the step's dropout.
        log_q_correction: For shared negatives that were not sampled uniformly, (n,) log-ratios to uniform, or None.

    Example:
        >>> import numpy as np
        >>> from npembed import functional
        >>> config, key, triples = functional.LossConfig(negatives=8), functional.make_key(0), np.array([[0, 0, 1]])
        >>> batch = functional.sample_batch(config, key, 0, triples, batch_size=2, entity_count=2)
        >>> batch.anchor.shape, batch.negatives.shape
        ((2, 1), (8,))
    """

    anchor: Array
    relation: Array
    answer: Array
    predicts_head: Array | None
    negatives: Array | None
    loss_weight: Array
    triple_weight: Array
    dropout_key: Array
    log_q_correction: Array | None = None


def make_key(seed: int) -> Array:
    """Return the key of `sample_batch` for `seed`, as a NumPy array. For `jax.vmap`, stack those of several seeds.

    Example:
        >>> from npembed import functional
        >>> functional.make_key(7).shape
        (1,)
    """
    return random.make_root_key(check_count("seed", seed, 0))


def sample_batch(
    config: LossConfig, key: Array, step: Array | int, triples: Array, *, batch_size: int, entity_count: int
) -> Batch:
    """Return the batch of a training step. Each epoch has every triple's head query and tail query once, shuffled.

    Args:
        config: Says how many negatives to sample, and whether they are shared.
        key: From `make_key`. One key serves all steps.
        step: The step's index, from 0. An epoch has ⌈2 · len(triples) / batch_size⌉ steps.
        triples: (n, 3) ids of head, relation and tail.
        batch_size: Queries per step.
        entity_count: Negatives are sampled uniformly from the ids below this.

    Returns:
        A `Batch`, which is the same on NumPy and on JAX.

    Raises:
        InputError: If `key` is not from `make_key`, or `triples` is empty or has another shape.

    Example:
        >>> import numpy as np
        >>> from npembed import functional
        >>> config, key, triples = functional.LossConfig(), functional.make_key(0), np.array([[4, 0, 7]])
        >>> batch = functional.sample_batch(config, key, 0, triples, batch_size=2, entity_count=9)
        >>> sorted(batch.answer.ravel().tolist())
        [4, 7]
    """
    if getattr(key, "shape", None) != (1,) or key.dtype != "uint32":
        raise InputError(f"key must come from npembed.functional.make_key(seed), not from jax.random: got {key!r}.")
    backend = infer_backend(key, step, triples)
    xp = backend.xp
    triples = xp.asarray(triples)
    if triples.ndim != 2 or triples.shape[1] != 3 or not triples.shape[0]:
        raise InputError(f"triples must have the shape (n, 3) with n > 0, not {triples.shape}.")
    sampler = Sampler(
        config=config,
        entity_count=check_count("entity_count", entity_count),
        total_group_count=triples.shape[0],
        group_count=check_count("batch_size", batch_size),
        steps_per_epoch=math.ceil(2 * triples.shape[0] / batch_size),
    )
    steps = xp.reshape(xp.asarray(step, dtype=xp.int32), (1,))
    batches = sampler.sample_batches(backend, {"triples": triples}, xp.asarray(key), steps)
    return tree_map(lambda array: array[0, ...], batches)


def use_reciprocal_relations(batch: Batch, relation_count: int) -> Batch:
    """Return `batch` with each head query as a tail query of the reciprocal relation."""
    if batch.predicts_head is None:
        return batch
    xp = infer_backend(batch.relation).xp
    relation = xp.where(batch.predicts_head, get_reciprocal_ids(batch.relation, relation_count), batch.relation)
    return batch._replace(relation=relation, predicts_head=None)


@dataclass(frozen=True)
class Sampler:
    """The shapes of a run's batches.

    A batch is `group_count` groups of `group_size` triples. A group has one relation and predicts one side, so a
    model with a matrix per relation gathers it once per group. With groups of 1 a batch is uniformly random.
    `sampling` is "both" (an epoch predicts each triple's head and its tail), or "uniform" or "bern" (one of them,
    by a fair coin or by the relation's tails per head and heads per tail).

    `data` has "triples". Its optional entries are "groups" for groups larger than 1, "head_probability" per relation
    for "bern", "log_q_correction" per entity for popular negatives, "fact_weight", and "answer_weight" per entity.
    """

    config: LossConfig
    entity_count: int
    total_group_count: int  # in the data
    group_count: int
    steps_per_epoch: int
    group_size: int = 1
    sampling: str = "both"
    popular_negative_count: int = 0  # shared negatives that are sampled by their number of facts

    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> Batch:
        """Return the batches of the (n,) `steps`, stacked along a first axis."""
        xp = backend.xp
        step_keys = random.fold_in(key, steps)
        position = sample_epoch_indices(key, steps, self.steps_per_epoch, self.group_count, xp)[..., None]
        data_pass = position // self.total_group_count  # 0 predicts tails and 1 heads; the rest is padding
        index = position % self.total_group_count
        is_present = data_pass < (2 if self.sampling == "both" else 1)
        if self.group_size > 1:
            start, triple_count, group_index = xp.unstack(backend.take(data["groups"], index), axis=-1)
            epoch_keys = random.fold_in(random.fold_in(key, "groups"), steps // self.steps_per_epoch)
            member = random.permute_grid_index(
                random.fold_in(epoch_keys[:, None, None], 2 * start + data_pass),
                group_index,
                xp.arange(self.group_size),
                -(-triple_count // self.group_size),
                self.group_size,
            )
            index = start + member % triple_count
            is_present = is_present & (member < triple_count)

        head, relation, tail = xp.unstack(backend.take(data["triples"], index), axis=-1)
        relation = relation[..., :1]
        if self.sampling == "both":
            predicts_head = data_pass == 1
        else:
            probability = backend.take(data["head_probability"], relation) if self.sampling == "bern" else 0.5
            predicts_head = (
                random.sample_uniform(random.fold_in(step_keys, "side"), (self.group_count, 1)) < probability
            )
        answer = xp.where(predicts_head, head, tail)

        negatives = self._sample_negatives(backend, data, step_keys) if self.config.negative_count else None
        loss_weight, triple_weight = self._compute_weights(backend, data, is_present, index, answer)
        return Batch(
            anchor=xp.where(predicts_head, tail, head),
            relation=relation,
            answer=answer,
            predicts_head=predicts_head,
            negatives=negatives,
            loss_weight=loss_weight,
            triple_weight=triple_weight,
            dropout_key=random.fold_in(random.fold_in(key, "dropout"), steps)[:, None],
            log_q_correction=backend.take(data["log_q_correction"], negatives) if self.popular_negative_count else None,
        )

    def _sample_negatives(self, backend: Backend, data: Params, step_keys: Array) -> Array:
        """Return random entity ids. A popular one is the head or the tail of a random fact."""
        xp = backend.xp
        keys = random.fold_in(step_keys, "negatives")
        count = self.config.negative_count
        if not self.config.shared_negatives:
            return random.sample_integers(keys, (self.group_count * self.group_size, count), self.entity_count)
        uniform = random.sample_integers(keys, (count - self.popular_negative_count,), self.entity_count)
        if not self.popular_negative_count:
            return uniform
        popular_keys = random.fold_in(step_keys, "popular")
        endpoints = random.sample_integers(popular_keys, (self.popular_negative_count,), 2 * len(data["triples"]))
        facts = backend.take(data["triples"], endpoints // 2)
        popular = xp.where(endpoints % 2 == 0, facts[..., 0], facts[..., 2])
        return xp.concat([uniform, popular], axis=-1)

    def _compute_weights(
        self, backend: Backend, data: Params, is_present: Array, index: Array, answer: Array
    ) -> tuple[Array, Array]:
        """Return the `loss_weight` and the `triple_weight` of the queries of the triples at `index`."""
        xp = backend.xp

        def normalize(weight: Array) -> Array:
            if self.config.reduction == "sum":
                return weight
            return weight / xp.maximum(xp.sum(weight, axis=(1, 2), keepdims=True), 1e-6)

        presence = xp.astype(is_present, backend.dtype)
        loss_weight = triple_weight = normalize(presence)
        if "answer_weight" in data:
            loss_weight = normalize(presence * backend.take(data["answer_weight"], answer))
        if "fact_weight" not in data:
            return loss_weight, triple_weight
        fact_weight = backend.take(data["fact_weight"], index)
        return loss_weight * fact_weight, triple_weight * fact_weight
