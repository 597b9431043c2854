"""NTN, the neural tensor network (Socher, Chen, Manning and Ng 2013): k bilinear forms under a tanh.

    s(h, r, t) = Σᵢ uᵢ tanh aᵢ,    aᵢ = hᵀWᵢt + Aᵢ·h + Cᵢ·t + bᵢ

The paper's V is [A C].
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, inner_vjp, namespace, outer_like, sum_like, vecmat
from npembed.core.options import option
from npembed.models.base import Model, Relation, Weight
from npembed.models.comparators import Comparator, QueryVector


@dataclass(frozen=True)
class TanhLayer(Comparator):
    """s = Σᵢ uᵢ tanh(qᵢ·t + cᵢ) for the query vector (c, u, q₁, …, qₖ)."""

    slices: int

    def vjp(self, query: QueryVector, candidates: Array) -> Vjp:
        xp = namespace(*query, candidates)
        c, u, *q_slices = query
        products, pull_products = zip(*(inner_vjp(q, candidates) for q in q_slices), strict=True)
        hidden = [xp.tanh(product + c[..., i : i + 1]) for i, product in enumerate(products)]

        def pullback(ds: Array) -> tuple[QueryVector, Array]:
            da = [ds * u[..., i : i + 1] * (1 - hidden_i * hidden_i) for i, hidden_i in enumerate(hidden)]
            dq, dt = zip(*(pull(da_i) for pull, da_i in zip(pull_products, da, strict=True)), strict=True)
            dc = xp.stack([xp.sum(da_i, axis=-1) for da_i in da], axis=-1)
            du = xp.stack([dot(ds, hidden_i) for hidden_i in hidden], axis=-1)
            return (sum_like(dc, c), sum_like(du, u), *dq), sum(dt[1:], dt[0])

        return sum(u[..., i : i + 1] * hidden_i for i, hidden_i in enumerate(hidden)), pullback

    def get_floats_per_pair(self, dim: int) -> int:
        return 3 * self.slices

    def rounding(self, query: QueryVector, radius: Array, score: Array, error: float) -> Array:
        c, u, *q_slices = query
        q_norms = namespace(c).stack([dot(q, q) ** 0.5 for q in q_slices], axis=-1)
        return error * dot(abs(u), radius * q_norms + abs(c))


@dataclass(frozen=True)
class NTN(Model):
    """A small neural network for each relation.

    `r` holds "tensor" W (..., k, dim, dim), "head_linear" A and "tail_linear" C (..., k, dim),
    and "bias" b and "output" u (..., k).

    Args:
        slices: k, the number of hidden units.

    Example:
        >>> import numpy as np
        >>> from npembed.models import NTN
        >>> model = NTN(slices=3)
        >>> r = {name: np.ones(weight.shape) for name, weight in model.weights(2).items()}
        >>> print(model.score(np.zeros(2), r, np.zeros(2)).round(4))  # 3 tanh 1
        2.2848
    """

    name: ClassVar[str] = "ntn"
    slices: int = option(4, "hidden units for each relation", minimum=1, maximum=32)

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        query_vector, _ = self.tail_query(h, r)
        return self.comparator.paired_vjp(query_vector, t)[0]  # Σᵢ uᵢ tanh(qᵢ·t + cᵢ)

    @property
    def comparator(self) -> TanhLayer:
        return TanhLayer(self.slices)

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        """Return (c, u, q₁, …, qₖ) such that aᵢ = qᵢ·t + cᵢ: qᵢ = Wᵢᵀh + Cᵢ and cᵢ = Aᵢ·h + bᵢ."""
        xp = namespace(h, *r.values())
        W = xp.unstack(r["tensor"], axis=-3)
        A = r["head_linear"]

        def pullback(d_query: QueryVector) -> tuple[Array, Relation]:
            dc, du, *dq = d_query
            slice_pairs = list(zip(dq, W, strict=True))
            dh = sum((vecmat(dq_i, W_i.mT) for dq_i, W_i in slice_pairs), vecmat(dc, A))
            return sum_like(dh, h), {
                "tensor": xp.stack([outer_like(h, dq_i, W_i) for dq_i, W_i in slice_pairs], axis=-3),
                "head_linear": outer_like(dc, h, A),
                "tail_linear": sum_like(xp.stack(dq, axis=-2), r["tail_linear"]),
                "bias": sum_like(dc, r["bias"]),
                "output": du,
            }

        q_slices = [vecmat(h, W_i) + r["tail_linear"][..., i, :] for i, W_i in enumerate(W)]
        return (vecmat(h, A.mT) + r["bias"], r["output"], *q_slices), pullback

    def mirror(self, r: Relation) -> Relation:
        return {
            **r,
            "tensor": r["tensor"].mT,
            "head_linear": r["tail_linear"],
            "tail_linear": r["head_linear"],
        }

    def weights(self, dim: int) -> dict[str, Weight]:
        k = self.slices
        return {
            "tensor": Weight((k, dim, dim)),
            "head_linear": Weight((k, dim)),
            "tail_linear": Weight((k, dim)),
            "bias": Weight((k,), penalised=False),
            "output": Weight((k,), scale=1.0, penalised=False),
        }
