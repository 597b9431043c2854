"""The functions of `npembed.functional` as a task of the step loop, and the arrays that its sampler reads."""

from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Shape
from npembed.core.backend import Backend
from npembed.core.loop import Task
from npembed.core.updates import Gradient, Params
from npembed.functional.config import Hyperparams
from npembed.functional.objective import Objective
from npembed.functional.sampling import Batch, Sampler, use_reciprocal_relations
from npembed.functional.train_step import constrain_update
from npembed.graph.graph import Graph
from npembed.graph.triples.grouping import describe_groups
from npembed.graph.triples.statistics import compute_degrees, compute_fan_out, compute_frequency_weights
from npembed.models.base import Model


@dataclass(frozen=True)
class EmbeddingTask(Task):
    """Trains `model` on the batches of `sampler`. `data["frozen/<parameter>"]`, if present, masks rows to keep."""

    model: Model
    sampler: Sampler
    dim: int
    relation_count: int
    queries_per_chunk: int

    @property
    def loss_shape(self) -> Shape:
        return self.sampler.group_count, self.sampler.group_size

    def sample_batches(self, backend: Backend, data: Params, key: Array, steps: Array) -> Batch:
        batches = self.sampler.sample_batches(backend, data, key, steps)
        return use_reciprocal_relations(batches, self.relation_count) if self.sampler.config.reciprocal else batches

    def compute_gradients(
        self, backend: Backend, params: Params, batch: Batch, data: Params, hyperparams: Params
    ) -> tuple[Array, dict[str, Gradient]]:
        sampler = self.sampler
        objective = Objective(
            backend,
            self.model,
            sampler.config,
            Hyperparams(**hyperparams),
            sampler.entity_count,
            self.queries_per_chunk,
        )
        return objective.compute_gradients(params, batch)

    def constrain_rows(
        self, backend: Backend, data: Params, name: str, ids: Array | None, old_rows: Array, new_rows: Array
    ) -> Array:
        new_rows = constrain_update(self.model, self.sampler.config, self.dim, name, old_rows, new_rows)
        if (is_frozen := data.get(f"frozen/{name}")) is None:
            return new_rows
        is_frozen = is_frozen if ids is None else backend.take(is_frozen, ids)
        return backend.xp.where(is_frozen[(..., *[None] * (new_rows.ndim - 1))], old_rows, new_rows)


def build_sampler_data(graph: Graph, sampler: Sampler, frequency_weighting: bool, dtype: str) -> Params:
    """Return the arrays that `sampler` reads, from `graph.train`."""
    triples = graph.train
    order = np.argsort(triples[:, 1], kind="stable") if sampler.group_size > 1 else slice(None)
    data = {"triples": triples[order]}
    if "train" in graph.weights:
        data["fact_weight"] = graph.compute_loss_weights()[order]
    if frequency_weighting:
        data["answer_weight"] = compute_frequency_weights(triples, sampler.entity_count).astype(dtype)
    if sampler.popular_negative_count:
        fact_counts = compute_degrees(triples, sampler.entity_count)
        fraction = sampler.popular_negative_count / sampler.config.negative_count
        data["log_q_correction"] = np.log(1 - fraction + fraction * fact_counts / fact_counts.mean()).astype(np.float32)
    if sampler.sampling == "bern":
        tails_per_head, heads_per_tail = compute_fan_out(triples, len(graph.relations))
        data["head_probability"] = (tails_per_head / (tails_per_head + heads_per_tail)).astype(np.float32)
    if sampler.group_size > 1:
        data["groups"] = np.stack(describe_groups(triples[:, 1], sampler.group_size), axis=1).astype(np.int32)
    return data
