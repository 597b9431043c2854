"""The loss of a batch and its gradient, for any model and either backend.

B stands for the batch's two leading axes, (groups, group_size). Read `Objective.compute_gradients` from top to bottom:
gather the vectors, make the query vector, rank the answer among negatives, add the penalty and relation prediction,
and pull back.
"""

import sys
from dataclasses import dataclass

from npembed.core import losses, random
from npembed.core.arrays import Array, Tree, Vjp, sum_like, tree_add, tree_leaves, tree_map
from npembed.core.backend import Backend, Rows
from npembed.core.updates import Gradient, Params, densify_gradient
from npembed.functional.backends import infer_backend
from npembed.functional.config import Hyperparams, LossConfig
from npembed.functional.contrastive_loss import ContrastiveLoss
from npembed.functional.parameters import count_relations, transform_entities
from npembed.functional.query_vectors import query_vector_vjp, swap_ends
from npembed.functional.sampling import Batch, use_reciprocal_relations
from npembed.models.base import Model, Relation
from npembed.models.comparators import Dot, QueryVector
from npembed.models.penalties import check_penalty, penalty_vjp


def compute_loss(model: Model, config: LossConfig, params: Params, batch: Batch, hyperparams: Hyperparams) -> Array:
    """Return the scalar loss of a batch: the ranking loss, plus the penalty and any relation prediction.

    `jax.grad` of it equals the gradients of `compute_loss_and_gradients`. It runs that function, whose unused
    gradients `jax.jit` removes.

    Args:
        model: The scoring model.
        config: The structure of the loss.
        params: The arrays of `init_params`.
        batch: From `sample_batch`.
        hyperparams: The numbers of the loss.

    Example:
        >>> import numpy as np
        >>> from npembed import functional, models
        >>> model, config = models.DistMult(), functional.LossConfig(negatives="all")
        >>> params = functional.init_params(model, config, 0, entity_count=10, relation_count=1, dim=4)
        >>> triples = np.array([[0, 0, 1]])
        >>> batch = functional.sample_batch(config, functional.make_key(0), 0, triples, batch_size=2, entity_count=10)
        >>> print(f"{functional.compute_loss(model, config, params, batch, functional.Hyperparams()):.3f}")  # log 10
        2.303
    """
    return compute_loss_and_gradients(model, config, params, batch, hyperparams, sparse=True)[0]


def compute_loss_and_gradients(
    model: Model, config: LossConfig, params: Params, batch: Batch, hyperparams: Hyperparams, *, sparse: bool = False
) -> tuple[Array, Params]:
    """Return the scalar loss of a batch and its analytic gradients, from the pullbacks. NumPy needs no JAX for them.

    Args:
        model: As for `compute_loss`, as `config`, `params`, `batch` and `hyperparams` are.
        sparse: Give each gradient as a list of parts to be summed, without allocating a table. A part is an array of
            the parameter's shape, or a named tuple `(ids, values)` of rows, whose ids may repeat.

    Returns:
        The loss, and a gradient for each of `params`.

    Raises:
        InputError: If the model does not support the penalty of `config`.

    Example:
        >>> import numpy as np
        >>> from npembed import functional, models
        >>> model, config = models.TransE(), functional.LossConfig(negatives=4)
        >>> params = functional.init_params(model, config, 0, entity_count=10, relation_count=1, dim=4)
        >>> triples = np.array([[0, 0, 1]])
        >>> batch = functional.sample_batch(config, functional.make_key(0), 0, triples, batch_size=2, entity_count=10)
        >>> _, gradients = functional.compute_loss_and_gradients(model, config, params, batch, functional.Hyperparams())
        >>> gradients["entity"].shape
        (10, 4)
    """
    check_penalty(model, config.penalty)
    backend = infer_backend(*tree_leaves((params, batch, hyperparams)))
    xp = backend.xp
    params, batch = tree_map(xp.asarray, (params, batch))
    dtype = params["entity"].dtype
    hyperparams = tree_map(lambda value: xp.asarray(value, dtype=dtype), hyperparams)
    batch = batch._replace(
        loss_weight=xp.astype(batch.loss_weight, dtype), triple_weight=xp.astype(batch.triple_weight, dtype)
    )
    if config.reciprocal:
        batch = use_reciprocal_relations(batch, count_relations(model, params))
    objective = Objective(backend, model, config, hyperparams, entity_count=params["entity"].shape[0])
    loss_terms, gradients = objective.compute_gradients(params, batch)
    if not sparse:
        gradients = {name: densify_gradient(backend, gradients[name], param) for name, param in params.items()}
    return xp.sum(loss_terms), gradients


@dataclass(frozen=True)
class Objective:
    """Ranking loss + penalty + relation prediction. `npembed.train` gives it a chunk size and a padded table."""

    backend: Backend
    model: Model
    config: LossConfig
    hyperparams: Hyperparams
    entity_count: int
    queries_per_chunk: int = sys.maxsize

    def compute_gradients(self, params: Params, batch: Batch) -> tuple[Array, dict[str, Gradient]]:
        """Return the (B,) terms of the loss, and its gradient for each of `params` as a list of parts."""
        backend = self.backend
        model = self.model
        has_penalty = self.config.penalty != "none"
        predicts_relations = self.hyperparams.relation_prediction is not None
        table = params["entity"]  # (entities, dim)
        weights = model.weights(table.shape[1])
        anchor = transform_entities(self.config, backend.take(table, batch.anchor))  # (B, dim)
        answer = transform_entities(self.config, backend.take(table, batch.answer))  # (B, dim)
        relation_rows = {
            name: params[name] if weight.shared else backend.take(params[name], batch.relation)
            for name, weight in weights.items()
        }
        r = model.pack_weights(relation_rows)  # (groups, 1, ...)

        query_vector, pull_query_vector = self._query_vector_vjp(anchor, r, batch)  # parts of (B, ·)
        loss, d_inputs, d_negatives = self._rank_answers(query_vector, anchor, answer, table, batch)
        d_query_vector, d_anchor, d_answer = d_inputs
        through_query, dr = pull_query_vector(backend.add_optimization_barrier(d_query_vector))
        d_ends = (through_query if d_anchor is None else through_query + d_anchor, d_answer)

        if has_penalty or predicts_relations:
            h, t = swap_ends(batch.predicts_head, (anchor, answer))
        if has_penalty:
            scale = self.hyperparams.penalty_weight * batch.triple_weight  # (B,)
            penalty, pull_penalty = penalty_vjp(self.config.penalty, model, h, r, t)
            dh, dr_penalty, dt = pull_penalty(sum_like(scale, penalty))
            loss = loss + scale * penalty
            d_ends = tree_add(d_ends, swap_ends(batch.predicts_head, (dh, dt)))
            dr = tree_add(dr, dr_penalty)

        gradients: dict[str, Gradient] = {
            name: [d if weights[name].shared else Rows(batch.relation, d)]
            for name, d in model.unpack_weights(dr).items()
        }
        if predicts_relations:
            all_relations = model.pack_weights({name: params[name] for name in weights})
            relation_loss, (dh, d_all_relations, dt) = self._predict_relations(h, all_relations, t, batch)
            loss = loss + relation_loss
            d_ends = tree_add(d_ends, swap_ends(batch.predicts_head, (dh, dt)))
            gradients = {name: [*gradients[name], d] for name, d in model.unpack_weights(d_all_relations).items()}

        d_entities = [Rows(batch.anchor, d_ends[0]), Rows(batch.answer, d_ends[1]), d_negatives]
        if self.config.tanh_entities:
            d_entities = [self._pull_back_tanh(table, part) for part in d_entities]
        return loss, gradients | {"entity": d_entities}

    def _query_vector_vjp(self, anchor: Array, r: Relation, batch: Batch) -> Vjp:
        """Return the query vector with dropout on `anchor`, and on the result too if it enters a dot product."""
        rate = self.hyperparams.dropout
        if rate is None:
            return query_vector_vjp(self.backend, self.model, anchor, r, batch.predicts_head)

        def sample_mask(stream: str, like: Array) -> Array:
            draws = random.sample_uniform(random.fold_in(batch.dropout_key, stream), like.shape)[0, ...]
            return self.backend.xp.astype(draws >= rate, like.dtype) / (1 - rate)

        input_mask = sample_mask("given", anchor)
        parts, pull_parts = query_vector_vjp(self.backend, self.model, input_mask * anchor, r, batch.predicts_head)
        output_mask = sample_mask("query", parts[0]) if isinstance(self.model.comparator, Dot) else 1.0

        def pullback(g: QueryVector) -> tuple[Array, Relation]:
            d_masked_anchor, dr = pull_parts((output_mask * g[0], *g[1:]))
            return input_mask * d_masked_anchor, dr

        return (output_mask * parts[0], *parts[1:]), pullback

    def _rank_answers(
        self, query_vector: QueryVector, anchor: Array, answer: Array, table: Array, batch: Batch
    ) -> tuple[Array, tuple[QueryVector, Array | None, Array], Rows | Array]:
        """Return the (B,) ranking loss, its gradients at the first three arguments, and that at the negatives.

        A self negative counts the score s″ of (x, r, x), the hardest negative of a symmetric relation, in every step.
        With m = log(eˢ + eˢ″), the loss is then m − s plus the usual loss of m.
        """
        comparator = self.model.comparator
        scores, pull_answer_scores = comparator.paired_vjp(query_vector, answer)  # (B,)
        if self.config.scores_anchor_separately:
            self_scores, pull_self_scores = comparator.paired_vjp(query_vector, anchor)
            self_scores = self.backend.xp.where(batch.anchor == batch.answer, losses.MASKED, self_scores)
            gap, pull_gap = losses.softmax_vjp(scores, self_scores[..., None])
            scores = scores + gap
        contrastive_loss = ContrastiveLoss(
            self.backend, comparator, self.config, self.hyperparams, table, self.entity_count, self.queries_per_chunk
        )
        loss, d_scores, d_query_vector, d_negatives = contrastive_loss.compute_gradients(scores, query_vector, batch)
        d_anchor = None
        if self.config.scores_anchor_separately:
            through_gap, d_self_scores = pull_gap(d_scores + batch.loss_weight)
            through_self, d_anchor = pull_self_scores(d_self_scores[..., 0])
            loss = loss + batch.loss_weight * gap
            d_scores = d_scores + through_gap
            d_query_vector = tree_add(d_query_vector, through_self)
        through_answer, d_answer = pull_answer_scores(d_scores)
        return loss, (tree_add(d_query_vector, through_answer), d_anchor, d_answer), d_negatives

    def _predict_relations(self, h: Array, all_relations: Relation, t: Array, batch: Batch) -> tuple[Array, Tree]:
        """Return the weighted cross-entropy of each triple's relation among all, and its (dh, d_all_relations, dt)."""
        xp = self.backend.xp
        batch_shape = batch.triple_weight.shape
        flat_h = xp.reshape(h, (-1, h.shape[-1]))
        flat_t = xp.reshape(t, (-1, t.shape[-1]))
        labels = xp.reshape(xp.broadcast_to(batch.relation, batch_shape), (-1,))
        weight = xp.reshape(self.hyperparams.relation_prediction * batch.triple_weight, (-1,))
        scores, pull_scores = self.model.relations_vjp(flat_h, all_relations, flat_t)
        loss, pull_loss = losses.cross_entropy_vjp(scores, labels)
        dh, d_all_relations, dt = pull_scores(pull_loss(weight))
        gradients = xp.reshape(dh, h.shape), d_all_relations, xp.reshape(dt, t.shape)
        return xp.reshape(weight * loss, batch_shape), gradients

    def _pull_back_tanh(self, table: Array, part: Rows | Array) -> Rows | Array:
        """Return a part of the gradient at the entity vectors as one at `table`, whose tanh they are."""
        if isinstance(part, Rows):
            return Rows(part.ids, self._pull_back_tanh(self.backend.take(table, part.ids), part.values))
        vectors = transform_entities(self.config, table)
        return part * (1 - vectors * vectors)
