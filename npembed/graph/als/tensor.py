"""The 0/1 tensor X as blocks of facts, and the two products that ALS needs. Their cost is linear in the facts."""

from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, namespace
from npembed.core.backend import Backend
from npembed.graph.triples.grouping import group_indices


class SparseTensor(NamedTuple):
    """The facts in a block share a relation, so a block is one matrix product."""

    relation: Array  # (blocks,)
    heads: Array  # (blocks, block_size)
    tails: Array
    values: Array  # (blocks, block_size, 1): a fact's value, or 0 for padding


def build_tensor(facts: Array, values: Array) -> SparseTensor:
    """Return the tensor that has `values`, usually 1, at the distinct triples `facts`."""
    groups = list(group_indices(facts[:, 1]))
    block_size = int(np.clip(len(facts) // (2 * len(groups)), 8, 512))
    rows = np.concatenate(
        [np.pad(indices, (0, -len(indices) % block_size), constant_values=-1) for _, indices in groups]
    )
    rows = rows.reshape(-1, block_size)
    return SparseTensor(
        facts[rows[:, 0], 1], facts[rows, 0], facts[rows, 2], np.where(rows >= 0, values[rows], 0)[..., None]
    )


def sum_neighbors(backend: Backend, tensor: SparseTensor, A: Array, R: Array | None = None) -> Array:
    """Return Σ XₖARₖᵀ + XₖᵀARₖ, shaped like A. Without `R`, every Rₖ is I."""

    def add_block(total: Array, block: tuple[Array, ...]) -> tuple[Array, tuple[()]]:
        relation, heads, tails, values = block
        to_heads = backend.take(A, tails) * values
        to_tails = backend.take(A, heads) * values
        if R is not None:
            to_heads = to_heads @ R[relation].mT
            to_tails = to_tails @ R[relation]
        return backend.add_rows(backend.add_rows(total, heads, to_heads), tails, to_tails), ()

    return backend.scan(add_block, namespace(A).zeros_like(A), tuple(tensor))[0]


def project_tensor(backend: Backend, relation_count: int, tensor: SparseTensor, A: Array) -> Array:
    """Return AᵀXₖA for every k, of shape (relations, dim, dim)."""

    def add_block(cores: Array, block: tuple[Array, ...]) -> tuple[Array, tuple[()]]:
        relation, heads, tails, values = block
        core = (backend.take(A, heads) * values).mT @ backend.take(A, tails)
        return backend.set_rows(cores, relation, cores[relation] + core), ()

    zeros = namespace(A).zeros((relation_count, A.shape[1], A.shape[1]), dtype=A.dtype)
    return backend.scan(add_block, zeros, tuple(tensor))[0]
