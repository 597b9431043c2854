"""Worked values, and comparisons with naive implementations of each formula."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from npembed import InputError, tabular
from npembed.core.random import make_root_key, sample_bits
from npembed.nn.layers import NUMERIC_LAYERS
from npembed.nn.mlp import Dropout
from npembed.tabular.heads import pair_products_vjp

rng = np.random.default_rng(0)


def test_soft_bin_matches_worked_values():
    weights = tabular.soft_bin(np.array([1, 0.25, 3]), np.arange(3.0), np.eye(3))
    expected = [[0, 1, 0], [0.907509, 0.063057, 0.029434], [0.242184, 0.286106, 0.471710]]
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_soft_bin_at_center_has_zero_gradient():
    _, pullback = tabular.soft_bin_vjp(np.float32([1]), np.float32([0, 1, 2]), np.eye(3, dtype=np.float32))
    assert pullback(np.float32([[1, 2, 3]]))[0] == 0


def test_soft_binning_layer_matches_formula_per_column():
    table, bins = rng.normal(size=(2, 5, 3)), np.array([2.0, 4.0])
    vectors = tabular.SoftBinning()({"table": table}, np.array([0.25, 1e9]), bins)
    np.testing.assert_allclose(vectors[0], tabular.soft_bin(np.array(0.25), np.arange(3.0), table[0, :3]))
    np.testing.assert_allclose(vectors[1], table[1, 4])


def test_value_scaled_matches_worked_values():
    x = np.array([[0.001, 0.1], [0.002, 0.1], [0.003, 0.2]])
    codes, counts = tabular.rank_codes(x)
    rows = tabular.shared_rows(codes, counts)
    assert (counts.tolist(), tabular.column_offsets(counts).tolist()) == ([3, 2], [0, 3])
    assert rows.tolist() == [[0, 3], [1, 3], [2, 4]]
    np.testing.assert_allclose(tabular.value_scaled(x, rows, np.eye(5))[2], [[0, 0, 0.003, 0, 0], [0, 0, 0, 0, 0.2]])


def test_value_scaled_layer_at_zero_returns_intercept():
    params = {"slope": rng.normal(size=(1, 5, 3)), "level": rng.normal(size=(1, 5, 3))}
    middle, top = tabular.ValueScaled()(params, np.array([[2.0], [4.0]]), np.array([4.0]))[:, 0]
    np.testing.assert_allclose(middle, params["level"][0, 2])
    np.testing.assert_allclose(top, 3**0.5 * params["slope"][0, 4] + params["level"][0, 4])


def test_piecewise_linear_matches_worked_values_and_edge_slope():
    edges = np.array([0.0, 1, 3, 7])
    value, pullback = tabular.piecewise_linear_vjp(np.array([2.0, -1, 9, 1]), edges, np.eye(3))
    np.testing.assert_allclose(value, [[1, 0.5, 0], [-1, 0, 0], [1, 1, 1.5], [1, 0, 0]])
    np.testing.assert_allclose(pullback(np.ones((4, 3)))[0], [0.5, 1, 0.25, 0.5])


def test_periodic_and_autodis_match_their_formulas():
    x, f, weight, bias = 0.7, rng.normal(size=3), rng.normal(size=(6, 9)), rng.normal(size=9)
    waves = [wave(2 * np.pi * frequency * x) for wave in (np.cos, np.sin) for frequency in f]
    np.testing.assert_allclose(tabular.periodic(np.array(x), f, weight, bias), np.maximum(waves @ weight + bias, 0))
    scale, mixing = np.array([1.0, -2, 3]), rng.normal(size=(3, 3))
    hidden = np.array([0.7, -0.014, 2.1])
    powers = np.exp((hidden @ mixing + 0.3 * hidden) / 2)
    np.testing.assert_allclose(tabular.autodis(np.array(x), scale, mixing, np.eye(3), 0.3, 2), powers / powers.sum())


def test_pair_products_sum_over_pairs():
    e = rng.normal(size=(4, 3))
    np.testing.assert_allclose(pair_products_vjp(e)[0], sum(a * b for a, b in itertools.combinations(e, 2)))


def test_ensemble_member_equals_mlp_on_scaled_input():
    head, e = tabular.Ensemble((6,), members=3), rng.normal(size=(5, 2, 4))
    params = {name: rng.normal(size=value.shape) for name, value in head.init(2, 4, 2, rng).items()}
    hidden = np.maximum(e.reshape(5, 8) * params["scale"][1] @ params["hidden0.weight"] + params["hidden0.bias"], 0)
    expected = hidden @ params["output.weight"][1] + params["output.bias"][1]
    np.testing.assert_allclose(head(params, e)[:, 1], expected)
    member_params = params | {"output.weight": params["output.weight"][1], "output.bias": params["output.bias"][1]}
    np.testing.assert_allclose(tabular.MLP((6,))(member_params, e * params["scale"][1].reshape(2, 4))[:, 0], expected)


def test_dropout_masks_match_rate_and_are_uncorrelated():
    masks = [
        Dropout(sample_bits(make_root_key(0), (2, 2064))[0], 0.25).compute_keep_mask(layer, 2000, 64)
        for layer in (0, 1)
    ]
    assert np.abs(masks[0].mean(axis=0) - 0.75).max() < 0.04
    assert np.abs(np.corrcoef(np.hstack(masks).T) - np.eye(128)).max() < 0.12


@pytest.mark.parametrize("invalid_id", [-1, 3])
def test_lookup_out_of_range_id_raises(invalid_id):
    with pytest.raises(InputError, match="rows 0 to 2"):
        tabular.lookup(np.array([0, invalid_id]), np.eye(3))
    with pytest.raises(InputError, match="Column 0 has codes 0 to 2"):
        tabular.shared_rows(np.array([[invalid_id, 0]]), [3, 2])
    jax = pytest.importorskip("jax")
    with pytest.raises(InputError, match="rows 0 to 2"):
        tabular.lookup(jax.numpy.array([0, invalid_id]), np.eye(3))
    assert np.isnan(jax.jit(tabular.lookup)(np.array([invalid_id]), np.eye(3))).all()


@pytest.mark.parametrize("name", NUMERIC_LAYERS)
def test_numeric_layer_is_invariant_to_units_and_finite_on_outliers(name):
    x = np.concatenate([np.zeros(900), rng.lognormal(0, 3, 100)])
    probe = np.array([0, 0.5, 7, 1e30, -1e30])
    vectors = []
    for scale, shift in [(1, 0), (1e-9, 0), (1e3, 1.7e9)]:
        edges = tabular.quantile_edges(x * scale + shift, 16)
        layer, bins = NUMERIC_LAYERS[name], np.array([len(edges) - 1.0])
        params = layer.init(bins, 4, np.random.default_rng(0))
        vectors.append(layer(params, tabular.bin_units(probe * scale + shift, edges)[:, None], bins))
    assert np.isfinite(vectors).all() and np.ptp(vectors[0], axis=0).max() > 0.01
    np.testing.assert_allclose(vectors[1:], [vectors[0]] * 2, atol=1e-6)


def test_quantile_edges_fill_bins_equally_with_one_bin_per_frequent_value():
    assert tabular.quantile_edges([3, 1, np.nan, 1, 2]).tolist() == [1, 2, 3]
    assert tabular.quantile_edges(np.arange(1, 101), 4).tolist() == [1, 25, 50, 75, 100]
    assert tabular.quantile_edges([0] * 9000 + list(range(1, 91)), 4).tolist() == [0, 30, 60, 90]


def test_tree_edges_bracket_the_steps():
    x = rng.permutation(300).astype(float)
    assert tabular.tree_edges(x, (x >= 70) + 3.0 * (x >= 200), bins=5).tolist() == [0, 69, 70, 199, 200, 299]


def test_tabular_import_loads_no_jax_sklearn_or_narwhals():
    code = "import sys, npembed.tabular; print({'jax', 'sklearn', 'narwhals'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
