"""The public functions agree between backends, with `jax.grad` and with `train`, under each JAX transformation."""

import copy
from dataclasses import dataclass
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npembed
from npembed import functional
from npembed.core.optimizers import OPTIMIZERS
from npembed.functional import Hyperparams, LossConfig
from npembed.graph.predictor import score_triple_ids
from npembed.models import MODELS, Model, Weight, make_model

ENTITY_COUNT = 11
RELATION_COUNT = 3
TRIPLES = np.random.default_rng(0).integers([ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT], size=(20, 3))
CASES = [
    (LossConfig(negatives="all", penalty="f2"), Hyperparams(penalty_weight=0.1, relation_prediction=0.5)),
    (LossConfig(negatives=5, self_negative=True, reciprocal=False, tanh_entities=True), Hyperparams(dropout=0.3)),
    (LossConfig(loss="self-adversarial", negatives=4, shared_negatives=False), Hyperparams(temperature=2.0)),
    (LossConfig(loss="margin", negatives=1, shared_negatives=False, reciprocal=False, reduction="sum"), Hyperparams()),
]
seeds = st.integers(0, 2**31)


@dataclass(frozen=True)
class GatedScore(Model):
    """A custom model with only a score, and a shared weight."""

    def weights(self, dim):
        return {"gate": Weight((dim,)), "bias": Weight((dim,), shared=True)}

    def score(self, h, r, t):
        return ((h * r["gate"] + r["bias"]) * t * t).sum(axis=-1)


@dataclass(frozen=True)
class ShiftedQuery(Model):
    """A custom model with only a query."""

    def query(self, h, r):
        return h * r + r


ALL_MODELS = [*map(make_model, MODELS), GatedScore(), ShiftedQuery()]


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def init_params(model, config, seed):
    sizes = {"entity_count": ENTITY_COUNT, "relation_count": RELATION_COUNT, "dim": 2 * max(2, model.dim_multiple)}
    return functional.init_params(model, config, seed, scale=0.4, dtype="float64", **sizes)


def sample_batch(config, key, step):
    return functional.sample_batch(config, key, step, TRIPLES, batch_size=8, entity_count=ENTITY_COUNT)


def assert_trees_close(actual, expected, tolerance=1e-9):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance), actual, expected)


@cache
def compile_both_gradients(model, config):
    def compute(params, key, hyperparams):
        batch = sample_batch(config, key, 1)
        by_autodiff = jax.value_and_grad(partial(functional.compute_loss, model, config))(params, batch, hyperparams)
        return functional.compute_loss_and_gradients(model, config, params, batch, hyperparams), by_autodiff

    return jax.jit(compute)


@pytest.mark.parametrize(
    ("model", "case"), [(model, (index + 2) % len(CASES)) for index, model in enumerate(ALL_MODELS)], ids=str
)
@settings(max_examples=4)
@given(seeds)
def test_pullbacks_equal_jax_grad_on_both_backends(model, case, seed):
    config, hyperparams = CASES[case]
    params = init_params(model, config, seed)
    key = functional.make_key(seed)
    by_pullbacks, by_autodiff = compile_both_gradients(model, config)(params, key, hyperparams)
    on_numpy = functional.compute_loss_and_gradients(model, config, params, sample_batch(config, key, 1), hyperparams)
    assert all(isinstance(gradient, np.ndarray) for gradient in on_numpy[1].values())
    assert_trees_close(by_pullbacks, by_autodiff)
    assert_trees_close(by_pullbacks, on_numpy)


@pytest.mark.parametrize("reciprocal", [True, False])
@pytest.mark.parametrize("model", ALL_MODELS[:-1], ids=str)
def test_scores_equal_those_of_exported_embedding(model, reciprocal):
    config = LossConfig(reciprocal=reciprocal, tanh_entities=reciprocal)
    params = init_params(model, config, 0)
    exported = functional.export_params(model, config, params)
    embedding = npembed.Embedding(model, exported, list("abcdefghijk"), list("rst"))
    queries = TRIPLES[:, :2]
    assert_trees_close(functional.score_triples(model, exported, TRIPLES), score_triple_ids(embedding, TRIPLES))
    for side in ("head", "tail"):
        expected = embedding.scores(queries, side)
        score = partial(functional.score_candidates, model, config, params, queries, side)
        assert_trees_close(score(), expected)
        assert_trees_close(score(np.array([4, 2])), expected[:, [4, 2]])
        assert_trees_close(score(TRIPLES), np.take_along_axis(expected, TRIPLES, axis=1))


def test_scores_accept_traced_ids_with_numpy_params():
    model, config = make_model("transh"), LossConfig()
    params = init_params(model, config, 0)
    score_triples = partial(functional.score_triples, model, params)
    assert_trees_close(jax.jit(jax.vmap(score_triples))(TRIPLES), score_triples(TRIPLES))
    score_heads = partial(functional.score_candidates, model, config, params, side="head")
    assert_trees_close(jax.jit(score_heads)(TRIPLES[:, :2]), score_heads(TRIPLES[:, :2]))


def run_steps_in_python(model, config, optimizer, seed, hyperparams, step_count):
    state = functional.init_train_state(init_params(model, config, seed), optimizer)
    for _ in range(step_count):
        batch = sample_batch(config, functional.make_key(seed), state.step)
        state, _ = functional.run_train_step(model, config, optimizer, state, batch, hyperparams)
    return state


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [(make_model("transh"), "adagrad"), (make_model("rescal"), "lazy-adam"), (GatedScore(), optax.adam(0.05))],
    ids=["transh", "rescal", "custom"],
)
def test_vmap_of_scan_equals_separate_runs(model, optimizer):
    config = LossConfig(negatives=4, penalty="f2")

    def run_steps(params, key, hyperparams):
        def run_step(state, _):
            batch = sample_batch(config, key, state.step)
            return functional.run_train_step(model, config, optimizer, state, batch, hyperparams)

        return jax.lax.scan(run_step, functional.init_train_state(params, optimizer), length=6)[0]

    hyperparams = [
        Hyperparams(learning_rate=0.1, penalty_weight=0.01),
        Hyperparams(learning_rate=0.3, penalty_weight=0.2),
    ]
    runs = [(init_params(model, config, seed), functional.make_key(seed), hyperparams[seed]) for seed in range(2)]
    states = jax.jit(jax.vmap(run_steps))(*jax.tree.map(lambda *leaves: np.stack(leaves), *runs))
    for seed in range(2):
        expected = run_steps_in_python(model, config, optimizer, seed, hyperparams[seed], 6)
        assert_trees_close(jax.tree.map(lambda leaf, seed=seed: leaf[seed], states), expected)


@pytest.mark.parametrize("name", ["transh", "distmult", "tucker", "lfm"])
@pytest.mark.parametrize("case", range(len(CASES)))
def test_train_equals_functional_steps(name, case):
    config, hyperparams = CASES[case]
    options = vars(config) | {key: value for key, value in hyperparams._asdict().items() if value is not None}
    graph = npembed.Graph(list("abcdefghijk"), list("rst"), TRIPLES)
    model = make_model(name)
    options |= {"dim": 4, "batch_size": 8, "group_size": 1, "init_scale": 0.4, "averaging": False, "dtype": "float64"}
    expected = npembed.train(graph, model, epochs=2, seed=3, backend="numpy", **options).params
    state = run_steps_in_python(model, config, "adagrad", 3, hyperparams, 10)
    assert_trees_close(functional.export_params(model, config, state.params), expected)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_train_step_on_numpy_changes_no_argument_and_keeps_float32(optimizer):
    model, config = make_model("distmult"), LossConfig(negatives=2)
    params = functional.init_params(model, config, 0, entity_count=500, relation_count=RELATION_COUNT, dim=4)
    arguments = functional.init_train_state(params, optimizer), sample_batch(config, functional.make_key(0), 0)
    originals = copy.deepcopy(arguments)
    state, loss = functional.run_train_step(model, config, optimizer, *arguments, Hyperparams())
    assert_trees_close(arguments, originals, 0)
    assert not np.array_equal(state.params["entity"], params["entity"])
    assert state.params["entity"].dtype == loss.dtype == np.float32


def test_sparse_gradient_parts_sum_to_dense_gradient():
    model, config = make_model("distmult"), LossConfig(negatives=3)
    arguments = (
        model,
        config,
        init_params(model, config, 0),
        sample_batch(config, functional.make_key(0), 0),
        Hyperparams(),
    )
    actual = np.zeros((ENTITY_COUNT, 4))
    for ids, values in functional.compute_loss_and_gradients(*arguments, sparse=True)[1]["entity"]:
        np.add.at(actual, ids, values)
    assert_trees_close(actual, functional.compute_loss_and_gradients(*arguments)[1]["entity"])


def test_invalid_arguments_raise_input_error():
    with pytest.raises(npembed.InputError, match="Did you mean 'softmax'"):
        LossConfig(loss="sofmax")
    with pytest.raises(npembed.InputError, match="multiple of 2"):
        functional.init_params(make_model("complex"), LossConfig(), 0, entity_count=2, relation_count=1, dim=3)
    with pytest.raises(npembed.InputError, match=r"shape \(n, 3\)"):
        functional.sample_batch(LossConfig(), functional.make_key(0), 0, TRIPLES[:, :2], batch_size=2, entity_count=2)
    with pytest.raises(npembed.InputError, match="make_key"):
        sample_batch(LossConfig(), jax.random.key(0), 0)
