"""Mutations of scores and their gradients: the common implementation errors."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from npembed.core.arrays import Array, Tree, dot, tree_map, unit_vjp, vecmat
from npembed.models import (
    ANALOGY,
    NTN,
    RESCAL,
    SEEK,
    ComplEx,
    DistMult,
    HolE,
    Model,
    RotatE,
    TransE,
    TransH,
    complex_numbers,
)
from npembed.models.base import Relation
from npembed.models.geometry import norm_vjp, project_hyperplane_vjp, project_l2_ball
from npembed.models.rotate import rotation_vjp
from npembed.oracle.reference import Formula, Mutant, apply_mutations, enumerate_mutants

Mutation = Callable[[Formula], Formula]


def _normalize_rows(x: Array) -> Array:
    return unit_vjp(x)[0]


def _get_norm_mutations(correct_norm: str) -> dict[str, str]:
    causes = {
        "squared": "the distance is squared, and L2 instead of L1"
        if correct_norm == "l1"
        else "the distance is squared",
        "l2": "the distance is unsquared" if correct_norm == "squared" else "the distance is L2 instead of L1",
        "l1": "the distance is L1 instead of L2",
    }
    return {"" if norm == correct_norm else cause: norm for norm, cause in causes.items()}


def _project_on_hyperplane(x: Array, u: Array) -> Array:
    return project_hyperplane_vjp(x, _normalize_rows(u))[0]


# (h, t, u) -> Ph − Pt
_PROJECTIONS: dict[str, Formula] = {
    "": lambda h, t, u: _project_on_hyperplane(h - t, u),
    "the normal is not normalised": lambda h, t, u: project_hyperplane_vjp(h - t, u)[0],
    "the projection is skipped": lambda h, t, u: h - t,
    "the projection of the head is skipped": lambda h, t, u: h - _project_on_hyperplane(t, u),
    "the projection of the tail is skipped": lambda h, t, u: _project_on_hyperplane(h, u) - t,
    "the projection subtracts the scalar w·x, not the vector (w·x)w": lambda h, t, u: (
        h - t - dot(_normalize_rows(u), h - t)[..., None]
    ),
    "the projection subtracts the scalar u·x, and the normal is not normalised": lambda h, t, u: (
        h - t - dot(u, h - t)[..., None]
    ),
    "the projection multiplies elementwise, with no sum in w·x": lambda h, t, u: (
        (h - t) * (1 - _normalize_rows(u) ** 2)
    ),
    "the projection adds (w·x)w instead of subtracting it": lambda h, t, u: (
        2 * (h - t) - _project_on_hyperplane(h - t, u)
    ),
    "the projection is on the normal, not on the hyperplane": lambda h, t, u: h - t - _project_on_hyperplane(h - t, u),
}
_TRANSLATIONS: dict[str, Formula] = {
    "": lambda d, u: d,
    "the translation is normalised": lambda d, u: _normalize_rows(d),
    "the translation is subtracted": lambda d, u: -d,
    "the translation is projected too": _project_on_hyperplane,
}


def _score_transh(h: Array, r: Relation, t: Array, *, project: Formula, translate: Formula, norm: str) -> Array:
    return -norm_vjp(project(h, t, r["normal"]) + translate(r["translation"], r["normal"]), norm)[0]


_TERMS = ("Re h Re r Re t", "Im h Re r Im t", "Re h Im r Im t", "Im h Im r Re t")


def _score_complex(
    model: Model, h: Array, r: Array, t: Array, *, signs: tuple[int, ...], is_interleaved: bool
) -> Array:
    n = model.count_real_coordinates(h.shape[-1]) if isinstance(model, ANALOGY) else 0
    (a, b), (c, d), (e, f) = (
        (x[..., n::2], x[..., n + 1 :: 2]) if is_interleaved else np.split(x[..., n:], 2, axis=-1) for x in (h, r, t)
    )
    terms = dot(a * c, e), dot(b * c, f), dot(a * d, f), -dot(b * d, e)
    return dot(h[..., :n] * r[..., :n], t[..., :n]) + sum(sign * x for sign, x in zip(signs, terms, strict=True))


def _get_sign_mutations() -> dict[str, tuple[int, ...]]:
    choices: dict[str, tuple[int, ...]] = {"": (1, 1, 1, 1), "the conjugate on t is missing": (1, -1, -1, 1)}
    for signs in itertools.product((1, -1), repeat=4):
        if signs.count(-1) in (1, 2) and signs not in choices.values():
            flipped = " and ".join(f"⟨{term}⟩" for term, sign in zip(_TERMS, signs, strict=True) if sign < 0)
            choices[f"the complex product has a flipped sign on {flipped}"] = signs
    return choices


def _score_rotate(h: Array, r: Array, t: Array, *, to_rotation: Formula, norm: str) -> Array:
    return -norm_vjp(complex_numbers.multiply(h, to_rotation(r)) - t, norm)[0]


def _generate_rotate_mutants(model: RotatE) -> Iterable[Mutant]:
    rotations = {
        "": lambda r: rotation_vjp(r)[0],
        "the relation's coordinates are not scaled to modulus 1": np.positive,
    }
    norms = {cause: "moduli" if norm == "l1" else norm for cause, norm in _get_norm_mutations(model.norm).items()}
    norms["it sums the sizes of real and imaginary parts, not the moduli"] = "l1"
    return enumerate_mutants(_score_rotate, to_rotation=rotations, norm=norms)


def _score_unsigned_seek(model: SEEK, h: Array, r: Array, t: Array) -> Array:
    k = model.segments
    hs, rs, ts = (np.split(x, k, axis=-1) for x in (h, r, t))
    return sum(dot(rs[x] * hs[y], ts[(x + y) % k if x % 2 else y]) for x in range(k) for y in range(k))


def _score_ntn(h: Array, r: Relation, t: Array, *, activation: Formula) -> Array:
    h = h[..., None, :]
    t = t[..., None, :]
    inner = dot(vecmat(h, r["tensor"]) + r["tail_linear"], t) + dot(r["head_linear"], h) + r["bias"]
    return dot(r["output"], activation(inner))


def _generate_model_mutants(model: Model) -> Iterable[Mutant]:
    """Return the correct formula, and the mutants that are specific to `model`."""
    if type(model) is TransH:
        return enumerate_mutants(
            _score_transh, project=_PROJECTIONS, translate=_TRANSLATIONS, norm=_get_norm_mutations(model.norm)
        )
    if type(model) is TransE:
        return enumerate_mutants(
            lambda h, r, t, norm, sign: replace(model, norm=norm).score(h, sign * r, t),
            norm=_get_norm_mutations(model.norm),
            sign={"": 1, "the translation is subtracted": -1},
        )
    if type(model) is RotatE:
        return _generate_rotate_mutants(model)
    if type(model) in (ComplEx, ANALOGY):
        layouts = {"": False, "real and imaginary parts are read interleaved, not as two halves": True}
        return enumerate_mutants(
            functools.partial(_score_complex, model), signs=_get_sign_mutations(), is_interleaved=layouts
        )
    if type(model) is NTN:
        activations = {
            "the tanh is missing": np.positive,
            "a sigmoid stands for the tanh": lambda x: 1 / (1 + np.exp(-x)),
        }
        return enumerate_mutants(_score_ntn, activation={"": np.tanh, **activations})
    mutants: dict[str, Formula] = {"": model.score}
    if type(model) is HolE:
        mutants["it convolves instead of correlating: a conjugate is missing"] = lambda h, r, t: model.score(h, t, r)
    if type(model) is SEEK:
        mutants["the sign σ of the odd segments is missing"] = functools.partial(_score_unsigned_seek, model)
        mutants["only matching segments meet, as in DistMult"] = DistMult().score
    return enumerate_mutants(lambda h, r, t, score: score(h, r, t), score=mutants)


def _mutate_entities(transform: Formula) -> Mutation:
    return lambda score: lambda h, r, t: score(transform(h), r, transform(t))


def _mutate_weights(model: Model, names: list[str], transform: Formula) -> Mutation:
    def transform_relation(r: Relation) -> Relation:
        return model.pack_weights(
            {name: transform(x) if name in names else x for name, x in model.unpack_weights(r).items()}
        )

    return lambda score: lambda h, r, t: score(h, transform_relation(r), t)


def _zero_last_coordinate(x: Array) -> Array:
    return x * (np.arange(x.shape[-1]) < x.shape[-1] - 1)


def _get_generic_mutations(model: Model) -> dict[str, Mutation]:
    dim = 101 * model.dim_multiple  # differs from every fixed size of a weight
    weights = model.weights(dim)
    mutations: dict[str, Mutation] = {}
    matrices = [name for name, w in weights.items() if w.shape[-2:] == (dim, dim)]
    if matrices:
        mutations["the matrix is transposed"] = _mutate_weights(model, matrices, lambda x: x.mT)
        mutations["only the matrix's diagonal is used"] = _mutate_weights(
            model, matrices, lambda x: x * np.eye(x.shape[-1])
        )
    if len(weights) == 1:
        mutations["the relation is normalised"] = _mutate_weights(model, list(weights), _normalize_rows)
    else:
        for name in (name for name, w in weights.items() if w.scale is None):
            mutations[f"r.{name} is left out"] = _mutate_weights(model, [name], np.zeros_like)
    return {
        **mutations,
        "head and tail are swapped": lambda score: lambda h, r, t: score(t, r, h),
        "entities are normalised to unit length inside the score": _mutate_entities(_normalize_rows),
        "entities are normalised to unit L1 length inside the score": _mutate_entities(
            lambda x: x / np.sum(abs(x), axis=-1, keepdims=True)
        ),
        "entities are clipped to the unit ball inside the score": _mutate_entities(project_l2_ball),
        "the last coordinate is left out": lambda score: (
            lambda *triple: score(*tree_map(_zero_last_coordinate, triple))
        ),
        "it takes the mean over coordinates, not the sum": lambda score: lambda h, r, t: score(h, r, t) / h.shape[-1],
        "the sign is flipped: an energy, lowest when plausible, is read as a score": lambda score: (
            lambda *triple: -score(*triple)
        ),
        "a sigmoid is applied to the score": lambda score: lambda *triple: 1 / (1 + np.exp(-score(*triple))),
    }


def generate_score_mutants(model: Model) -> Iterator[Mutant]:
    """Return the score of `model` with each known mutation, alone and in combination."""
    return apply_mutations(_generate_model_mutants(model), _get_generic_mutations(model))


def make_gradient_mutants(model: Model) -> dict[str, Formula]:
    """Return incorrect gradients as functions of (h, r, t, g). A constant factor is diagnosed separately."""

    def mutate_gradient(mutation: Formula, base_model: Model = model) -> Formula:
        return lambda h, r, t, g: mutation(*base_model.vjp(h, r, t)[1](g), h, r, t, g)

    def keep_gradient(dh: Array, dr: Relation, dt: Array, *_: Tree) -> Tree:
        return dh, dr, dt

    mutants = {"the gradients of head and tail are swapped": mutate_gradient(lambda dh, dr, dt, *_: (dt, dr, dh))}
    if type(model) is TransE or type(model) is TransH or type(model) is RotatE:
        for cause, norm in _get_norm_mutations(model.norm).items():
            if cause:
                mutants[f"it is the gradient for when {cause}"] = mutate_gradient(
                    keep_gradient, replace(model, norm=norm)
                )
    elif type(model) is RESCAL:
        mutants["the matrix's gradient is transposed"] = mutate_gradient(lambda dh, dr, dt, *_: (dh, dr.mT, dt))
    if type(model) is TransH:
        mutants |= {cause: mutate_gradient(mutation) for cause, mutation in _TRANSH_GRADIENTS.items()}
    return mutants


def _replace_with_normal(
    sign: int, dh: Array, dr: Relation, dt: Array, h: Array, r: Relation, t: Array, g: Array
) -> Tree:
    w = sign * g[..., None] * _normalize_rows(r["normal"])
    return w, dr, -w


def _skip_normalization_pullback(dh: Array, dr: Relation, dt: Array, h: Array, r: Relation, t: Array, g: Array) -> Tree:
    return (
        dh,
        {**dr, "normal": project_hyperplane_vjp(h - t, _normalize_rows(r["normal"]))[1](dr["translation"])[1]},
        dt,
    )


def _detach_normalization(dh: Array, dr: Relation, dt: Array, h: Array, r: Relation, t: Array, g: Array) -> Tree:
    _, at_unit, _ = _skip_normalization_pullback(dh, dr, dt, h, r, t, g)
    return dh, {**dr, "normal": at_unit["normal"] / np.linalg.norm(r["normal"], axis=-1, keepdims=True)}, dt


# (the correct dh, dr and dt, then h, r, t and g) -> the mutated gradients
_TRANSH_GRADIENTS: dict[str, Formula] = {
    "the normal, +w for the head and −w for the tail, stands for the entity gradient": functools.partial(
        _replace_with_normal, 1
    ),
    "the normal, −w for the head and +w for the tail, stands for the entity gradient": functools.partial(
        _replace_with_normal, -1
    ),
    "the projection is skipped in the entity gradient": lambda dh, dr, *_: (dr["translation"], dr, -dr["translation"]),
    "the normal's gradient is that of w = u/‖u‖, not carried back to u": _skip_normalization_pullback,
    "the normalisation is detached: ‖u‖ is held constant in w = u/‖u‖": _detach_normalization,
}
