"""Penalties on the rows of a triple. Each returns one value per triple, and a pullback to (dh, dr, dt)."""

from collections.abc import Callable

from npembed.core.arrays import Array, Vjp, dot, namespace, sum_like, tree_add
from npembed.core.autodiff import custom_or_autodiff_vjp
from npembed.core.errors import InputError, check_choice
from npembed.models.base import Model, Relation
from npembed.models.comparators import QueryVector

# x -> (the penalty of each coordinate, its derivative)
type _Term = Callable[[Array], tuple[Array, Array]]


def _square(x: Array) -> tuple[Array, Array]:
    return x * x, 2 * x


def _zero(x: Array) -> tuple[Array, Array]:
    zeros = namespace(x).zeros_like(x)
    return zeros, zeros


def _summed_vjp(x: Array, axis_count: int, term: _Term) -> Vjp:
    """Return the sum of `term(x)` over the last `axis_count` axes, and its pullback."""
    xp = namespace(x)
    values, derivatives = term(x)
    total = xp.sum(values, axis=tuple(range(-axis_count, 0)))
    keepdims_shape = total.shape + (1,) * axis_count
    return total, lambda g: xp.reshape(sum_like(g, total), keepdims_shape) * derivatives


def _coordinatewise_vjp(model: Model, h: Array, r: Relation, t: Array, entity_term: _Term, relation_term: _Term) -> Vjp:
    weights = model.weights(h.shape[-1])
    head_penalty, pull_head = _summed_vjp(h, 1, entity_term)
    tail_penalty, pull_tail = _summed_vjp(t, 1, entity_term)
    total = head_penalty + tail_penalty
    pull_weights = {}
    for name, x in model.unpack_weights(r).items():
        term = relation_term if weights[name].penalised else _zero
        weight_penalty, pull_weights[name] = _summed_vjp(x, len(weights[name].shape), term)
        total = total + weight_penalty

    def pullback(g: Array) -> tuple[Array, Relation, Array]:
        dr = model.pack_weights({name: pull(g) for name, pull in pull_weights.items()})
        return pull_head(g), dr, pull_tail(g)

    return total, pullback


def f2_vjp(model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Return ‖h‖² + ‖r‖² + ‖t‖²."""
    return _coordinatewise_vjp(model, h, r, t, _square, _square)


def relation_f2_vjp(model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Return ‖r‖², for use with entities of unit norm."""
    return _coordinatewise_vjp(model, h, r, t, _zero, _square)


def n3_vjp(model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Return Σ|hᵢ|³ + Σ|rᵢ|³ + Σ|tᵢ|³, with the modulus of complex coordinates (Lacroix et al. 2018)."""

    def cube(x: Array) -> tuple[Array, Array]:
        signed_square = model.multiply_by_modulus(x)
        return x * signed_square, 3 * signed_square

    return _coordinatewise_vjp(model, h, r, t, cube, cube)


def dura_vjp(model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Return ‖h‖² + ‖t‖² + ‖Rᵀh‖² + ‖Rt‖² (Zhang, Cai and Wang 2020). Rᵀh and Rt are the two query vectors."""
    tail_query, pull_tail_query = model.tail_query(h, r)
    head_query, pull_head_query = model.head_query(r, t)

    def pullback(g: Array) -> tuple[Array, Relation, Array]:
        def pull_squared_norm(x: Array) -> Array:
            return 2 * sum_like(g[..., None], x[..., :1]) * x

        def pull_query_norm(query: QueryVector) -> QueryVector:
            q, *offsets = query
            return pull_squared_norm(q), *(namespace(q).zeros_like(offset) for offset in offsets)

        dh, dr_from_tail = pull_tail_query(pull_query_norm(tail_query))
        dr_from_head, dt = pull_head_query(pull_query_norm(head_query))
        return dh + pull_squared_norm(h), tree_add(dr_from_tail, dr_from_head), dt + pull_squared_norm(t)

    return sum(dot(x, x) for x in (h, t, tail_query[0], head_query[0])), pullback


def constraints_vjp(model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Return the model's soft constraints."""
    return model.constraints_vjp(h, r, t)


PENALTIES: dict[str, Callable[[Model, Array, Relation, Array], Vjp]] = {
    "f2": f2_vjp,
    "relation-f2": relation_f2_vjp,
    "n3": n3_vjp,
    "dura": dura_vjp,
    "constraints": constraints_vjp,
}


def penalty_vjp(penalty: str | Callable[..., Array], model: Model, h: Array, r: Relation, t: Array) -> Vjp:
    """Evaluate `penalty`, which is a key of `PENALTIES` or a custom function of (h, r, t)."""
    if callable(penalty):
        return custom_or_autodiff_vjp(penalty, h, r, t)
    return PENALTIES[penalty](model, h, r, t)


def check_penalty(model: Model, penalty: str | Callable[..., Array]) -> None:
    """Raise `InputError` unless `penalty` is a function, "none", or one of `model.penalties`."""
    if callable(penalty):
        return
    check_choice("penalty", penalty, ("none", *PENALTIES))
    if penalty not in ("none", *model.penalties):
        raise InputError(
            f"The {penalty} penalty does not apply to {model.name}. Use {', '.join(model.penalties)} or none."
        )
