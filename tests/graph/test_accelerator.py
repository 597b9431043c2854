"""The GPU code paths, run on JAX's default device."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from npembed import evaluate, train
from npembed.core.errors import DivergenceError
from npembed.core.jax_backend import JaxBackend
from npembed.graph.ranking.cpu_counter import CpuRankCounter
from npembed.models import TransH


@pytest.fixture(autouse=True, scope="module")
def mock_accelerator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JaxBackend, "is_accelerator", True)
        patch.setattr(JaxBackend, "is_single_gpu", True)
        jax.clear_caches()
        yield
    jax.clear_caches()


@pytest.mark.parametrize(
    ("model", "reciprocal", "filtered", "memory_budget"),
    [
        ("transh", False, True, 256),
        ("transh", True, True, 0.3),
        ("rescal", False, False, 0.3),
        ("complex", False, True, 0.01),
        ("lfm", True, True, 256),
        ("ntn", False, True, 1),
        (TransH("l1"), False, True, 1),
    ],
    ids=str,
)
def test_gpu_counter_matches_numpy_and_sends_only_ties_to_host(
    family_graph, monkeypatch, model, reciprocal, filtered, memory_budget
):
    graph = replace(family_graph, test=family_graph.train[:400])
    embedding = train(graph, model, epochs=0, dim=12, init_scale=0.3, reciprocal=reciprocal, backend="numpy")
    table, (duplicate_id, near_duplicate_id) = embedding.params["entity"], np.unique(graph.test[:, 2])[:2]
    table[-1], table[-2] = table[duplicate_id], table[near_duplicate_id] * np.float32(1 + 2e-7)
    expected = evaluate(embedding, graph, filtered=filtered, backend="numpy").ranks

    host_triple_counts, count_negatives = [], CpuRankCounter.count_negatives

    def record_and_count(counter, request):
        host_triple_counts.append(len(request.triples))
        return count_negatives(counter, request)

    monkeypatch.setattr(CpuRankCounter, "count_negatives", record_and_count)
    ranks = evaluate(embedding, graph, filtered=filtered, memory_budget=memory_budget, backend="jax").ranks
    np.testing.assert_array_equal(ranks, expected)
    assert 0 < (expected % 1 > 0).sum() <= sum(host_triple_counts) < 0.1 * expected.size


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e38), ("float64", 1e308)])
def test_gpu_counter_overflow_raises_divergence_error(toy, dtype, value):
    embedding = train(toy, "distmult", epochs=0, dim=8, init_scale=1.0, dtype=dtype)
    embedding.params["relation"][1] = value
    with pytest.raises(DivergenceError):
        evaluate(embedding, toy, backend="jax")


@pytest.mark.parametrize(
    "options", [{"negatives": "all"}, {"negatives": 2, "shared_negatives": False, "reciprocal": False}], ids=str
)
def test_train_resumed_across_backends_matches_numpy(toy, assert_same_params, tmp_path, options):
    options = {"dim": 4, "dtype": "float64", "batch_size": 3, "init_scale": 0.1, "validate_every": 1, **options}
    expected = train(toy, "distmult", epochs=4, backend="numpy", **options)
    for epochs, backend in ((1, "numpy"), (2, "jax"), (3, "numpy"), (4, "jax")):
        run = train(toy, "distmult", epochs=epochs, backend=backend, checkpoint=tmp_path / "c", resume=True, **options)
    assert_same_params(run, expected, 1e-8)
    np.testing.assert_allclose([e[:3] for e in run.history], [e[:3] for e in expected.history], rtol=1e-8)
    run.params["entity"][0] = 0  # an ordinary array, which the user may edit
