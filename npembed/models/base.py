"""The interface of a scoring model. Trainers, rankers and commands use models only through it."""

import inspect
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

from npembed.core.arrays import Array, Shape, Vjp, namespace, tree_map
from npembed.core.autodiff import autodiff_vjp
from npembed.core.errors import InputError
from npembed.core.options import check_options
from npembed.models.comparators import Comparator, Dot, QueryVector
from npembed.models.overriding import bind_to_formula
from npembed.models.pairwise_comparator import PairwiseComparator

# One array if the model's only weight is called "relation", and otherwise a dict of its weights by name.
type Relation = Any

# The methods that can define a model, in order of precedence. A parent's specialized members compute the parent's
# formula, so overriding a method invalidates some of them, and they are reset to `Model`'s generic implementation.
_SPECIALIZED_MEMBERS = {"score", "vjp", "tail_query", "head_query", "relations_vjp", "mirror", "compose"}
_INVALIDATED_MEMBERS: dict[str, set[str]] = {
    "by_tail": {"score"},
    "tail_query": {"score", "vjp"},
    "query": _SPECIALIZED_MEMBERS,
    "vjp": _SPECIALIZED_MEMBERS | {"comparator", "penalties"},
    "score": _SPECIALIZED_MEMBERS | {"comparator", "penalties"},
}
# Through `super()`, each of these methods uses the parent's `_FORMULA_MEMBERS`.
_FORMULA_METHODS = ("score", "vjp", "query", "tail_query")
_FORMULA_MEMBERS = frozenset({*_SPECIALIZED_MEMBERS, "query", "comparator", "defined_by", "name"})


class Weight(NamedTuple):
    """One of a model's arrays, besides the entity table.

    Args:
        shape: Its shape for one relation.
        shared: Whether one copy serves all relations. It then has no leading axes.
        scale: The standard deviation of its initial values, if not the run's `init_scale`.
        penalised: Whether the penalties F2 and N3 apply to it.
        pace: The factor by which training scales the optimizer's updates to it.

    Example:
        >>> from npembed.models import TransH
        >>> TransH().weights(8)["normal"]
        Weight(shape=(8,), shared=False, scale=1.0, penalised=False, pace=1.0)
    """

    shape: Shape
    shared: bool = False
    scale: float | None = None
    penalised: bool = True
    pace: float = 1.0


@dataclass(frozen=True)
class Model:
    """A scoring function: frozen options with pure methods. h and t are (..., dim), and leading axes broadcast.

    Training and ranking use a query vector and a comparator. The query vector is computed once for (h, r, ?), and the
    comparator scores any number of candidates against it. A subclass defines one of these methods:

        score(h, r, t)      The whole formula. JAX derives its gradient.
        query(h, r)         The query vector for `comparator`, which is much faster. JAX derives its gradient.
        tail_query(h, r)    The query vector and a handwritten pullback. JAX is not required.

    In a subclass of another model, `super().score`, `query`, `tail_query` and `vjp` compute the parent's formula.

    Attributes:
        name: Its name in `train` and in model files. By default, the name of the class.
        penalties: The names of the penalties that apply to it.
        exact_pullback: False for a pullback that deliberately differs from the derivative, and must not be verified.

    Example:
        >>> import numpy as np
        >>> from npembed.models import Model
        >>> class Stretch(Model):
        ...     def query(self, h, r):
        ...         return h * r
        >>> print(Stretch().score(np.array([1.0, 2]), np.array([3.0, 4]), np.array([1.0, 1])))
        11.0
    """

    name: ClassVar[str]
    penalties: ClassVar[tuple[str, ...]] = ("f2", "relation-f2", "n3")
    exact_pullback: ClassVar[bool] = True
    defined_by: ClassVar[str | None] = None  # a key of _INVALIDATED_MEMBERS

    def __init_subclass__(cls) -> None:
        own_members = set(vars(cls))
        if "name" not in own_members:
            cls.name = cls.__name__
        defining_methods = [method for method in _INVALIDATED_MEMBERS if method in own_members]
        invalidated: set[str] = set()
        if defining_methods:
            cls.defined_by = defining_methods[0]
            invalidated = _INVALIDATED_MEMBERS[cls.defined_by]
        elif "comparator" in own_members and cls.defined_by not in ("score", "vjp"):
            invalidated = {"score", "vjp", "relations_vjp"}
        for member in invalidated - own_members:
            setattr(cls, member, vars(Model)[member])
        if "tail_query" in own_members and (cls.query is Model.query or hasattr(cls.query, "is_derived")):
            cls.query = _derive_query(cls)  # type: ignore[method-assign]
        for method in _FORMULA_METHODS:
            if inspect.isfunction(vars(cls).get(method)):
                setattr(cls, method, bind_to_formula(cls, method, _FORMULA_MEMBERS))

    def __post_init__(self) -> None:
        check_options(self)

    # Structure.

    def weights(self, dim: int) -> dict[str, Weight]:
        """Return the arrays that make up `r`, by name. A single array called "relation" is passed as `r` itself."""
        return {"relation": Weight((dim,))}

    @property
    def dim_multiple(self) -> int:
        """The number that `dim` must be a multiple of."""
        return 1

    @property
    def comparator(self) -> Comparator:
        """The function that scores candidates against a query vector. By default, the dot product."""
        return PairwiseComparator(self) if self.defined_by in ("score", "vjp") else Dot()

    # The formula, in its three forms.

    def score(self, h: Array, r: Relation, t: Array) -> Array:
        """Return the score of (h, r, t), of shape (...). Higher is more plausible."""
        return self.vjp(h, r, t)[0]

    def query(self, h: Array, r: Relation) -> Array | QueryVector:
        """Return the query vector for (h, r, ?): an array with one trailing axis, or a tuple of them."""
        raise InputError(f"{self.name} must define query(h, r) or score(h, r, t), but defines neither.")

    def tail_query(self, h: Array, r: Relation) -> Vjp:
        """Return the query vector for (h, r, ?) as a tuple, and its pullback to (dh, dr)."""
        if isinstance(self.comparator, PairwiseComparator):
            return self.comparator.query_vjp(h, r)
        return autodiff_vjp(lambda h, r: _to_tuple(self.query(h, r)), h, r)

    # Derived operations, which a model may override for speed.

    def vjp(self, h: Array, r: Relation, t: Array) -> Vjp:
        """Return the scores, and a pullback from their cotangent to (dh, dr, dt), shaped like the inputs."""
        if self.defined_by == "score":
            return autodiff_vjp(self.score, h, r, t)
        query_vector, pull_query = self.tail_query(h, r)
        scores, pull_scores = self.comparator.paired_vjp(query_vector, t)

        def pullback(g: Array) -> tuple[Array, Relation, Array]:
            d_query, dt = pull_scores(g)
            dh, dr = pull_query(d_query)
            return dh, dr, dt

        return scores, pullback

    def head_query(self, r: Relation, t: Array) -> Vjp:
        """Return the query vector for (?, r, t), and its pullback to (dr, dt)."""
        if isinstance(self.comparator, PairwiseComparator):
            query_vector, pull_query = self.comparator.query_vjp(t, r, predicts_head=namespace(t).ones_like(t[..., 0]))
            return query_vector, lambda g: pull_query(g)[::-1]
        query_vector, pull_query = self.tail_query(t, self.mirror(r))

        def pullback(g: QueryVector) -> tuple[Relation, Array]:
            dt, d_mirrored = pull_query(g)
            return self.mirror(d_mirrored), dt

        return query_vector, pullback

    def score_tails(self, h: Array, r: Relation, tails: Array) -> Array:
        """Score (n, dim) `tails` for a batch of (h, r), giving (batch, n)."""
        query_vector, _ = self.tail_query(h, r)
        return self.comparator.vjp(query_vector, tails)[0]

    def score_heads(self, heads: Array, r: Relation, t: Array) -> Array:
        """Score (n, dim) `heads` for a batch of (r, t), giving (batch, n)."""
        query_vector, _ = self.head_query(r, t)
        return self.comparator.vjp(query_vector, heads)[0]

    def relations_vjp(self, h: Array, relations: Relation, t: Array) -> Vjp:
        """Score n `relations` for (batch, dim) h and t, giving (batch, n) and a pullback to (dh, dr, dt)."""
        # With relations on the first axis, `vecmat` uses one matrix product for all pairs of a relation.
        weights = self.weights(h.shape[-1])
        expanded = {
            name: array if weights[name].shared else array[:, None, ...]
            for name, array in self.unpack_weights(relations).items()
        }
        scores, pull_scores = self.vjp(h[None, ...], self.pack_weights(expanded), t[None, ...])

        def pullback(g: Array) -> tuple[Array, Relation, Array]:
            dh, d_expanded, dt = pull_scores(g.mT)
            dr = tree_map(lambda d, x: namespace(d).reshape(d, x.shape), d_expanded, relations)
            return dh[0, ...], dr, dt[0, ...]

        return scores.mT, pullback

    # Optional members.

    def mirror(self, r: Relation) -> Relation:
        """Return the inverse relation, which scores (t, h) as `r` scores (h, t), by swapping or negating weights."""
        raise InputError(f"{self.name} defines no `mirror` or `head_query`, so it requires reciprocal relations.")

    def compose(self, first: Relation, second: Relation) -> Relation:
        """Return the composition "`first`, then `second`". Rule mining requires it and `mirror`."""
        raise InputError(f"{self.name}'s relations do not compose, so it cannot be used to mine rules.")

    def constraints_vjp(self, h: Array, r: Relation, t: Array) -> Vjp:
        """Return the model-specific penalty of each triple, and its pullback to (dh, dr, dt)."""
        raise InputError(f"{self.name} lists the penalty 'constraints', but has no method constraints_vjp(h, r, t).")

    def multiply_by_modulus(self, x: Array) -> Array:
        """Return x|x|, from which N3 is computed. For a complex model, |x| is the modulus."""
        return x * namespace(x).abs(x)

    def project(self, name: str, rows: Array) -> Array:
        """Project `rows` of the entity table, or of the weight `name`, on their feasible set after a step."""
        return rows

    def canonical(self, name: str, rows: Array) -> Array:
        """Return `rows` of the weight `name` in the form that is exposed and saved. Scores are unchanged."""
        return rows

    def get_relation_size(self, dim: int) -> int:
        """Count the floats that a query reads or builds for its relation. If many, triples are grouped by relation."""
        return sum(math.prod(weight.shape) for weight in self.weights(dim).values() if not weight.shared)

    # Conversions and introspection.

    def pack_weights(self, weights: dict[str, Array]) -> Relation:
        """Build `r` from its `weights` by name."""
        return weights["relation"] if set(weights) == {"relation"} else weights

    def unpack_weights(self, r: Relation) -> dict[str, Array]:
        """Return the weights of `r` by name."""
        return r if isinstance(r, dict) else {"relation": r}

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild this model."""
        return asdict(self)

    @property
    def has_head_query(self) -> bool:
        """Whether `head_query` works without reciprocal relations."""
        is_defined = type(self).head_query is not Model.head_query or type(self).mirror is not Model.mirror
        return is_defined or isinstance(self.comparator, PairwiseComparator)

    @property
    def needs_autodiff(self) -> bool:
        """Whether the model has no handwritten pullback, so that training requires JAX."""
        return self.defined_by in ("score", "query")


def _derive_query(model_class: type[Model]) -> Callable[..., Array | QueryVector]:
    """Return a `query` method that computes the value of `model_class.tail_query`."""

    def query(self: Model, h: Array, r: Relation) -> Array | QueryVector:
        query_vector, _ = model_class.tail_query(self, h, r)
        return query_vector[0] if len(query_vector) == 1 else query_vector

    query.is_derived = True  # type: ignore[attr-defined]
    return query


def _to_tuple(query_vector: Array | QueryVector) -> QueryVector:
    return query_vector if isinstance(query_vector, tuple) else (query_vector,)
