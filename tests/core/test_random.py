import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npembed.core import random
from npembed.core.loop import sample_epoch_indices

seed_strategy = st.integers(0, 2**40)


def sample_streams(key):
    keys = random.fold_in(random.fold_in(key, "stream"), key.__array_namespace__().arange(3))
    return random.sample_integers(keys, (5, 2), 14541), random.sample_uniform(keys, (7,))


@given(seed_strategy)
def test_sampling_under_jit_matches_numpy(seed):
    key = random.make_root_key(seed)
    for eager, compiled in zip(sample_streams(key), jax.jit(sample_streams)(jnp.asarray(key)), strict=True):
        np.testing.assert_array_equal(eager, compiled, strict=True)


@given(seed_strategy, st.integers(1, 40), st.integers(1, 40))
def test_epoch_positions_each_epoch_is_permutation(seed, step_count, batch_size):
    positions = sample_epoch_indices(random.make_root_key(seed), np.arange(2 * step_count), step_count, batch_size, np)
    for epoch in positions.reshape(2, -1):
        assert sorted(epoch) == list(range(step_count * batch_size))


def test_epoch_positions_batches_are_shuffled_and_differ_between_epochs():
    first, second = sample_epoch_indices(random.make_root_key(0), np.arange(200), 100, 100, np).reshape(2, 100, 100)
    assert abs(np.corrcoef(first.ravel(), np.arange(10_000))[0, 1]) < 0.04
    assert np.mean([len(set(a) & set(b)) for a, b in zip(first, second, strict=True)]) < 1.5


def test_sample_integers_across_steps_are_uniform_and_independent():
    samples = random.sample_integers(random.fold_in(random.make_root_key(1), np.arange(2)), (50_000,), 10)
    pairs = np.bincount(samples[0] * 10 + samples[1], minlength=100)
    assert ((pairs - 500) ** 2 / 500).sum() < 150  # chi-squared, 99 degrees of freedom


def test_sample_normal_rows_subrange_matches_full_table():
    table = random.sample_normal_rows(3, "entity", range(9000), (2,), "float64")
    np.testing.assert_array_equal(
        table[4000:8500], random.sample_normal_rows(3, "entity", range(4000, 8500), (2,), "float64")
    )
    assert abs(table.std() - 1) < 0.03


def test_sample_integers_large_limit_has_no_modulo_bias():
    limit = 10**9
    samples = random.sample_integers(random.make_root_key(0), (400_000,), limit)
    assert abs(np.mean(samples < 2**32 % limit) - 2**32 % limit / limit) < 0.004
