"""The comparator of a model that defines only a score. Its query vector holds the anchor and the relation."""

import math
from dataclasses import dataclass
from typing import Any

from npembed.core.arrays import Array, Tree, Vjp, get_device, namespace, sum_like
from npembed.models.comparators import Comparator, QueryVector


@dataclass(frozen=True)
class PairwiseComparator(Comparator):
    """Calls `model.vjp` on every pair of a query and a candidate, by broadcasting.

    The query vector is (the anchor, each weight flattened). If queries can predict either side, a last part is 1
    where the query predicts the head.
    """

    model: Any

    def query_vjp(self, anchor: Array, r: Tree, predicts_head: Array | None = None) -> Vjp:
        """Return the query vector, and its pullback to (d_anchor, dr). `predicts_head` has no trailing axis."""
        xp = namespace(anchor)
        weights = self.model.weights(anchor.shape[-1])
        arrays = self.model.unpack_weights(r)
        query_vector = [anchor]
        for name, weight in weights.items():
            leading_shape = arrays[name].shape[: arrays[name].ndim - len(weight.shape)]
            query_vector.append(xp.reshape(arrays[name], (*leading_shape, math.prod(weight.shape))))
        if predicts_head is not None:
            query_vector.append(xp.astype(predicts_head, anchor.dtype)[..., None])

        def pullback(g: QueryVector) -> tuple[Array, Tree]:
            dr = {name: xp.reshape(d_part, arrays[name].shape) for name, d_part in zip(weights, g[1:], strict=False)}
            return g[0], self.model.pack_weights(dr)

        return tuple(query_vector), pullback

    def vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        xp = namespace(*query, candidates)
        weights = self.model.weights(candidates.shape[-1])
        parts = dict(zip(weights, query[1:], strict=False))
        side_flags = query[1 + len(weights) :]

        anchor = query[0][..., None, :]  # (..., m, 1, dim)
        targets = candidates[..., None, :, :]  # (..., 1, n, dim)
        r = {name: _unflatten(parts[name], weight.shape, weight.shared) for name, weight in weights.items()}

        def orient_pair(a: Array, b: Array) -> tuple[Array, Array]:
            """Convert (anchor, candidate) to (head, tail), or the reverse."""
            if not side_flags:
                return a, b
            predicts_head = side_flags[0][..., None, :] > 0
            return xp.where(predicts_head, b, a), xp.where(predicts_head, a, b)

        h, t = orient_pair(anchor, targets)
        scores, pull_scores = self.model.vjp(h, self.model.pack_weights(r), t)

        def pullback(g: Array) -> tuple[QueryVector, Array]:
            dh, dr, dt = pull_scores(g)
            d_anchor, d_targets = orient_pair(dh, dt)
            d_query = [sum_like(d_anchor, anchor)[..., 0, :]]
            for name, weight in weights.items():
                d_query.append(_flatten_like(self.model.unpack_weights(dr)[name], parts[name], weight.shared))
            d_query += [xp.zeros_like(flag) for flag in side_flags]
            return tuple(d_query), sum_like(d_targets, targets)[..., 0, :, :]

        return scores, pullback

    def get_floats_per_pair(self, dim: int) -> int:
        return 4 * dim


def _unflatten(part: Array, shape: tuple[int, ...], is_shared: bool) -> Array:
    """Restore the `shape` of a weight, with an axis for candidates. A shared weight may be repeated for every query."""
    xp = namespace(part)
    if is_shared:
        return xp.reshape(xp.reshape(part, (-1, part.shape[-1]))[0, :], shape)
    return xp.reshape(part, (*part.shape[:-1], 1, *shape))


def _flatten_like(gradient: Array, part: Array, is_shared: bool) -> Array:
    """Pull `gradient` back through `_unflatten`, which reads only the first copy of a shared weight."""
    xp = namespace(gradient)
    if is_shared:
        is_first = xp.arange(math.prod(part.shape[:-1]), device=get_device(part)) == 0
        gradient = xp.where(is_first[:, None], xp.reshape(gradient, (-1,)), 0.0)
    return xp.reshape(gradient, part.shape)
