"""LFM, the latent factor model (Jenatton, Le Roux, Bordes and Obozinski 2012).

    s(h, r, t) = yᵀRy′ + hᵀRz + z′ᵀRt + hᵀRt,    R = Σₐ αₐ uₐvₐᵀ

A relation has only the coefficients α of a shared dictionary of rank-one matrices. y, y′, z and z′ are shared too.
R is never built: with uₐ and vₐ as the rows of U and V, xᵀRx′ = Σₐ αₐ (Ux)ₐ (Vx′)ₐ.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, outer_like, sum_like
from npembed.core.options import option
from npembed.models.base import Model, Relation, Weight
from npembed.models.comparators import QueryVector
from npembed.models.geometry import project_l1_ball, project_l2_ball

_SHARED_VECTOR_NAMES = ("left_unigram", "right_unigram", "left_bigram", "right_bigram")  # y, y′, z′ and z


@dataclass(frozen=True)
class LFM(Model):
    """Relations as sparse combinations of shared rank-one matrices.

    `r` holds "mix" α (..., atoms), and these with no leading axes: "left" U and "right" V (atoms, dim),
    "left_unigram" y, "right_unigram" y′, "left_bigram" z′ and "right_bigram" z (dim,).

    Args:
        atoms: The number of matrices in the dictionary.
        radius: After each step α is projected on the L1 ball of this radius, and all vectors on the unit ball.

    Example:
        >>> import numpy as np
        >>> from npembed.models import LFM
        >>> model = LFM(atoms=3)
        >>> r = {name: np.ones(weight.shape) for name, weight in model.weights(2).items()}
        >>> print(model.score(np.ones(2), r, np.ones(2)))
        48.0
    """

    name: ClassVar[str] = "lfm"
    atoms: int = option(256, "rank-one matrices in the shared dictionary", minimum=1)
    radius: float = option(
        1000.0, "the maximum L1 norm of a relation's coefficients", minimum=1e-30, accepts=lambda x: x == float("inf")
    )

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        (q, c), _ = self.tail_query(h, r)
        return dot(q, t) + c[..., 0]

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        """Return (q, c) such that s = q·t + c: q = Rᵀ(h + z′) and c = yᵀRy′ + hᵀRz."""
        alpha = r["mix"]
        U = r["left"]
        V = r["right"]
        y, y_prime, z_prime, z = (r[name] for name in _SHARED_VECTOR_NAMES)
        # Each vector's product with every atom.
        uh = h @ U.mT
        uy = U @ y
        uz = U @ z_prime
        vy = V @ y_prime
        vz = V @ z
        q_coefficients = alpha * (uh + uz)  # q = Vᵀ q_coefficients
        c_terms = uy * vy + uh * vz  # c = α · c_terms

        def pullback(d_query: QueryVector) -> tuple[Array, Relation]:
            dq, dc = d_query
            d_q_coefficients = dq @ V.mT
            d_c_terms = dc * alpha
            d_uh = sum_like(d_q_coefficients * alpha + d_c_terms * vz, uh)
            d_uy = sum_like(d_c_terms * vy, uy)
            d_uz = sum_like(d_q_coefficients * alpha, uz)
            d_vy = sum_like(d_c_terms * uy, vy)
            d_vz = sum_like(d_c_terms * uh, vz)
            return d_uh @ U, {
                "mix": sum_like(d_q_coefficients * (uh + uz) + dc * c_terms, alpha),
                "left": outer_like(d_uh, h, U) + d_uy[:, None] * y + d_uz[:, None] * z_prime,
                "right": outer_like(q_coefficients, dq, V) + d_vy[:, None] * y_prime + d_vz[:, None] * z,
                "left_unigram": d_uy @ U,
                "right_unigram": d_vy @ V,
                "left_bigram": d_uz @ U,
                "right_bigram": d_vz @ V,
            }

        return (q_coefficients @ V, dot(alpha, c_terms)[..., None]), pullback

    def mirror(self, r: Relation) -> Relation:
        mirrored = dict(r)
        for suffix in ("", "_unigram", "_bigram"):
            mirrored["left" + suffix] = r["right" + suffix]
            mirrored["right" + suffix] = r["left" + suffix]
        return mirrored

    def weights(self, dim: int) -> dict[str, Weight]:
        dictionary = Weight((self.atoms, dim), shared=True, scale=dim**-0.5, penalised=False)
        vectors = dict.fromkeys(_SHARED_VECTOR_NAMES, Weight((dim,), shared=True, penalised=False))
        return {"mix": Weight((self.atoms,)), "left": dictionary, "right": dictionary, **vectors}

    def project(self, name: str, rows: Array) -> Array:
        return project_l1_ball(rows, self.radius) if name == "mix" else project_l2_ball(rows)
