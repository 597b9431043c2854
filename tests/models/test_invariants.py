"""The invariants of every registered model, other than those of gradients."""

import array_api_strict
import numpy as np
import pytest
from hypothesis import given

from npembed.core.arrays import tree_map
from npembed.core.errors import InputError
from npembed.models import MODELS, Model, make_model
from npembed.models.penalties import PENALTIES, check_penalty
from tests.models.formulas import FORMULAS, compute_naive_score
from tests.models.samples import (
    assert_close,
    from_second_device,
    get_test_dim,
    index_relations,
    parametrize_models,
    rng_strategy,
    sample_entities,
    sample_relations,
    sample_triples,
    to_second_device,
)


def make_override_predicate(method):
    return lambda model: getattr(type(model), method) is not getattr(Model, method)


def test_score_arrays_without_namespace_raise_input_error():
    class Tensor:  # as PyTorch's and CuPy's
        pass

    with pytest.raises(InputError, match=r"NumPy or JAX arrays, not .*Tensor"):
        make_model("hole").score(Tensor(), Tensor(), Tensor())


def test_naive_formulas_cover_all_builtin_models():
    assert {name for name, model in MODELS.items() if model.__module__.startswith("npembed.")} == set(FORMULAS)


@parametrize_models(lambda model: model.name in FORMULAS)
@given(rng=rng_strategy)
def test_score_random_triple_matches_naive_formula(model, rng):
    h, r, t = sample_triples(rng, model)
    expected = float(compute_naive_score(model, h, r, t))
    assert_close((model.score(h, r, t), model.vjp(h, r, t)[0]), (expected, expected))


@parametrize_models()
@given(rng=rng_strategy)
def test_score_all_layouts_match_single_triples(model, rng):
    h, r, t = sample_triples(rng, model, (3,), (3,), (3,))
    candidates, candidate_relations = sample_entities(rng, model, 5), sample_relations(rng, model, 4)
    candidate_relations = model.pack_weights(
        {
            k: x if x.shape[0] == 4 else model.unpack_weights(r)[k]
            for k, x in model.unpack_weights(candidate_relations).items()
        }
    )
    rows = [(h[i], index_relations(model, r, i), t[i]) for i in range(3)]
    tail_scores = np.array([[model.score(a, b, x) for x in candidates] for a, b, _ in rows])
    head_scores = np.array([[model.score(x, b, c) for x in candidates] for _, b, c in rows])
    relation_scores = np.array(
        [[model.score(a, index_relations(model, candidate_relations, j), c) for j in range(4)] for a, _, c in rows]
    )
    r_column = index_relations(model, r, np.s_[:, None])

    assert_close(model.score(h, r, t), np.array([model.score(*row) for row in rows]))
    assert_close(model.score(h[:, None], r_column, candidates), tail_scores)
    assert_close(model.score_tails(h, r, candidates), tail_scores)
    assert_close(model.score_heads(candidates, r, t), head_scores)
    assert_close(model.relations_vjp(h, candidate_relations, t)[0], relation_scores)
    query = model.tail_query(h[:, None], r_column)[0]
    assert_close(model.comparator.vjp(query, np.stack([candidates] * 3))[0][:, 0], tail_scores)
    assert_close(model.comparator.vjp(query, candidates[:3, None])[0][:, 0, 0], tail_scores.diagonal())


@parametrize_models()
@pytest.mark.parametrize("dim", [8, 256])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 30.0])
def test_comparator_rounding_bounds_float32_error(model, dim, scale):
    rng = np.random.default_rng(0)
    weights = model.weights(dim).items()
    r = model.pack_weights({k: scale * rng.normal(size=w.shape if w.shared else (1, *w.shape)) for k, w in weights})
    query = tree_map(lambda x: x.astype("float32"), model.tail_query(scale * rng.normal(size=(9, dim)), r)[0])
    candidates = scale * rng.normal(size=(40, dim))
    if model.comparator.is_distance:  # the expansion cancels worst for candidates at the query
        candidates[:9] = query[0] * (1 + np.logspace(-8, -1, 9)[:, None] * rng.normal(size=(9, dim)))
    candidates = candidates.astype("float32")
    exact_query, exact_candidates = tree_map(lambda x: x.astype("float64"), (query, candidates))
    exact = model.comparator.vjp(exact_query, exact_candidates)[0]
    error = abs(model.comparator.vjp(query, candidates)[0] - exact)
    radius, relative_error = np.linalg.norm(exact_candidates, axis=1).max(), np.finfo("float32").eps * dim**0.5
    bound = np.stack(
        [model.comparator.rounding(exact_query, radius, score, relative_error) for score in exact.T], axis=1
    )
    assert (error <= bound).all()
    if scale <= 1:  # beyond that a tanh saturates, and hides the error before it
        assert error.max() > bound.max() / 1e4, "the bound is too loose, and causes unnecessary rescoring"


@parametrize_models(make_override_predicate("mirror"))
@given(rng=rng_strategy)
def test_mirror_swaps_head_and_tail_and_is_involution(model, rng):
    h, r, t = sample_triples(rng, model, (3,), (3,), (3,))
    assert_close(model.score(t, model.mirror(r), h), model.score(h, r, t))
    assert_close(model.mirror(model.mirror(r)), r)


@parametrize_models(make_override_predicate("compose"))
@given(rng=rng_strategy)
def test_compose_equals_sequential_application(model, rng):
    h, first, second = sample_entities(rng, model, 3), sample_relations(rng, model, 3), sample_relations(rng, model, 3)
    composed = model.compose(first, second)
    assert_close(model.tail_query(h, composed)[0], model.tail_query(model.tail_query(h, first)[0][0], second)[0])
    assert_close(model.mirror(composed), model.compose(model.mirror(second), model.mirror(first)))


@parametrize_models(lambda model: not make_override_predicate("compose")(model))
def test_compose_unsupported_model_raises_input_error(model):
    r = sample_relations(np.random.default_rng(0), model)
    with pytest.raises(InputError, match="do not compose"):
        model.compose(r, r)


@parametrize_models()
@given(rng=rng_strategy)
def test_project_is_idempotent_and_canonical_preserves_scores(model, rng):
    h, r, t = sample_triples(rng, model, (3,), (3,), (3,))
    for name, rows in {"entity": 5 * h, **model.unpack_weights(r)}.items():
        assert_close(model.project(name, model.project(name, rows)), model.project(name, rows))
        strict = model.project(name, to_second_device(rows.astype("float32")))
        assert strict.dtype == array_api_strict.float32
        assert_close(from_second_device(strict), model.project(name, rows), 1e-5)
    canonical = model.pack_weights({name: model.canonical(name, x) for name, x in model.unpack_weights(r).items()})
    assert_close(model.score(h, canonical, t), model.score(h, r, t))


@parametrize_models()
@given(rng=rng_strategy)
def test_penalties_random_triple_match_naive_formulas(model, rng):
    h, r, t = sample_triples(rng, model)
    weights = model.weights(get_test_dim(model))
    penalized_weights = [x for name, x in model.unpack_weights(r).items() if weights[name].penalised]

    def sum_cubes(x):
        if model.name == "hole":
            return np.mean(abs(np.fft.fft(x)) ** 3)
        n = {"complex": 0, "rotate": 0, "analogy": 5}.get(model.name, len(x))
        real, imaginary = np.split(x[n:], 2)
        return np.sum(abs(x[:n]) ** 3) + np.sum(abs(real + 1j * imaginary) ** 3)

    # The bilinear part of the score, as a matrix.
    basis, zero = np.eye(len(h)), 0 * h
    matrix = model.score(basis[:, None], r, basis) - model.score(basis, r, zero)[:, None] - model.score(zero, r, basis)
    expected = {
        "f2": sum(np.sum(x**2) for x in (h, t, *penalized_weights)),
        "relation-f2": sum(np.sum(x**2) for x in penalized_weights),
        "n3": sum(sum_cubes(x) for x in (h, t, *penalized_weights)),
        "dura": sum(
            x @ x for x in (h, t, h @ matrix + model.score(zero, r, basis), matrix @ t + model.score(basis, r, zero))
        ),
    }
    for penalty in expected.keys() & model.penalties:
        assert_close(PENALTIES[penalty](model, h, r, t)[0], expected[penalty])


@parametrize_models()
def test_check_penalty_inapplicable_penalty_raises_input_error(model):
    assert not (model.comparator.is_distance and "dura" in model.penalties)
    for penalty in PENALTIES.keys() - model.penalties:
        with pytest.raises(InputError, match=f"does not apply to {model.name}"):
            check_penalty(model, penalty)


@parametrize_models()
def test_make_model_from_options_is_equal_and_hashable(model):
    assert {make_model(model.name, **model.get_options())} == {model}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("transhh", {}, "Did you mean 'transh'"),
        ("transh", {"nrom": "l1"}, "Did you mean 'norm'"),
        ("transe", {"norm": "l3"}, "Unknown norm"),
        ("seek", {"segments": 0}, "segments"),
        ("ntn", {"slices": 1.5}, "slices"),
        ("lfm", {"radius": float("nan")}, "radius"),
        ("analogy", {"real_share": 2}, "real_share"),
    ],
)
def test_make_model_invalid_options_raise_input_error(name, options, message):
    with pytest.raises(InputError, match=message):
        make_model(name, **options)
