"""The trainable layers, the encoder and the heads under a user's own JAX transformations and optax."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npembed import tabular
from npembed.nn.encoder import Encoder
from npembed.nn.layers import NUMERIC_LAYERS

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")

ROW_COUNT = 6
WIDTH = 3
BINS = np.array([4.0, 2.0])
LEVEL_COUNTS = [3, 2]
HEADS = [tabular.MLP((5,)), tabular.Ensemble((5,), 2), tabular.FactorisationMachine(), tabular.DeepFM((5,))]
seeds = st.integers(0, 2**32 - 1)
seeded = settings(max_examples=5, derandomize=True, deadline=None)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def assert_trees_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-9), actual, expected)


def draw_ids(generator):
    return tabular.shared_rows(generator.integers(0, LEVEL_COUNTS, (ROW_COUNT, 2)), LEVEL_COUNTS)


def make_numeric_case(layer):
    """Return (init, draw_inputs, vjp). `vjp` maps (params, inputs) to the output and a pullback to `params`."""
    return (
        lambda generator: layer.init(BINS, WIDTH, generator),
        lambda generator: generator.uniform(0, BINS, (ROW_COUNT, 2)),
        lambda params, positions: layer.vjp(params, positions, BINS),
    )


def make_head_case(head):
    def vjp(params, vectors):
        outputs, pullback = head.vjp(params, vectors)
        return outputs, lambda g: pullback(g)[0]

    return (
        lambda generator: head.init(2, WIDTH, 2, generator),
        lambda generator: generator.normal(size=(ROW_COUNT, 2, WIDTH)),
        vjp,
    )


def make_encoder_case():
    encoder = Encoder(tabular.PiecewiseLinear(), WIDTH)

    def draw_inputs(generator):
        return {
            "ids": draw_ids(generator),
            "bag0": generator.integers(-1, sum(LEVEL_COUNTS), (ROW_COUNT, 3)),
            "positions": generator.uniform(0, BINS, (ROW_COUNT, 2)),
            "means": generator.normal(size=(ROW_COUNT, 3, 2)),
            "extras": generator.normal(size=(ROW_COUNT, 1, 2)),
        }

    def vjp(params, inputs):
        vectors, pullback = encoder.vjp(params, inputs, BINS)

        def pull_dense(g):
            gradients = pullback(g)
            return gradients | {"levels": tabular.densify_rows(gradients["levels"], params["levels"])}

        return vectors, pull_dense

    return lambda generator: encoder.init(draw_inputs(generator), sum(LEVEL_COUNTS), BINS, generator), draw_inputs, vjp


CATEGORICAL = tabular.Categorical()
CASES = {
    **{name: make_numeric_case(layer) for name, layer in NUMERIC_LAYERS.items()},
    **{type(head).__name__: make_head_case(head) for head in HEADS},
    "categorical": (lambda generator: CATEGORICAL.init(LEVEL_COUNTS, WIDTH, generator), draw_ids, CATEGORICAL.vjp),
    "encoder": make_encoder_case(),
}


@pytest.mark.parametrize("name", CASES)
def test_vjp_under_jit_vmap_and_grad_matches_numpy(name):
    init, draw_inputs, vjp = CASES[name]
    constant_inputs = draw_inputs(np.random.default_rng(0))  # NumPy arrays that the traced functions close over

    def compute_gradients(params, inputs):
        outputs, pullback = vjp(params, inputs)
        return outputs, pullback(2 * outputs)

    def compute_loss(params):
        return (vjp(params, constant_inputs)[0] ** 2).sum()

    @jax.jit
    def run_on_jax(stacked_params, stacked_inputs):
        automatic = jax.vmap(jax.grad(compute_loss))(stacked_params)
        return jax.vmap(compute_gradients)(stacked_params, stacked_inputs), automatic

    def stack_trees(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    @seeded
    @given(seeds)
    def check_seed(seed):
        generator = np.random.default_rng(seed)
        params = [init(generator) for _ in range(2)]
        inputs = [draw_inputs(generator) for _ in range(2)]
        originals = copy.deepcopy((params, inputs))
        analytic, automatic = run_on_jax(stack_trees(params), stack_trees(inputs))
        assert_trees_close(analytic, stack_trees(list(map(compute_gradients, params, inputs))))
        assert_trees_close(automatic, stack_trees([compute_gradients(run, constant_inputs)[1] for run in params]))
        jax.tree.map(np.testing.assert_array_equal, (params, inputs), originals)

    check_seed()


def test_optax_training_under_scan_matches_numpy_pullbacks():
    edges = np.array([-2.0, -1, 0, 0.5, 2])
    bins = np.array([4.0])
    numeric = tabular.Periodic(waves=2)
    head = tabular.MLP((5,))
    learning_rate = 0.05
    optimizer = optax.sgd(learning_rate)

    def compute_loss(params, ids, x, y):
        categories = CATEGORICAL.apply(params["levels"], ids)
        numbers = numeric.apply(params["numeric"], tabular.bin_units(x, edges), bins)
        outputs = head.apply(params["head"], jax.numpy.concat([categories, numbers], axis=1))
        return ((outputs - y) ** 2).mean()

    def step_with_optax(state, batch):
        params, optimizer_state = state
        updates, optimizer_state = optimizer.update(jax.grad(compute_loss)(params, *batch), optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), None

    @jax.jit
    def train_with_optax(params, batches):
        return jax.lax.scan(step_with_optax, (params, optimizer.init(params)), batches)[0][0]

    def step_with_numpy(params, ids, x, y):
        categories, pull_categories = CATEGORICAL.vjp(params["levels"], ids)
        numbers, pull_numbers = numeric.vjp(params["numeric"], tabular.bin_units(x, edges), bins)
        outputs, pull_head = head.vjp(params["head"], np.concatenate([categories, numbers], axis=1))
        d_head, de = pull_head(2 * (outputs - y) / y.size)
        gradients = {"levels": pull_categories(de[:, :2]), "numeric": pull_numbers(de[:, 2:]), "head": d_head}
        return jax.tree.map(lambda value, gradient: value - learning_rate * gradient, params, gradients)

    @seeded
    @given(seeds)
    def check_seed(seed):
        generator = np.random.default_rng(seed)
        params = {
            "levels": CATEGORICAL.init(LEVEL_COUNTS, WIDTH, generator),
            "numeric": numeric.init(bins, WIDTH, generator),
            "head": head.init(3, WIDTH, 1, generator),
        }
        ids = np.stack([draw_ids(generator) for _ in range(4)])
        batches = ids, generator.normal(0, 2, (4, ROW_COUNT, 1)), generator.normal(size=(4, ROW_COUNT, 1, 1))
        actual = train_with_optax(params, batches)
        for batch in zip(*batches, strict=True):
            params = step_with_numpy(params, *batch)
        assert_trees_close(actual, params)

    check_seed()
