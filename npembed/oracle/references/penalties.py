"""A model's penalties on the rows of each triple."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from npembed.core.arrays import Array, dot, unit_vjp
from npembed.models import Model, TransH
from npembed.models.base import Relation
from npembed.models.penalties import PENALTIES, check_penalty
from npembed.oracle.reference import Formula, Mutant, NamedArrays, Reference, enumerate_mutants
from npembed.oracle.references.scores import make_score_reference


def _generate_power_mutants(model: Model, penalty: str) -> Iterable[Mutant]:
    def compute_penalty(
        h: Array, r: Relation, t: Array, *, term: Formula, postprocess: Formula, coefficients: tuple[int, int]
    ) -> Array:
        weights = model.weights(h.shape[-1])
        penalized_weights = [
            (x, len(weights[name].shape)) for name, x in model.unpack_weights(r).items() if weights[name].penalised
        ]
        head, tail, *relation_terms = (
            postprocess(np.sum(term(x), axis=tuple(range(-axes, 0))), np.prod(x.shape[-axes:]))
            for x, axes in ((h, 1), (t, 1), *penalized_weights)
        )
        return coefficients[0] * (head + tail) + coefficients[1] * sum(relation_terms)

    power = 3 if penalty == "n3" else 2
    terms: dict[str, Formula] = {"": np.square, "it sums absolute values, not squares": np.abs}
    if penalty == "n3":
        terms = {
            "": lambda x: x * model.multiply_by_modulus(x),
            "the absolute value is missing": lambda x: x**3,
            "real and imaginary parts are cubed apart, not as one modulus": lambda x: abs(x) ** 3,
            "it sums squares, not cubes": np.square,
        }
    postprocessors: dict[str, Formula] = {
        "": lambda term_sum, count: term_sum,
        "it takes the root, giving the norm and not its power": lambda term_sum, count: abs(term_sum) ** (1 / power),
        "it takes the mean over coordinates, not the sum": lambda term_sum, count: term_sum / count,
    }
    coefficients = {"": (1, 1), "the relation is left out": (1, 0), "the entities are left out": (0, 1)}
    if penalty == "relation-f2":
        coefficients = {"": (0, 1), "the entities are penalised too": (1, 1)}
    return enumerate_mutants(compute_penalty, term=terms, postprocess=postprocessors, coefficients=coefficients)


def _generate_dura_mutants(model: Model) -> Iterable[Mutant]:
    def compute_penalty(h: Array, r: Relation, t: Array, *, swap: bool, coefficients: tuple[int, int, int]) -> Array:
        a, b = (t, h) if swap else (h, t)
        forward = model.tail_query(a, r)[0][0]
        backward = model.head_query(r, b)[0][0]
        return np.dot(coefficients, [dot(h, h) + dot(t, t), dot(forward, forward), dot(backward, backward)])

    coefficients = {"": (1, 1, 1), "‖h‖² + ‖t‖² is left out": (0, 1, 1), "‖Rt‖² is left out": (1, 1, 0)}
    return enumerate_mutants(
        compute_penalty, swap={"": False, "the matrix is transposed": True}, coefficients=coefficients
    )


def _generate_constraint_mutants(model: TransH) -> Iterable[Mutant]:
    def compute_penalty(
        h: Array, r: Relation, t: Array, *, hinge: Formula, normal: Formula, translation: Formula
    ) -> Array:
        cosine = dot(normal(r["normal"]), translation(r["translation"]))
        return hinge(dot(h, h) - 1) + hinge(dot(t, t) - 1) + hinge(cosine**2 - model.epsilon**2)

    def normalize_rows(x: Array) -> Array:
        return unit_vjp(x)[0]

    return enumerate_mutants(
        compute_penalty,
        hinge={"": lambda x: np.maximum(x, 0), "the hinge is always active": np.positive},
        normal={"": normalize_rows, "the normal is not normalised": np.positive},
        translation={"": normalize_rows, "(w·b)² is not divided by ‖b‖²": np.positive},
    )


def make_penalty_reference(model: Model, penalty: str) -> Reference:
    """Return the reference for `fn(h, r, t)`, which gives one value per triple."""
    check_penalty(model, penalty)
    vjp = functools.partial(PENALTIES[penalty], model)

    def generate_mutants() -> Iterable[Mutant]:
        if penalty == "constraints":
            return _generate_constraint_mutants(model) if isinstance(model, TransH) else ()
        return _generate_dura_mutants(model) if penalty == "dura" else _generate_power_mutants(model, penalty)

    def estimate_extra_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        return 2 * roundoff if penalty == "constraints" else 0.0  # the 1 in ‖h‖² − 1

    return replace(
        make_score_reference(model),
        name=f"the {penalty} penalty of {model!r}",
        outputs=("penalty",),
        formula=lambda h, r, t: vjp(h, r, t)[0],
        generate_mutants=generate_mutants,
        vjp=vjp,
        gradient_mutants={},
        estimate_extra_error=estimate_extra_error,
    )
