"""Invariants of every formula, trainable layer and head."""

import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed import tabular
from npembed.core.arrays import tree_map
from npembed.core.backend import Rows
from npembed.core.numpy_backend import NumpyBackend
from npembed.core.random import make_root_key, sample_bits
from npembed.core.updates import densify_gradient
from npembed.nn.layers import NUMERIC_LAYERS
from npembed.nn.mlp import Dropout

COLUMN_COUNT, BIN_COUNT, WIDTH = 3, 4, 5
seeds = st.integers(0, 2**32 - 1)


def make_formula_case(vjp, draw):
    """Return (draw, vjp). `draw` returns (fixed inputs, trained inputs), and the first input has the batch axes."""
    return lambda rng, batch_shape: ((), draw(rng, batch_shape)), lambda fixed, trained: vjp(*trained)


def draw_soft_bin(rng, batch_shape, column_shape=()):
    return (
        rng.normal(size=batch_shape + column_shape) * 3,
        rng.normal(size=(*column_shape, BIN_COUNT)) * 3,
        rng.normal(size=(*column_shape, BIN_COUNT, WIDTH)),
    )


def draw_piecewise_linear(rng, batch_shape, column_shape=()):
    edges = np.cumsum(rng.uniform(0.3, 1, (*column_shape, BIN_COUNT + 1)), axis=-1) - 2
    return rng.normal(size=batch_shape + column_shape) * 2, edges, rng.normal(size=(*column_shape, BIN_COUNT, WIDTH))


def draw_periodic(rng, batch_shape, column_shape=()):
    return tuple(
        rng.normal(size=s)
        for s in (
            batch_shape + column_shape,
            (*column_shape, BIN_COUNT),
            (*column_shape, 2 * BIN_COUNT, WIDTH),
            (*column_shape, WIDTH),
        )
    )


def draw_autodis(rng, batch_shape, column_shape=()):
    return tuple(
        rng.normal(size=s)
        for s in (
            batch_shape + column_shape,
            (*column_shape, BIN_COUNT),
            (*column_shape, BIN_COUNT, BIN_COUNT),
            (*column_shape, BIN_COUNT, WIDTH),
        )
    )


def _lookup_vjp(fixed, trained):
    value, pullback = tabular.lookup_vjp(*fixed, *trained)
    return value, lambda g: (pullback(g),)


def _bag_vjp(fixed, trained):
    value, pullback = tabular.bag_mean_vjp(*fixed, *trained)
    return value, lambda g: (pullback(g),)


def make_layer_case(layer):
    def draw(rng, batch_shape):
        bins = np.array([1.0, BIN_COUNT, 2.0])
        params = {name: rng.normal(size=p.shape) for name, p in layer.init(bins, WIDTH, rng).items()}
        return (rng.uniform(0, bins, (*batch_shape, COLUMN_COUNT)), bins), params

    return draw, lambda fixed, params: layer.vjp(params, *fixed)


def make_head_case(head, rate=0.0):
    def draw(rng, batch_shape):
        params = {name: rng.normal(size=p.shape) for name, p in head.init(COLUMN_COUNT, WIDTH, 2, rng).items()}
        return (sample_bits(make_root_key(1), head.get_dropout_shape(14))[0],), (
            params,
            rng.normal(size=(*batch_shape, COLUMN_COUNT, WIDTH)),
        )

    return draw, lambda fixed, trained: head.vjp(*trained, Dropout(*fixed, rate) if rate else None)


FORMULAS = {
    "soft_bin": draw_soft_bin,
    "piecewise_linear": draw_piecewise_linear,
    "periodic": draw_periodic,
    "autodis": draw_autodis,
}
HEADS = [tabular.MLP((7, 6)), tabular.Ensemble((7, 6), 4), tabular.FactorisationMachine(), tabular.DeepFM((7,))]
CASES = {
    **{name: make_formula_case(getattr(tabular, f"{name}_vjp"), draw) for name, draw in FORMULAS.items()},
    **{
        f"{name} by column": make_formula_case(
            getattr(tabular, f"{name}_vjp"), lambda r, batch_shape, d=draw: d(r, batch_shape, (COLUMN_COUNT,))
        )
        for name, draw in FORMULAS.items()
    },
    "lookup": (
        lambda r, batch_shape: ((r.integers(0, BIN_COUNT, batch_shape),), (r.normal(size=(BIN_COUNT, WIDTH)),)),
        _lookup_vjp,
    ),
    "bag_mean": (
        lambda r, batch_shape: ((r.integers(-1, BIN_COUNT, (*batch_shape, 3)),), (r.normal(size=(BIN_COUNT, WIDTH)),)),
        _bag_vjp,
    ),
    "value_scaled": (
        lambda r, batch_shape: (
            (r.integers(0, BIN_COUNT, batch_shape),),
            (r.normal(size=batch_shape), r.normal(size=(BIN_COUNT, WIDTH))),
        ),
        lambda fixed, trained: tabular.value_scaled_vjp(trained[0], *fixed, trained[1]),
    ),
    **{f"{name} layer": make_layer_case(layer) for name, layer in NUMERIC_LAYERS.items()},
    **{type(head).__name__: make_head_case(head) for head in HEADS},
    **{f"{type(head).__name__} with dropout": make_head_case(head, 0.3) for head in HEADS[:2]},
}
parametrize_cases = pytest.mark.parametrize("name", CASES)


def densify_tree(trained, gradients):
    return tree_map(
        lambda p, d: densify_gradient(NumpyBackend(), [d], p) if isinstance(d, Rows) else d, trained, gradients
    )


def list_leaves(tree):
    if isinstance(tree, dict):
        return list_leaves(tuple(tree[key] for key in sorted(tree)))
    return [leaf for branch in tree for leaf in list_leaves(branch)] if isinstance(tree, tuple) else [tree]


@parametrize_cases
@given(seeds, st.sampled_from([(), (6,), (2, 7)]))
def test_pullback_matches_finite_differences(name, seed, batch_shape):
    rng, (draw, vjp) = np.random.default_rng(seed), CASES[name]
    fixed, trained = tree_map(np.asarray, draw(rng, batch_shape))
    value, pullback = vjp(fixed, trained)
    g, direction = rng.normal(size=value.shape), tree_map(lambda p: rng.normal(size=p.shape), trained)
    gradients = densify_tree(trained, pullback(g))
    assert [d.shape for d in list_leaves(gradients)] == [p.shape for p in list_leaves(trained)]
    forward, backward = (
        vjp(fixed, tree_map(lambda p, d, h=h: p + h * d, trained, direction))[0] for h in (1e-7, -1e-7)
    )
    slope = sum(np.vdot(d, v) for d, v in zip(list_leaves(gradients), list_leaves(direction), strict=True))
    assert slope == pytest.approx(np.vdot(g, forward - backward) / 2e-7, rel=1e-4, abs=1e-5)


@parametrize_cases
def test_vjp_under_jit_matches_numpy_and_jax_grad(name):
    jax = pytest.importorskip("jax")
    draw, vjp = CASES[name]

    @jax.jit
    def run_on_jax(fixed, trained, g):
        value, pullback = vjp(fixed, trained)
        return value, pullback(g), jax.grad(lambda t: (vjp(fixed, t)[0] * g).sum())(trained)

    @given(seeds)
    def check_seed(seed):
        rng = np.random.default_rng(seed)
        fixed, trained = draw(rng, (6,))
        value, pullback = vjp(fixed, trained)
        g = rng.normal(size=value.shape)
        with jax.enable_x64(True):
            jitted, analytic, automatic = jax.tree.map(np.array, run_on_jax(fixed, trained, g))
        expected = list_leaves((value, densify_tree(trained, pullback(g))))
        for gradients in (densify_tree(trained, analytic), automatic):
            for actual, expected_leaf in zip(list_leaves((jitted, gradients)), expected, strict=True):
                np.testing.assert_allclose(actual, expected_leaf, rtol=1e-8, atol=1e-8)

    check_seed()


@parametrize_cases
@settings(max_examples=3)
@given(seeds)
def test_vjp_on_strict_array_api_keeps_float32(name, seed):
    draw, vjp = CASES[name]
    inputs = draw(np.random.default_rng(seed), (6,))
    single = tree_map(lambda x: x.astype(np.float32) if x.dtype.kind == "f" else x, inputs)
    value, pullback = vjp(*single)
    assert {x.dtype for x in list_leaves((value, densify_tree(single[1], pullback(value))))} == {np.dtype(np.float32)}
    np.testing.assert_allclose(value, vjp(*inputs)[0], rtol=1e-3, atol=1e-3)
    strict, pull_strict = vjp(*tree_map(array_api_strict.asarray, single))
    for actual, expected_leaf in zip(
        list_leaves((strict, pull_strict(strict))), list_leaves((value, pullback(value))), strict=True
    ):
        np.testing.assert_allclose(np.from_dlpack(actual), expected_leaf, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in CASES if "dropout" not in name])
@given(seeds)
def test_output_row_is_independent_of_batch(name, seed):
    draw, vjp = CASES[name]
    inputs = draw(np.random.default_rng(seed), (2, 11))
    row_inputs = tree_map(lambda x: x[1, 4, ...] if x.shape[:2] == (2, 11) else x, inputs)
    np.testing.assert_allclose(vjp(*row_inputs)[0], vjp(*inputs)[0][1, 4], atol=1e-10)
