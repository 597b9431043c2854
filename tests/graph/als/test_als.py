import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import npembed
from npembed import Graph, InputError
from npembed.graph.tasks import cross_validate_cells

EXACT_OPTIONS = {"dtype": "float64", "tolerance": 0, "backend": "numpy"}


def make_random_graph(entity_count, relation_count, fact_count, seed=0):
    triples = np.random.default_rng(seed).integers([entity_count, relation_count, entity_count], size=(fact_count, 3))
    return Graph([f"e{i}" for i in range(entity_count)], [f"r{i}" for i in range(relation_count)], triples)


def run_dense_als(X, dim, penalty, epochs):
    """Return the scores and the loss of ALS on dense slices, with R from the Kronecker normal equations."""
    values, vectors = np.linalg.eigh((X + X.mT).sum(axis=0))
    A = vectors[:, np.argsort(-abs(values))[:dim]]

    def solve_relations():
        Z = np.kron(A, A)
        return np.stack(
            [np.linalg.solve(Z.T @ Z + penalty * np.eye(dim**2), Z.T @ x.ravel()).reshape(dim, dim) for x in X]
        )

    R = solve_relations()
    for _ in range(epochs):
        G = A.T @ A
        numerator = sum(x @ A @ r.T + x.T @ A @ r for x, r in zip(X, R, strict=True))
        A = numerator @ np.linalg.inv(sum(r @ G @ r.T + r.T @ G @ r for r in R) + penalty * np.eye(dim))
        R = solve_relations()
    return A @ R @ A.T, np.sum((X - A @ R @ A.T) ** 2) + penalty * (np.sum(A**2) + np.sum(R**2))


def score_all_triples(embedding):
    return embedding.params["entity"] @ embedding.params["relation"] @ embedding.params["entity"].T


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("penalty", [0.0, 0.3])
def test_als_matches_dense_reference(backend, penalty):
    pytest.importorskip(backend)
    graph = make_random_graph(13, 3, 150)  # with repeats and loops
    X = np.zeros((3, 13, 13))
    X[graph.train[:, 1], graph.train[:, 0], graph.train[:, 2]] = 1
    expected_scores, expected_loss = run_dense_als(X, 5, penalty, 4)
    options = EXACT_OPTIONS | {"backend": backend}
    embedding = npembed.train(graph, "rescal-als", dim=5, penalty_weight=penalty, epochs=4, **options)
    np.testing.assert_allclose(score_all_triples(embedding), expected_scores, atol=1e-8)
    assert embedding.history[-1].loss == pytest.approx(expected_loss / X.sum(), abs=1e-8)


def test_als_initialization_finds_large_eigenvalues_of_either_sign():
    blocks = [(f"a{k}.{i}", "r", f"b{k}.{j}") for k in (5, 6) for i in range(k) for j in range(k)]
    noise = [(f"c{i}", "r", f"d{i}") for i in range(50)]
    embedding = npembed.train(blocks + noise, "rescal-als", dim=4, epochs=0, penalty_weight=0, **EXACT_OPTIONS)
    np.testing.assert_allclose(embedding.score(blocks + noise), [1] * len(blocks) + [0] * len(noise), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("dim", [4, 9])
def test_als_full_rank_with_rank_one_slice_sum_is_exact(dim, dtype):
    facts = [(str(a), f"plus {(b - a) % 4}", str(b)) for a in range(4) for b in range(4)]
    embedding = npembed.train(facts, "rescal-als", dim=dim, penalty_weight=0, dtype=dtype)
    assert embedding.dim == dim
    assert embedding.params["entity"].dtype == embedding.params["relation"].dtype == dtype
    np.testing.assert_allclose(embedding.score(facts), 1, atol=1e-3)
    assert score_all_triples(embedding).sum() == pytest.approx(16, abs=1e-2)


@pytest.mark.parametrize(
    "facts", [[("a", "r", "a")], [("a", "r", "b"), ("b", "s", "c")], [(f"n{i}", "r", f"n{i + 1}") for i in range(30)]]
)
def test_als_defaults_fit_tiny_graphs(facts):
    assert npembed.train(facts, "rescal-als").score(facts).min() > 0.5


@pytest.mark.parametrize("recipe", ["default", "paper", "best"])
def test_als_saved_model_ranks_and_predicts(recipe, tmp_path):
    graph = npembed.read_graph("family")
    embedding = npembed.train(graph, "rescal-als", recipe, backend="numpy")
    embedding.save(tmp_path / "als.npembed", quiet=True)
    loaded = npembed.load(tmp_path / "als.npembed")
    result = npembed.evaluate(loaded, graph)
    assert result.mrr > 10 * result.chance.mrr
    assert loaded.predict("Ada", "mother") == embedding.predict("Ada", "mother")


def test_als_early_stopping_returns_best_epoch():
    graph = npembed.read_graph("family")
    embedding = npembed.train(graph, "rescal-als", dim=30, patience=2, tolerance=0)
    best = max(embedding.history, key=lambda epoch: epoch.valid_mrr)
    assert embedding.epoch == best.epoch == len(embedding.history) - 2
    without_test = Graph(graph.entities, graph.relations, graph.train, graph.valid)
    assert npembed.evaluate(embedding, without_test, split="valid").mrr == pytest.approx(best.valid_mrr)


def test_als_degree_weighting_solves_weighted_least_squares():
    ids = np.unique(np.random.default_rng(0).integers([9, 1, 9], size=(40, 3)) ** 2 // 8, axis=0)
    graph = npembed.read_graph([(f"e{h}", "r", f"e{t}") for h, _, t in ids])
    options = {"dim": 2, "epochs": 1, "penalty_weight": 0, "degree_weighting": 0.8, "dtype": "float64"}
    model = npembed.train(graph, "rescal-als", **options)
    A, (R,) = model.params["entity"], model.params["relation"]
    X = np.zeros((len(A), len(A)))
    X[graph.train[:, 0], graph.train[:, 2]] = 1
    weights = np.outer(*[(X.sum(axis=0) + X.sum(axis=1)) ** -0.8] * 2)
    errors = A @ R @ A.T - X
    assert np.abs(A.T @ (weights * errors) @ A).max() < 1e-9 < 1e-3 < np.abs(A.T @ errors @ A).max()
    assert model.settings["degree_weighting"] == 0.8


def test_als_stored_settings_reproduce_run():
    graph = make_random_graph(30, 2, 200)
    first = npembed.train(graph, "rescal-als", "paper", dim=5, seed=3, tolerance=0.01)
    np.testing.assert_array_equal(npembed.train(graph, **first.settings).params["entity"], first.params["entity"])


def test_als_stops_on_convergence_or_callback():
    graph = make_random_graph(30, 2, 200)
    assert len(npembed.train(graph, "rescal-als", dim=5, on_epoch=lambda epoch: epoch.epoch == 2).history) == 2
    losses = [epoch.loss for epoch in npembed.train(graph, "rescal-als", dim=5, epochs=500, tolerance=1e-3).history]
    assert abs(losses[-1] - losses[-2]) < 1e-3 <= abs(losses[-2] - losses[-3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0.1}, "learning_rate does not apply to rescal-als"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"dim": 0}, "dim must be"),
        ({"dim": 10**6}, "Lower dim"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"penalty_weight": 1000}, "shrinks every score to zero"),
        ({"recipe": "papr"}, "Did you mean 'paper'"),
    ],
)
def test_als_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        npembed.train(make_random_graph(13, 3, 150), "rescal-als", **options)


def test_als_peak_memory_is_subquadratic_in_entity_count():
    graph = make_random_graph(20_000, 5, 40_000)
    tracemalloc.start()
    npembed.train(graph, "rescal-als", dim=10, epochs=2, backend="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 / 10


def test_als_rules_and_tasks_run_with_numpy_only():
    code = """
import sys
sys.modules.update(dict.fromkeys(["scipy", "sklearn", "jax"]))
import npembed
from npembed.graph import rules
from npembed.graph import tasks
model = npembed.train("family", "rescal-als", dim=20, epochs=2)
assert rules.mine_rules(model, lengths=2) and tasks.cluster_entities(model, 3)
assert tasks.TripleClassifier(model, "family").thresholds
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_als_on_kinships_reaches_paper_auc_pr(data_directory):
    graph = npembed.read_graph(data_directory / "kg" / "kinships-tensor" / "all.tsv")
    assert cross_validate_cells(graph, "rescal-als", normalise="length", backend="numpy").auc_pr >= 0.95
