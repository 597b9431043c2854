"""Shortlist the chains whose composed embedding has the highest cosine similarity to the head's."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from npembed.core.arrays import Array, safe_sqrt_rsqrt, tree_map
from npembed.core.chunking import iter_chunks
from npembed.functional.parameters import get_reciprocal_name
from npembed.graph.embedding import Embedding, make_scorer
from npembed.graph.rules.chains import ChainBatch
from npembed.graph.scoring.scorer import check_finite
from npembed.models.base import Model, Relation

_COMPOSITION_CHUNK_SIZE = 2**20
_MAX_BUFFERED_CHAIN_COUNT = 2**18


class ChainShortlist(NamedTuple):
    """Candidate rules, one for each row."""

    bodies: Array  # (n, length)
    heads: Array
    max_support: Array
    similarities: Array


class RelationComposer:
    """Composes directed relations. An inverse uses the model's reciprocal weights, or else `Model.mirror`."""

    def __init__(self, embedding: Embedding) -> None:
        self.model: Model = embedding.model
        params = make_scorer(embedding).params
        weights = self.model.weights(embedding.dim)
        self._shared_params = {name: params[name] for name, weight in weights.items() if weight.shared}
        forward = {name: params[name] for name in weights if name not in self._shared_params}
        if embedding.reciprocal:
            inverse = {name: params[get_reciprocal_name(name)] for name in forward}
        else:
            inverse = self.model.unpack_weights(
                self.model.mirror(self.model.pack_weights(forward | self._shared_params))
            )
        self._relation_params = {
            name: check_finite(np.concatenate([rows, inverse[name]]), f"The parameter {name!r}")
            for name, rows in forward.items()
        }
        self.model.compose(self[0], self[0])  # raises before any work is done if the relations do not compose
        head_vectors = self._flatten_relations(self.model.pack_weights(forward))
        self._head_vectors = head_vectors * _compute_inverse_norms(head_vectors)[:, None]

    def __getitem__(self, directed_relations: Array | int) -> Relation:
        selected = tree_map(lambda rows: rows[directed_relations], self._relation_params)
        return self.model.pack_weights(selected | self._shared_params)

    def _flatten_relations(self, relations: Relation) -> Array:
        params = self.model.unpack_weights(relations)
        parts = [params[name].reshape(len(params[name]), -1) for name in self._relation_params]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def compute_similarities(self, batch: ChainBatch) -> Array:
        """Return the cosine of each composed body with its head. Training fixes no scale, so distances do not work."""
        prefix = reduce(self.model.compose, (self[directed_relation] for directed_relation in batch.prefix))
        last_relations, rows = np.unique(batch.last_relations, return_inverse=True)
        heads, columns = np.unique(batch.heads, return_inverse=True)
        head_vectors = self._head_vectors[heads].T
        cosines = []
        for chunk in iter_chunks(len(last_relations), _COMPOSITION_CHUNK_SIZE, len(head_vectors)):
            composed = self._flatten_relations(self.model.compose(prefix, self[last_relations[chunk]]))
            cosines.append(composed @ head_vectors * _compute_inverse_norms(composed)[:, None])
        return np.concatenate(cosines)[rows, columns]


def _compute_inverse_norms(rows: Array) -> Array:
    return safe_sqrt_rsqrt(np.vecdot(rows, rows))[1]


def shortlist_chains(
    composer: RelationComposer, batches: Iterable[ChainBatch], length: int, quotas: Array
) -> ChainShortlist:
    """Return the `quotas[head]` most similar candidates for each head, in bounded memory."""
    buffer = [ChainShortlist(np.empty((0, length), int), np.empty(0, int), np.empty(0, int), np.empty(0))]
    buffered_count = 0
    for batch in batches:
        bodies = np.empty((len(batch.heads), length), int)
        bodies[:, :-1] = batch.prefix
        bodies[:, -1] = batch.last_relations
        buffer.append(ChainShortlist(bodies, batch.heads, batch.max_support, composer.compute_similarities(batch)))
        buffered_count += len(bodies)
        if buffered_count > _MAX_BUFFERED_CHAIN_COUNT + len(buffer[0].heads):
            buffer = [_select_most_similar(buffer, quotas)]
            buffered_count = 0
    return _select_most_similar(buffer, quotas)


def _select_most_similar(parts: list[ChainShortlist], quotas: Array) -> ChainShortlist:
    merged = ChainShortlist(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((-merged.similarities, merged.heads))
    heads = merged.heads[order]
    selected = order[np.arange(len(heads)) - heads.searchsorted(heads) < quotas[heads]]
    return ChainShortlist(*(column[selected] for column in merged))
