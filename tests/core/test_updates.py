import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npembed.core.backend import Rows
from npembed.core.backend_choice import choose_backend
from npembed.core.optimizers import OPTIMIZERS
from npembed.core.updates import Updater

generators = st.integers(0, 2**32).map(np.random.default_rng)


def run_step(backend, updater, carry, gradient, hyperparams, step_index):
    return updater.apply_gradients(
        backend, carry, {"table": gradient}, hyperparams, step_index, lambda name, ids, old, new: new
    )


def run_updates(backend_name, name, table, gradients, **hyperparams):
    backend, optimizer = choose_backend(backend_name, "float64"), OPTIMIZERS[name]
    with backend.make_context():
        table = backend.put(table.copy())
        carry = {"table": table}, {"table": optimizer.init(table)}, {"table": backend.xp.zeros(len(table), "int32")}
        for step_index, gradient in enumerate(gradients):
            compiled = backend.compile(run_step, static=2)
            carry = compiled(
                backend, Updater(optimizer), carry, gradient, {"learning_rate": 0.1, **hyperparams}, step_index
            )
    return np.asarray(carry[0]["table"])


def sample_repeated_rows(rng):
    return [
        Rows(ids, rng.normal(size=(*ids.shape, 3))) for ids in (rng.integers(4, size=(2, 3)), rng.integers(9, size=5))
    ]


def sum_parts(parts):
    dense = np.zeros((40, 3))
    for ids, values in parts:
        for row, value in zip(ids.ravel(), values.reshape(-1, 3), strict=True):
            dense[row] += value
    return dense


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("name", ["sgd", "adagrad", "row-adagrad", "adam"])
@given(generators)
def test_row_updates_equal_dense_ones(backend, name, rng):
    table, steps = rng.normal(size=(40, 3)), [sample_repeated_rows(rng) for _ in range(3)]
    dense = run_updates(backend, name, table, map(sum_parts, steps))
    np.testing.assert_allclose(run_updates(backend, name, table, steps), dense, atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize(
    ("name", "hyperparams", "optax_optimizer"),
    [
        ("sgd", {}, optax.sgd(0.1)),
        ("adagrad", {}, optax.adagrad(0.1, initial_accumulator_value=0, eps=1e-20)),
        ("adam", {}, optax.adam(0.1)),
        ("adam", {"weight_decay": 0.3}, optax.adamw(0.1, weight_decay=0.3)),
    ],
)
@given(generators)
def test_optimizers_equal_optax(backend, name, hyperparams, optax_optimizer, rng):
    table, gradients = rng.normal(size=(5, 3)), rng.normal(size=(4, 5, 3))
    with jax.enable_x64(True):
        expected, state = table, optax_optimizer.init(table)
        for gradient in gradients:
            change, state = optax_optimizer.update(gradient, state, expected)
            expected = optax.apply_updates(expected, change)
    np.testing.assert_allclose(run_updates(backend, name, table, gradients, **hyperparams), expected, atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_lazy_adam_moves_only_touched_rows(backend):
    steps = [[Rows(np.array([row]), np.ones((1, 3)))] for row in (0, 1)]
    lazy, dense = (run_updates(backend, name, np.zeros((4, 3)), steps) for name in ("lazy-adam", "adam"))
    assert lazy[0, 0] == pytest.approx(-0.1) and dense[0, 0] < -0.15
    assert lazy[1, 0] == pytest.approx(dense[1, 0]) and not lazy[2:].any()


@pytest.mark.parametrize(("rows", "width"), [(5, 3), (5, 32), (400, 32), (400, 33)])
def test_add_rows_sums_repeated_ids(rows, width):
    rng = np.random.default_rng(0)
    table, ids, values = rng.normal(size=(rows, width)), rng.integers(5, size=(4, 6)), rng.normal(size=(4, 6, width))
    expected = table + np.eye(rows)[ids.ravel()].T @ values.reshape(24, width)
    np.testing.assert_allclose(choose_backend("numpy").add_rows(table, ids, values), expected)
