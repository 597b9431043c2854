import math

import array_api_strict
import jax
import numpy as np
import pytest
from hypothesis import given

from npembed.core import losses
from npembed.core.arrays import tree_map
from tests.models.samples import (
    assert_close,
    assert_matches_differences,
    from_second_device,
    rng_strategy,
    to_second_device,
)


def log_sigmoid(x):
    return -math.log(1 + math.exp(-x))


def adversarial_loss(s, false, held):
    weights = [math.exp(0.7 * x) / sum(math.exp(0.7 * y) for y in held) for x in held]
    return -log_sigmoid(1.5 + s) - sum(w * log_sigmoid(-1.5 - x) for w, x in zip(weights, false, strict=True))


# name: (actual, its formula for one true score and a list of false ones)
LOSSES = {
    "margin": (
        lambda true, false: losses.margin_vjp(true, false, 1.5),
        lambda s, false: sum(max(0, 1.5 - s + x) for x in false) / len(false),
    ),
    "sigmoid-margin": (
        lambda true, false: losses.sigmoid_margin_vjp(true, false, 0.3),
        lambda s, false: np.mean([max(0, 0.3 - math.exp(log_sigmoid(s)) + math.exp(log_sigmoid(x))) for x in false]),
    ),
    "logistic": (
        lambda true, false: losses.logistic_vjp(true, false, 1.5),
        lambda s, false: -log_sigmoid(1.5 + s) - sum(log_sigmoid(-1.5 - x) for x in false) / len(false),
    ),
    "self-adversarial": (
        lambda true, false: losses.self_adversarial_vjp(true, false, 1.5, 0.7),
        lambda s, false: adversarial_loss(s, false, false),
    ),
    "softmax": (losses.softmax_vjp, lambda s, false: -s + math.log(math.exp(s) + sum(map(math.exp, false)))),
}
every_loss = pytest.mark.parametrize("name", LOSSES)
every_unbounded_loss = pytest.mark.parametrize("name", [name for name in LOSSES if name != "sigmoid-margin"])


def sample_inputs(rng, dtype="float64"):
    return tuple((2 * rng.normal(size=shape)).astype(dtype) for shape in ((2, 3), (2, 3, 5), (2, 3)))


def run_loss(name, true, false, g):
    loss, pullback = LOSSES[name][0](true, false)
    return loss, pullback(g)


@every_loss
@given(rng=rng_strategy)
def test_loss_equals_formula(name, rng):
    true, false, _ = sample_inputs(rng)
    actual, formula = LOSSES[name]
    assert_close(actual(true, false)[0], np.vectorize(formula, [float], signature="(),(k)->()")(true, false))


@pytest.mark.parametrize("name", ["margin", "logistic", "softmax"])
@given(rng=rng_strategy)
def test_loss_gradients_match_finite_differences_and_autodiff(name, rng):
    true, false, g = sample_inputs(rng)
    assert_matches_differences(rng, LOSSES[name][0], (true, false))
    with jax.enable_x64(True):
        automatic = jax.vjp(lambda *scores: LOSSES[name][0](*scores)[0], true, false)[1](g)
    assert_close(run_loss(name, true, false, g)[1], automatic)


@given(rng_strategy)
def test_self_adversarial_weights_are_held_constant(rng):
    true, held = rng.normal(size=()), rng.normal(size=5)

    def vjp(true, false):
        return np.array(adversarial_loss(true, false, held)), LOSSES["self-adversarial"][0](true, false)[1]

    assert_matches_differences(rng, vjp, (true, held))


@every_loss
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_loss_backends_agree_and_preserve_dtype(name, dtype, tolerance):
    inputs = sample_inputs(np.random.default_rng(0), dtype)
    with jax.enable_x64(True):
        compiled = jax.jit(run_loss, static_argnums=0)(name, *inputs)
    strict = tree_map(from_second_device, run_loss(name, *map(to_second_device, inputs)))
    expected = run_loss(name, *inputs)
    assert_close((compiled, strict), (expected, expected), tolerance)
    assert {x.dtype.name for x in jax.tree.leaves((compiled, strict, expected))} == {dtype}


@every_unbounded_loss
def test_masked_negative_has_no_loss_and_no_gradient(name):
    true, false, g = sample_inputs(np.random.default_rng(0), "float32")
    loss, (_, d_false) = run_loss(name, true, np.where(np.arange(5) == 4, np.float32(losses.MASKED), false), g)
    assert not d_false[..., 4].any()
    assert_close(loss, run_loss(name, true, np.where(np.arange(5) == 4, np.float32(-200), false), g)[0], 1e-6)


@every_loss
def test_fully_masked_negatives_add_no_loss(name):
    loss, gradients = run_loss(name, np.full(2, 50, "float32"), np.full((2, 3), losses.MASKED, "float32"), np.ones(2))
    assert_close((loss, gradients), (np.zeros(2), (np.zeros(2), np.zeros((2, 3)))))


@every_unbounded_loss
def test_huge_scores_do_not_overflow(name):
    true, false = np.array([1e4, -1e4], "float32"), np.array([[-1e4, -2e4], [1e4, 1e4]], "float32")
    loss, (d_true, d_false) = run_loss(name, true, false, np.ones(2, "float32"))
    assert_close((loss, d_true, d_false), (np.array([0, 2e4]), np.array([0, -1]), np.array([[0, 0], [0.5, 0.5]])), 1e-3)


def test_sigmoid_margin_saturates_and_ignores_masked_negative():
    true, false = np.array([-1e4], "float32"), np.array([[1e4, losses.MASKED]], "float32")
    assert_close(
        run_loss("sigmoid-margin", true, false, np.ones(1, "float32")), (np.array([0.65]), (0 * true, 0 * false)), 1e-6
    )


def test_margin_gradient_is_zero_at_kink():
    loss, (d_true, d_false) = run_loss("margin", np.array(2.0), np.array([0.5]), np.array(1.0))
    assert (loss, d_true, d_false[0]) == (0, 0, 0)


@given(rng_strategy)
def test_cross_entropy_equals_negative_log_probability(rng):
    logits, labels, g = 3 * rng.normal(size=(2, 3, 5)), rng.integers(0, 5, (2, 3)), rng.normal(size=(2, 3))
    chances, is_label = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True), np.eye(5)[labels]
    expected = -np.log(np.vecdot(chances, is_label)), g[..., None] * (chances - is_label)
    with jax.enable_x64(True), jax.default_device("cpu"):  # NumPy can share only a CPU's arrays
        for xp in (np, array_api_strict, jax.numpy):
            loss, pullback = losses.cross_entropy_vjp(xp.asarray(logits), xp.asarray(labels))
            assert_close((np.from_dlpack(loss), np.from_dlpack(pullback(xp.asarray(g)))), expected)
        automatic = jax.vjp(lambda x: losses.cross_entropy_vjp(x, labels)[0], logits)[1](g)[0]
    assert_close(automatic, expected[1])


def test_cross_entropy_stays_on_input_device():
    inputs = np.array([[1.0, 2, 3], [0, 0, 1]]), np.array([2, 0]), np.array([1.0, -2])
    (loss, pullback), (expected, pull_expected) = (
        losses.cross_entropy_vjp(*map(place, inputs[:2])) for place in (to_second_device, np.asarray)
    )
    got = tree_map(from_second_device, (loss, pullback(to_second_device(inputs[2]))))
    assert_close(got, (expected, pull_expected(inputs[2])))
