"""The invariants of a model. Each is checked on small random inputs, and raises `InvariantError` if violated."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npembed.core.arrays import Array, Shape, Tree, Vjp, tree_leaves, tree_map
from npembed.core.errors import InputError
from npembed.models.base import Model, Relation
from npembed.models.penalties import PENALTIES

_DIFFERENCE_STEP = 1e-6


class InvariantError(InputError):
    """A model, loss or penalty that would train or rank incorrectly. The message names the violation."""


@dataclass(frozen=True)
class InputSampler:
    """Samples random float64 inputs for a model."""

    model: Model
    dim: int
    rng: np.random.Generator

    def sample_entities(self, *leading_shape: int) -> Array:
        """Sample vectors of norm about 1, so that a tanh is not saturated and only some violate a norm constraint."""
        return self.model.project("entity", self.rng.normal(0, self.dim**-0.5, (*leading_shape, self.dim)))

    def sample_relations(self, *leading_shape: int) -> Relation:
        """Sample `r` with the leading axes `leading_shape`."""
        arrays = {}
        for name, weight in self.model.weights(self.dim).items():
            shape = weight.shape if weight.shared else (*leading_shape, *weight.shape)
            arrays[name] = self.model.project(name, self.rng.normal(0, weight.scale or 0.5, shape))
        return self.model.pack_weights(arrays)

    def sample_triples(self) -> tuple[Array, Relation, Array]:
        """Sample two groups of three triples. As in training, the triples of a group share a relation."""
        return self.sample_entities(2, 3), self.sample_relations(2, 1), self.sample_entities(2, 3)

    def index_relations(self, r: Relation, index: object) -> Relation:
        """Return `r[index]`, without indexing shared weights."""
        weights = self.model.weights(self.dim)
        arrays = self.model.unpack_weights(r)
        return self.model.pack_weights({name: x if weights[name].shared else x[index] for name, x in arrays.items()})


def check_pullback(
    function_name: str, vjp: Callable[..., Vjp], inputs: dict[str, Tree], rng: np.random.Generator
) -> None:
    """Compare the pullback of `vjp` with a finite difference, along a random direction for each of `inputs`."""
    arguments = tuple(inputs.values())
    value, pullback = vjp(*arguments)
    g = tree_map(lambda x: np.asarray(rng.normal(size=np.shape(x))), value)
    gradients = pullback(g)
    if not isinstance(gradients, tuple) or _get_shapes(gradients) != _get_shapes(arguments):
        raise InvariantError(
            f"the pullback of {function_name} must return gradients shaped like ({', '.join(inputs)}), "
            f"{_get_shapes(arguments)}, not {_get_shapes(gradients)}. "
            "npembed.core.arrays.sum_like(gradient, input) undoes broadcasting"
        )

    def compute_weighted_sum(perturbed_input: Array, perturbation: Array) -> float:
        value, _ = vjp(*tree_map(lambda x: x + perturbation if x is perturbed_input else x, arguments))
        return sum(tree_leaves(tree_map(lambda g, x: float(np.sum(g * np.asarray(x))), g, value)))

    ordered_gradients = tree_leaves(tree_map(lambda _, gradient: gradient, arguments, gradients))
    for name, x, gradient in zip(_list_leaf_names(inputs), tree_leaves(arguments), ordered_gradients, strict=True):
        direction = rng.normal(size=x.shape)
        analytic = float(np.sum(np.asarray(gradient) * direction))
        forward, center, backward = (
            compute_weighted_sum(x, step * direction) for step in (_DIFFERENCE_STEP, 0.0, -_DIFFERENCE_STEP)
        )
        numeric = (forward - backward) / (2 * _DIFFERENCE_STEP)
        # The second difference is large near a nondifferentiable point.
        curvature_allowance = abs(forward - 2 * center + backward) / _DIFFERENCE_STEP
        if not abs(analytic - numeric) <= 1e-5 * abs(numeric) + curvature_allowance + 1e-7 * (1 + abs(center)):
            raise InvariantError(
                f"the pullback of {function_name} is wrong at {name}: its directional derivative is {analytic:.6g}, "
                f"but a finite difference gives {numeric:.6g}"
            )


def _get_shapes(tree: Tree) -> Tree:
    return tree_map(np.shape, tree)


def _list_leaf_names(inputs: dict[str, Tree]) -> list[str]:
    """Return a name for each array of `inputs`."""
    names = []
    for name, tree in inputs.items():
        if isinstance(tree, dict):
            names += [f"{name}[{key!r}]" for key in tree]
        elif isinstance(tree, tuple):
            names += [f"{name}[{i}]" for i in range(len(tree))]
        else:
            names.append(name)
    return names


def _check_close(actual: Tree, expected: Tree, message: str, tolerance: float = 1e-7) -> None:
    if _get_shapes(actual) != _get_shapes(expected):
        raise InvariantError(f"{message}: the shapes are {_get_shapes(actual)} and {_get_shapes(expected)}")
    is_close = tree_map(lambda a, b: np.allclose(a, b, tolerance, tolerance), actual, expected)
    if not all(tree_leaves(is_close)):
        raise InvariantError(message)


def _is_overridden(model: Model, method: str) -> bool:
    """Return whether `model` overrides the generic implementation of `method`."""
    return getattr(type(model), method) is not getattr(Model, method)


def _score_individually(sampler: InputSampler, h: Array, r: Relation, t: Array) -> Array:
    """Score inputs whose leading axes broadcast, with one call for each triple."""
    weights = sampler.model.weights(sampler.dim)
    arrays = sampler.model.unpack_weights(r)
    row_shapes = {name: weight.shape for name, weight in weights.items() if not weight.shared}
    relation_shapes = [arrays[name].shape[: arrays[name].ndim - len(row_shapes[name])] for name in row_shapes]
    shape: Shape = np.broadcast_shapes(h.shape[:-1], t.shape[:-1], *relation_shapes)
    h, t = (np.broadcast_to(x, (*shape, sampler.dim)) for x in (h, t))
    broadcast_arrays = {name: np.broadcast_to(arrays[name], shape + row_shapes[name]) for name in row_shapes}
    r = sampler.model.pack_weights(arrays | broadcast_arrays)
    scores = [sampler.model.score(h[i], sampler.index_relations(r, i), t[i]) for i in np.ndindex(shape)]
    return np.reshape(scores, shape)


def _check_broadcasting(sampler: InputSampler) -> None:
    """Check that a triple has the same score alone, in any batch, and in a list of candidates."""
    model = sampler.model
    h = sampler.sample_entities(3, 1)
    r = sampler.sample_relations(3, 1)
    t = sampler.sample_entities(4)
    expected = _score_individually(sampler, h, r, t)
    if not np.isfinite(expected).all():
        raise InvariantError("its score is NaN or infinite for ordinary inputs")
    _check_close(
        model.score(h, r, t), expected, "a batch scores differently from its triples, as when a sum lacks axis=-1"
    )
    _check_close(model.vjp(h, r, t)[0], expected, "`vjp` and `score` give different scores")
    tails = model.score_tails(h[:, 0], sampler.index_relations(r, np.s_[:, 0]), t)
    _check_close(tails, expected, "its query vector and its `score` give different scores")


def _check_pullbacks(sampler: InputSampler) -> None:
    """Check the pullbacks of the score, the query vector and the comparator against finite differences."""
    model = sampler.model
    h, r, t = sampler.sample_triples()
    if model.defined_by not in ("score", "vjp"):
        check_pullback("tail_query", model.tail_query, {"h": h, "r": r}, sampler.rng)
        query = tree_map(np.array, model.tail_query(h, r)[0])
        inputs = {"query": query, "candidates": sampler.sample_entities(4)}
        check_pullback("the comparator", model.comparator.vjp, inputs, sampler.rng)
    check_pullback("vjp", model.vjp, {"h": h, "r": r, "t": t}, sampler.rng)


def _check_head_query(sampler: InputSampler) -> None:
    """Check that `head_query` or `mirror` gives the same scores as `score`, and has the correct pullback."""
    model = sampler.model
    h = sampler.sample_entities(4)
    r = sampler.sample_relations(3)
    t = sampler.sample_entities(3)
    expected = _score_individually(sampler, h, sampler.index_relations(r, np.s_[:, None]), t[:, None])
    _check_close(model.score_heads(h, r, t), expected, "its `head_query` or `mirror` gives other scores than `score`")
    if model.exact_pullback:
        _, r, t = sampler.sample_triples()
        check_pullback("head_query", model.head_query, {"r": r, "t": t}, sampler.rng)


def _check_relation_scores(sampler: InputSampler) -> None:
    """Check that `relations_vjp` gives the same scores as `score`, and has the correct pullback."""
    model = sampler.model
    h = sampler.sample_entities(3)
    r = sampler.sample_relations(4)
    t = sampler.sample_entities(3)
    expected = _score_individually(sampler, h[:, None], r, t[:, None])
    _check_close(model.relations_vjp(h, r, t)[0], expected, "`relations_vjp` and `score` give different scores")
    if model.exact_pullback:
        check_pullback("relations_vjp", model.relations_vjp, {"h": h, "relations": r, "t": t}, sampler.rng)


def _check_penalty(name: str, sampler: InputSampler) -> None:
    """Check the pullback of the penalty `name` against finite differences."""
    h, r, t = sampler.sample_triples()
    vjp = functools.partial(PENALTIES[name], sampler.model)
    check_pullback(f"the penalty {name!r}", vjp, {"h": h, "r": r, "t": t}, sampler.rng)


def _check_composition(sampler: InputSampler) -> None:
    """Check that applying a composed relation equals applying the first relation and then the second."""
    model = sampler.model
    h, first, _ = sampler.sample_triples()
    second = sampler.sample_relations(2, 1)
    intermediate = model.tail_query(h, first)[0][0]
    composed_query = model.tail_query(h, model.compose(first, second))[0]
    _check_close(
        composed_query, model.tail_query(intermediate, second)[0], "`compose` is not one relation followed by the other"
    )


def _check_normal_forms(sampler: InputSampler) -> None:
    """Check that `project` is idempotent, and that `canonical` preserves scores."""
    model = sampler.model
    h, r, t = sampler.sample_triples()
    for name, rows in {"entity": 5 * h, **model.unpack_weights(r)}.items():
        projected = model.project(name, rows)
        _check_close(model.project(name, projected), projected, f"`project` is not idempotent on rows of {name!r}")
    canonical = model.pack_weights({name: model.canonical(name, x) for name, x in model.unpack_weights(r).items()})
    _check_close(model.score(h, canonical, t), model.score(h, r, t), "`canonical` changes the scores")


def _check_precision(sampler: InputSampler) -> None:
    """Check that float32 inputs give float32 scores, within the comparator's rounding bound."""
    model = sampler.model
    float32_triples = tree_map(lambda x: x.astype(np.float32), sampler.sample_triples())
    if (dtype := model.score(*float32_triples).dtype) != np.float32:
        raise InvariantError(f"float32 inputs give {dtype} scores: a constant should be a Python float")
    query, _ = model.tail_query(*float32_triples[:2])
    candidates = sampler.sample_entities(40).astype(np.float32)
    exact_query, exact_candidates = tree_map(lambda x: x.astype(np.float64), (query, candidates))
    exact = model.comparator.vjp(exact_query, exact_candidates)[0]
    errors = abs(model.comparator.vjp(query, candidates)[0] - exact)
    radius = float(np.linalg.norm(exact_candidates, axis=1).max())
    relative_error = float(np.finfo(np.float32).eps) * (4 + sampler.dim)
    for i in range(len(candidates)):
        if (errors[..., i] > model.comparator.rounding(exact_query, radius, exact[..., i], relative_error)).any():
            raise InvariantError("float32 scores differ from float64 scores by more than the comparator's `rounding`")


def _check_options(sampler: InputSampler) -> None:
    """Check that the model is hashable and that `get_options()` rebuilds it, as compilation and loading require."""
    model = sampler.model
    if len({model, type(model)(**model.get_options())}) != 1:
        raise InvariantError("`get_options()` does not rebuild an equal model")


def get_invariants(model: Model) -> dict[str, Callable[[InputSampler], None]]:
    """Return the checks of the invariants that apply to `model`, by the name that reports show."""
    invariants: dict[str, Callable[[InputSampler], None]] = {"broadcasting": _check_broadcasting}
    if model.exact_pullback:
        invariants["pullbacks"] = _check_pullbacks
    if _is_overridden(model, "mirror") or _is_overridden(model, "head_query") or model.defined_by in ("score", "vjp"):
        invariants["heads"] = _check_head_query
    invariants["relations"] = _check_relation_scores
    if model.exact_pullback:
        invariants |= {f"penalty {name}": functools.partial(_check_penalty, name) for name in model.penalties}
    if _is_overridden(model, "compose"):
        invariants["composing"] = _check_composition
    return invariants | {"normal forms": _check_normal_forms, "precision": _check_precision, "settings": _check_options}
