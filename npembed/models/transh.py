"""TransH (Wang, Zhang, Feng and Chen 2014): a translation within a hyperplane.

A relation has a translation b and a normal u. With w = u/‖u‖ and the projection Px = x − (w·x)w,

    v = P(h − t) + b,    s(h, r, t) = −‖v‖²

Tails that differ only along w have equal scores, so one head can have many tails.
In the code, `dx` is the gradient at x, and `pull_x` is the pullback of the step that computes x.
"""

from dataclasses import dataclass
from typing import ClassVar

from npembed.core.arrays import Array, Vjp, dot, indicator, namespace, sum_like, unit_vjp
from npembed.core.options import option
from npembed.models.base import Model, Relation, Weight
from npembed.models.comparators import Distance, QueryVector
from npembed.models.geometry import NORMS, norm_vjp, project_hyperplane_vjp


@dataclass(frozen=True)
class TransH(Model):
    """Translations within hyperplanes. `r` is {"translation": b, "normal": u}, both (..., dim).

    Args:
        norm: "squared", "l2" or "l1".
        epsilon: ε, the largest absolute cosine of b and u for which the penalty "constraints" is zero.

    Example:
        >>> import numpy as np
        >>> from npembed.models import TransH
        >>> h, t = np.eye(2)
        >>> r = {"translation": np.array([0.0, 3]), "normal": np.array([2.0, 0])}
        >>> print(TransH().score(h, r, t))
        -4.0
    """

    name: ClassVar[str] = "transh"
    penalties: ClassVar[tuple[str, ...]] = (*Model.penalties, "constraints")
    norm: str = option("squared", "the distance", NORMS)
    epsilon: float = option(1e-3, "the constraints' tolerance for the cosine of a translation and its normal")

    def vjp(self, h: Array, r: Relation, t: Array) -> Vjp:
        b = r["translation"]
        w, pull_w = unit_vjp(r["normal"])
        pz, pull_pz = project_hyperplane_vjp(h - t, w)  # Pz, with z = h − t
        distance, pull_distance = norm_vjp(pz + b, self.norm)  # of v = Pz + b

        def pullback(ds: Array) -> tuple[Array, Relation, Array]:
            g = pull_distance(-ds)  # the gradient at v: −2v for the squared norm
            dz, dw = pull_pz(g)  # Pg, and −(w·g)z − (w·z)g
            dr = {"translation": sum_like(g, b), "normal": pull_w(dw)}
            return sum_like(dz, h), dr, -sum_like(dz, t)

        return -distance, pullback

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        return self.vjp(h, r, t)[0]

    def constraints_vjp(self, h: Array, r: Relation, t: Array) -> Vjp:
        """Return C = [‖h‖² − 1]₊ + [‖t‖² − 1]₊ + [c² − ε²]₊, where c = w·e and e = b/‖b‖, and its pullback."""
        e, pull_e = unit_vjp(r["translation"])
        w, pull_w = unit_vjp(r["normal"])
        c = dot(w, e)
        excesses = dot(h, h) - 1, c * c - self.epsilon**2, dot(t, t) - 1

        def pullback(d_penalty: Array) -> tuple[Array, Relation, Array]:
            def pull_hinge(excess: Array) -> Array:
                return (sum_like(d_penalty, excess) * indicator(excess > 0, excess))[..., None]

            d_head_excess, d_cosine_excess, d_tail_excess = map(pull_hinge, excesses)
            dc = 2 * d_cosine_excess * c[..., None]
            dr = {"translation": pull_e(sum_like(dc * w, e)), "normal": pull_w(sum_like(dc * e, w))}
            return 2 * d_head_excess * h, dr, 2 * d_tail_excess * t

        return sum(namespace(excess).maximum(excess, 0.0) for excess in excesses), pullback

    # For many candidates, v = q − Pt: the query vector q = Ph + b is computed once, and `Distance` does the rest.

    @property
    def comparator(self) -> Distance:
        return Distance(self.norm)

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        b = r["translation"]
        w, pull_w = unit_vjp(r["normal"])
        ph, pull_ph = project_hyperplane_vjp(h, w)

        def pullback(d_query: QueryVector) -> tuple[Array, Relation]:
            dq, dw_direct = d_query
            dh, dw_through_ph = pull_ph(sum_like(dq, ph))
            return dh, {"translation": sum_like(dq, b), "normal": pull_w(dw_through_ph + dw_direct)}

        return (ph + b, w), pullback

    def relations_vjp(self, h: Array, relations: Relation, t: Array) -> Vjp:
        """Score every relation by v = b − P(t − h): (b, w) is the query vector, and t − h is the candidate."""
        w, pull_w = unit_vjp(relations["normal"])
        s, pull_s = self.comparator.vjp((relations["translation"], w), t - h)

        def pullback(ds: Array) -> tuple[Array, Relation, Array]:
            (db, dw), dt = pull_s(ds.mT)
            return -dt, {"translation": db, "normal": pull_w(dw)}, dt

        return s.mT, pullback

    def mirror(self, r: Relation) -> Relation:
        return {"translation": -r["translation"], "normal": r["normal"]}

    def weights(self, dim: int) -> dict[str, Weight]:
        return {"translation": Weight((dim,)), "normal": Weight((dim,), scale=1.0, penalised=False)}

    def canonical(self, name: str, rows: Array) -> Array:
        return unit_vjp(rows)[0] if name == "normal" else rows
