"""Every function with a pullback, of every registered model, in every layout and on every backend."""

import functools

import array_api_strict
import jax
import numpy as np
import pytest
from hypothesis import given, settings

from npembed.core.arrays import tree_map
from npembed.models.penalties import PENALTIES
from tests.models.samples import (
    assert_close,
    assert_matches_differences,
    from_second_device,
    parametrize_models,
    rng_strategy,
    sample_entities,
    sample_like,
    sample_relations,
    sample_triples,
    to_second_device,
)

# The leading axes of h, r and t.
LAYOUTS = {
    "training": ((3, 5), (3, 1), (3, 5)),
    "single": ((), (), ()),
    "batch": ((5,), (5,), (5,)),
    "one relation": ((5,), (), (5,)),
    "one head": ((), (3,), (3,)),
    "many relations": ((), (3,), ()),
    "all crossed": ((5, 1, 1), (3, 1), (4,)),
    "relations lead": ((1, 5), (3, 1), (1, 5)),
    "groups of one": ((3, 1), (3, 1), (3, 1)),
}
# The leading axes of the queries and of the candidates.
COMPARATOR_LAYOUTS = {
    "shared": ((5,), (6,)),
    "per query": ((5, 1), (5, 6)),
    "per query single": ((5, 1), (5, 1)),
    "shared single": ((5,), (1,)),
    "one query": ((1,), (6,)),
    "grouped": ((3, 5), (3, 6)),
    "grouped and shared": ((3, 5), (6,)),
    "one query, many lists": ((1,), (3, 6)),
}


def make_operations(rng, model, layouts=LAYOUTS, comparator_layouts=COMPARATOR_LAYOUTS):
    """Return {name: (a function that returns a value and its pullback, the function's arguments)}."""
    operations = {}
    for layout in layouts:
        h, r, t = sample_triples(rng, model, *LAYOUTS[layout])
        operations[f"vjp, {layout}"] = model.vjp, (h, r, t)
        operations[f"tail_query, {layout}"] = model.tail_query, (h, r)
        operations[f"head_query, {layout}"] = model.head_query, (r, t)
        for penalty in model.penalties:
            operations[f"{penalty}, {layout}"] = functools.partial(PENALTIES[penalty], model), (h, r, t)
    for layout in comparator_layouts:
        query_shape, candidate_shape = COMPARATOR_LAYOUTS[layout]
        # Training gives each group one relation.
        r = sample_relations(rng, model, *((query_shape[0], 1) if len(query_shape) == 2 else query_shape))
        query_vector = model.tail_query(sample_entities(rng, model, *query_shape), r)[0]
        operations[f"comparator, {layout}"] = (
            model.comparator.vjp,
            (query_vector, sample_entities(rng, model, *candidate_shape)),
        )
    operations["relations_vjp"] = model.relations_vjp, sample_triples(rng, model, (5,), (3,), (5,))
    return operations


def evaluate_vjp(vjp, inputs, cotangent):
    value, pullback = vjp(*inputs)
    return value, pullback(cotangent)


@parametrize_models()
@settings(max_examples=2)
@given(rng=rng_strategy)
def test_pullbacks_all_layouts_match_finite_differences(model, rng):
    for name, (vjp, inputs) in make_operations(rng, model).items():
        assert_matches_differences(rng, vjp, inputs, name)


@parametrize_models()
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_pullbacks_strict_array_api_match_numpy_and_preserve_dtype_and_device(model, dtype, tolerance):
    rng = np.random.default_rng(0)
    for name, (vjp, inputs) in make_operations(rng, model).items():
        inputs = tree_map(lambda x: x.astype(dtype), inputs)
        arguments = inputs, sample_like(rng, vjp(*inputs)[0])
        expected = evaluate_vjp(vjp, *arguments)
        with array_api_strict.ArrayAPIStrictFlags(api_version="2024.12"):
            strict = tree_map(from_second_device, evaluate_vjp(vjp, *tree_map(to_second_device, arguments)))
        assert {x.dtype.name for x in jax.tree.leaves((expected, strict))} == {dtype}, name
        assert_close(strict, expected, tolerance)


@parametrize_models()
def test_pullbacks_under_jit_match_numpy_and_autodiff_and_preserve_dtype(model):
    def sample_operations(rng):
        operations = make_operations(rng, model, ["training"], ["shared", "per query", "per query single"])
        return operations, {
            name: (inputs, sample_like(rng, vjp(*inputs)[0])) for name, (vjp, inputs) in operations.items()
        }

    operations, example = sample_operations(np.random.default_rng(0))

    def compute_analytic(arguments):
        return {name: evaluate_vjp(vjp, *arguments[name]) for name, (vjp, _) in operations.items()}

    def compute_autodiff(arguments):
        return {
            name: evaluate_vjp(functools.partial(jax.vjp, lambda *x, vjp=vjp: vjp(*x)[0]), *arguments[name])
            for name, (vjp, _) in operations.items()
        }

    # One program per model, compiled without optimization: compiling is nearly all of this test's time.
    compute_both = jax.jit(
        lambda x: (compute_analytic(x), compute_autodiff(x)), compiler_options={"xla_backend_optimization_level": 0}
    )

    @given(rng=rng_strategy)
    def assert_results_agree(rng):
        arguments = sample_operations(rng)[1]
        for result in compute_both(arguments):
            assert_close(result, compute_analytic(arguments), 1e-9)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        assert_results_agree()
        float32_results = jax.eval_shape(compute_analytic, tree_map(lambda x: x.astype("float32"), example))
    assert {x.dtype.name for x in jax.tree.leaves(float32_results)} == {"float32"}


@parametrize_models()
def test_pullbacks_zero_inputs_give_finite_values_and_gradients(model):
    rng = np.random.default_rng(0)
    for name, (vjp, inputs) in make_operations(rng, model, ["training"]).items():
        zeros = tree_map(lambda x: np.zeros(x.shape, "float32"), inputs)
        value, gradients = evaluate_vjp(vjp, zeros, sample_like(rng, vjp(*zeros)[0]))
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((value, gradients))), name
