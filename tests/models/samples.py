"""The models under test, random inputs for them, and comparisons of trees of arrays."""

import math
from dataclasses import fields

import array_api_strict
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

from npembed.core.arrays import tree_map
from npembed.models import MODELS, RotatE
from npembed.models.geometry import NORMS

SMALL_OPTIONS = {"lfm": {"atoms": 9, "radius": 2.0}, "ntn": {"slices": 2}, "tucker": {"relation_dim": 2}}
ALL_MODELS = [
    model(**SMALL_OPTIONS.get(name, {}), **options)
    for name, model in MODELS.items()
    for options in ([{"norm": norm} for norm in NORMS] if "norm" in [f.name for f in fields(model)] else [{}])
]
ALL_MODELS.remove(RotatE("squared"))  # TransE's covers that comparator
rng_strategy = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def format_model_id(model):
    return f"{model.name}-{model.norm}" if hasattr(model, "norm") else model.name


def parametrize_models(condition=lambda model: True):
    return pytest.mark.parametrize("model", list(filter(condition, ALL_MODELS)), ids=format_model_id)


def get_test_dim(model):
    """Return a size that differs from all others in these tests, so that a swapped axis fails."""
    return model.dim_multiple * math.ceil(7 / model.dim_multiple)


def sample_entities(rng, model, *leading_shape):
    # About unit length: tanh is not saturated, and length constraints hold for some rows only.
    return rng.normal(size=(*leading_shape, get_test_dim(model))) * 0.4


def sample_relations(rng, model, *leading_shape):
    weights = model.weights(get_test_dim(model))
    return model.pack_weights(
        {name: rng.normal(size=(*(() if w.shared else leading_shape), *w.shape)) for name, w in weights.items()}
    )


def sample_triples(rng, model, h=(), r=(), t=()):
    return sample_entities(rng, model, *h), sample_relations(rng, model, *r), sample_entities(rng, model, *t)


def index_relations(model, r, index):
    """Return `r[index]`, without indexing shared weights."""
    weights = model.weights(get_test_dim(model))
    return model.pack_weights(
        {name: x if weights[name].shared else x[index] for name, x in model.unpack_weights(r).items()}
    )


def sample_like(rng, tree):
    return tree_map(lambda x: rng.normal(size=x.shape).astype(x.dtype), tree)


SECOND_DEVICE = array_api_strict.Device("device1")


def to_second_device(x):
    return array_api_strict.asarray(x, device=SECOND_DEVICE)


def from_second_device(x):
    assert x.device == SECOND_DEVICE
    return np.from_dlpack(x.to_device(array_api_strict.Device("CPU_DEVICE")))


def assert_close(actual, expected, tolerance=1e-10):
    """Assert that two trees have the same structure, shapes and values."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b), path
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False, err_msg=str(path))


def assert_matches_differences(rng, vjp, inputs, name=""):
    """Compare the pullback with a finite difference, along a random direction for each input."""
    value, pullback = vjp(*inputs)
    cotangent = sample_like(rng, value)
    leaves, structure = jax.tree.flatten(inputs)
    for i, gradient in enumerate(structure.flatten_up_to(pullback(cotangent))):
        assert gradient.shape == leaves[i].shape, (name, i)
        direction = rng.normal(size=gradient.shape)
        perturbed_values = [
            vjp(*structure.unflatten([*leaves[:i], leaves[i] + step * direction, *leaves[i + 1 :]]))[0]
            for step in (1e-7, -1e-7)
        ]
        numeric_derivative = sum(
            jax.tree.leaves(tree_map(lambda g, a, b: np.sum(g * (a - b)) / 2e-7, cotangent, *perturbed_values))
        )
        assert np.sum(gradient * direction) == pytest.approx(numeric_derivative, rel=1e-5, abs=1e-5), (name, i)
