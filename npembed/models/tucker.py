"""TuckER (Balažević, Allen and Hospedales 2019): RESCAL whose matrices are combinations of one shared core.

    s(h, r, t) = hᵀRt,    R = Σₖ mₖ Wₖ

A relation has only the coefficients m, so the triples of every relation train the core W.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, namespace, outer_like
from npembed.core.options import option
from npembed.models.base import Model, Relation, Weight
from npembed.models.comparators import QueryVector
from npembed.models.rescal import RESCAL


def matrix_vjp(r: Relation) -> Vjp:
    """Return R = Σₖ mₖ Wₖ, of shape (..., dim, dim). With each Wₖ flattened to a row, this is one matrix product."""
    m = r["mix"]
    W = r["core"]
    xp = namespace(m, W)
    flat_W = xp.reshape(W, (W.shape[0], -1))

    def pullback(dR: Array) -> Relation:
        flat_dR = xp.reshape(dR, (*m.shape[:-1], -1))
        dm = flat_dR @ flat_W.mT  # ⟨Wₖ, ∂s/∂R⟩
        flat_dW = outer_like(m, flat_dR, flat_W)  # mₖ ∂s/∂R
        return {"mix": dm, "core": xp.reshape(flat_dW, W.shape)}

    return xp.reshape(m @ flat_W, (*m.shape[:-1], *W.shape[1:])), pullback


@dataclass(frozen=True)
class TuckER(Model):
    """A Tucker decomposition. `r` holds "mix" m (..., relation_dim), and "core" W (relation_dim, dim, dim).

    Args:
        relation_dim: The number of matrices in the core.

    Example:
        >>> import numpy as np
        >>> from npembed.models import TuckER
        >>> h, t = np.array([[1.0, 2], [3, 1]])
        >>> r = {"mix": np.array([2.0, 1]), "core": np.array([np.eye(2), [[0, 1], [0, 0]]])}
        >>> print(TuckER(relation_dim=2).score(h, r, t))
        11.0
    """

    name: ClassVar[str] = "tucker"
    penalties: ClassVar[tuple[str, ...]] = (*Model.penalties, "dura")
    relation_dim: int = option(16, "matrices in the shared core", minimum=1)

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        R, _ = matrix_vjp(r)
        return RESCAL().score(h, R, t)

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        R, pull_R = matrix_vjp(r)
        query_vector, pull_query = RESCAL().tail_query(h, R)

        def pullback(d_query: QueryVector) -> tuple[Array, Relation]:
            dh, dR = pull_query(d_query)
            return dh, pull_R(dR)

        return query_vector, pullback

    def head_query(self, r: Relation, t: Array) -> Vjp:
        R, pull_R = matrix_vjp(r)
        query_vector, pull_query = RESCAL().head_query(R, t)

        def pullback(d_query: QueryVector) -> tuple[Relation, Array]:
            dR, dt = pull_query(d_query)
            return pull_R(dR), dt

        return query_vector, pullback

    def weights(self, dim: int) -> dict[str, Weight]:
        relation_dim = self.relation_dim
        return {
            "mix": Weight((relation_dim,), scale=relation_dim**-0.5, penalised=False),
            # R sums `relation_dim` matrices, and so accumulates the noise of their updates.
            "core": Weight((relation_dim, dim, dim), shared=True, penalised=False, pace=0.1),
        }

    def get_relation_size(self, dim: int) -> int:
        return dim * dim
