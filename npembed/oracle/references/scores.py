"""A model's score, for triples and against all candidates."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from npembed.core.arrays import Array, Shape, unit_vjp
from npembed.models import ANALOGY, LFM, HolE, Model, TransH, Trilinear
from npembed.models.base import Relation
from npembed.oracle.reference import MAX_DIM, Formula, NamedArrays, Reference, flatten_tree, unflatten_tree
from npembed.oracle.references.score_mutations import generate_score_mutants, make_gradient_mutants

# A direct implementation of these models builds (dim, dim) matrices that are not among its inputs.
_MAX_SIZES: dict[type[Model], int] = {ANALOGY: 1543, HolE: 1543, LFM: 257}
_MIN_SPIKE = 4.0


def _get_relation_inputs(model: Model, dim: int) -> dict:
    """Return the model's weights by input name."""
    return flatten_tree({"r": model.pack_weights(model.weights(dim))})


def _estimate_expansion_error(
    model: Model, query: tuple[Array, ...], candidates: Array, score: Array, roundoff: float
) -> Array:
    """Return the error of expanding a distance into products, whose terms can far exceed the distance."""
    comparator = model.comparator
    if not (comparator.is_distance and comparator.has_rounding_bound):
        return 0.0
    if getattr(comparator, "norm", "") in ("l1", "moduli"):  # never expanded, but all terms have one sign
        return 8 * roundoff * abs(score)
    return comparator.rounding(query, np.linalg.norm(candidates, axis=-1), score, 10 * roundoff)


def _align_normals(inputs: NamedArrays, differences: Array) -> None:
    """Rotate every second normal toward h − t, and its translation toward the normal, in place.

    Random high-dimensional vectors are nearly orthogonal, so TransH's projection would have almost no effect.
    """
    normals = inputs["r.normal"][::2]
    translations = inputs["r.translation"][::2]
    directions = unit_vjp(differences[::2])[0]
    normals += 2 * np.linalg.norm(normals, axis=-1, keepdims=True) * directions
    translations += np.linalg.norm(translations, axis=-1, keepdims=True) * directions / 2


def make_score_reference(model: Model) -> Reference:
    """Return the reference for `fn(h, r, t)`, which gives one score per triple."""

    def get_shapes(dim: int, row_count: int) -> dict[str, Shape]:
        r = {
            name: w.shape if w.shared else (row_count, *w.shape) for name, w in _get_relation_inputs(model, dim).items()
        }
        return {"h": (row_count, dim), **r, "t": (row_count, dim)}

    def sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        dim = next(iter(shapes.values()))[-1]
        deviations = {name: w.scale for name, w in _get_relation_inputs(model, dim).items()}
        # The norm of a vector is about `scale` at every dim.
        inputs = {
            name: rng.normal(0, deviations.get(name) or scale * (2 / dim) ** 0.5, shapes[name]) for name in shapes
        }
        if isinstance(model, TransH):
            # The last candidate substitutes for the predicted entity.
            h, t = (inputs[name] if name in inputs else inputs["candidates"][-1] for name in "ht")
            _align_normals(inputs, h - t)
        return inputs

    def estimate_extra_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        if output != "score":  # the 1 in a gradient's 1 − tanh², or in its I − wwᵀ
            peak = np.max(abs(inputs["h"]))
            # In a nonlinear model, terms as large as the square of a spike in h can cancel.
            has_spike_terms = peak > _MIN_SPIKE and not isinstance(model, Trilinear)
            spike_terms = peak**2 * np.max(abs(inputs.get("g", 1.0))) if has_spike_terms else 0.0
            return 4 * roundoff * (np.max(abs(value)) + spike_terms)
        h, r, t = unflatten_tree(inputs).values()
        return _estimate_expansion_error(model, model.tail_query(h, r)[0], t, value, roundoff)

    return Reference(
        repr(model),
        ("score",),
        get_shapes,
        sample_inputs,
        model.score,
        lambda: generate_score_mutants(model),
        model.vjp,
        make_gradient_mutants(model),
        shared=frozenset(name for name, w in _get_relation_inputs(model, model.dim_multiple).items() if w.shared),
        dim_multiple=model.dim_multiple,
        max_size=_MAX_SIZES.get(type(model), MAX_DIM),
        scales=(1.0, 1 / 32, 8.0),
        gradient_scales=(1.0, 1 / 32),  # a saturated tanh leaves only rounding of its gradient
        estimate_extra_error=estimate_extra_error,
    )


def make_candidates_reference(model: Model, side: str) -> Reference:
    """Return the reference for "tails", `fn(h, r, candidates)`, or for "heads", `fn(candidates, r, t)`."""
    triple_reference = make_score_reference(model)
    anchor, target = ("h", "t") if side == "tails" else ("t", "h")

    def get_shapes(dim: int, row_count: int, candidate_count: int) -> dict[str, Shape]:
        result: dict[str, Shape] = {}
        for name, shape in triple_reference.shapes(dim, row_count).items():
            if name == target:
                result["candidates"] = (candidate_count, dim)
            else:
                result[name] = shape
        return result

    def sample_inputs(rng: np.random.Generator, shapes: Mapping[str, Shape], scale: float) -> NamedArrays:
        inputs = triple_reference.sample(rng, shapes, scale)
        if model.comparator.is_distance:  # add exact matches, where an expanded square can be negative
            match_count = min(len(inputs[anchor]), len(inputs["candidates"])) // 2
            inputs["candidates"][:match_count] = inputs[anchor][:match_count]
            for name, weight in _get_relation_inputs(model, inputs[anchor].shape[-1]).items():
                if weight.penalised and not weight.shared:
                    inputs[name][:match_count] = 0
        return inputs

    def add_candidate_axis(r: Relation) -> Relation:
        return unflatten_tree(triple_reference.select_rows(flatten_tree({"r": r}), np.s_[:, None]))["r"]

    def score_all_candidates(score: Formula) -> Formula:
        if side == "tails":
            return lambda h, r, candidates: score(h[:, None], add_candidate_axis(r), candidates)
        return lambda candidates, r, t: score(candidates, add_candidate_axis(r), t[:, None])

    def estimate_extra_error(output: str, value: Array, inputs: NamedArrays, roundoff: float) -> Array:
        entity = inputs[anchor][:, None]
        r = add_candidate_axis(unflatten_tree(inputs)["r"])
        query = (model.tail_query(entity, r) if side == "tails" else model.head_query(r, entity))[0]
        return _estimate_expansion_error(model, query, inputs["candidates"], value, roundoff)

    return replace(
        triple_reference,
        outputs=("scores",),
        axes=("dim", "batch", "candidates"),
        max_size=257 if type(model) in _MAX_SIZES else MAX_DIM,
        shapes=get_shapes,
        sample=sample_inputs,
        formula=score_all_candidates(model.score),
        generate_mutants=lambda: [
            (causes, score_all_candidates(score)) for causes, score in triple_reference.generate_mutants()
        ],
        vjp=None,
        shared=triple_reference.shared | {"candidates"},
        candidate_inputs=frozenset({"candidates"}),
        estimate_extra_error=estimate_extra_error,
    )
