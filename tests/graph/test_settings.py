"""Every setting changes a run, and in the way that it should."""

import sys
from dataclasses import fields, replace

import jax
import numpy as np
import pytest

import npembed
from npembed import InputError, evaluate, train
from npembed.core import backend_choice
from npembed.core.backend_choice import choose_backend
from npembed.graph.options import TrainOptions, describe_options
from npembed.graph.recipes.resolve import resolve_recipe
from npembed.graph.recipes.size import GraphSize
from npembed.graph.settings import MACHINE_OPTIONS, TrainingSettings
from npembed.models import MODELS

BASE_OPTIONS = {"model": "distmult", "dim": 6, "epochs": 2, "batch_size": 50, "init_scale": 0.3, "negatives": 5}
BASE_OPTIONS |= {"dtype": "float64", "backend": "numpy", "validate_every": 0, "averaging": False}
# A new value, and what else the setting needs in order to matter.
CHANGES = {
    "dim": (4, {}),
    "epochs": (3, {}),
    "batch_size": (20, {}),
    "loss": ("logistic", {}),
    "negatives": (6, {}),
    "shared_negatives": (False, {}),
    "popular_negatives": (0.5, {}),
    "self_negative": (True, {}),
    "sampling": ("bern", {}),
    "reciprocal": (False, {}),
    "margin": (0.1, {"loss": "margin"}),
    "temperature": (3.0, {"loss": "self-adversarial"}),
    "penalty": ("f2", {"penalty_weight": 0.01}),
    "penalty_weight": (0.5, {}),
    "relation_prediction": (1.0, {}),
    "frequency_weighting": (True, {}),
    "unit_entities": (True, {}),
    "tanh_entities": (True, {}),
    "init_scale": (0.2, {}),
    "optimizer": ("row-adagrad", {}),
    "learning_rate": (0.05, {}),
    "weight_decay": (0.1, {}),
    "averaging": (True, {}),
    "reduction": ("sum", {"optimizer": "sgd", "reduction": "mean"}),
    "group_size": (5, {}),
    "validate_every": (1, {"epochs": 12}),
    "validation_size": (2, {"epochs": 12, "validate_every": 1}),
    "patience": (1, {"epochs": 40, "validate_every": 1, "patience": 0}),
    "seed": (1, {}),
    "dtype": ("float32", {}),
    "precision": ("bfloat16", {"backend": "jax", "dtype": "float32", "negatives": "all"}),
    "dropout": (0.3, {}),
}


def train_with(graph, **changes):
    return train(graph, **(BASE_OPTIONS | changes))


def test_train_options_are_typed_and_documented():
    assert set(describe_options()) <= set(TrainOptions.__annotations__)
    assert all(f"{name}: " in train.__doc__ for name in TrainOptions.__annotations__)


@pytest.mark.parametrize(
    "name", [field.name for field in fields(TrainingSettings) if field.name not in MACHINE_OPTIONS]
)
def test_setting_changes_trained_model(toy, name):
    value, prerequisites = CHANGES[name]
    before, after = (train_with(toy, **options) for options in (prerequisites, prerequisites | {name: value}))
    records = [[epoch.valid_mrr for epoch in model.history] for model in (before, after)]
    assert not np.array_equal(before.params["entity"], after.params["entity"]) or records[0] != records[1]


def test_weight_decay_shrinks_params_by_learning_rate(toy):
    step = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 400, "epochs": 1}
    start, undecayed, decayed = (
        train_with(toy, **(step | x)).params["entity"] for x in ({"epochs": 0}, {}, {"weight_decay": 2})
    )
    np.testing.assert_allclose(undecayed - decayed, 0.2 * start, atol=1e-12)


def test_tucker_core_update_is_scaled_by_one_tenth(toy):
    step = {"model": "tucker", "learning_rate": 0.5, "batch_size": 1000, "group_size": 1, "reciprocal": False}
    before, after = (train_with(toy, **step, epochs=epochs).params for epochs in (0, 1))
    step_sizes = {
        name: np.median(abs(after[name] - before[name])) for name in before
    }  # Adagrad's first step is its rate
    assert step_sizes == pytest.approx({"entity": 0.5, "mix": 0.5, "core": 0.05})


def test_best_recipe_on_large_graph_samples_negatives_and_limits_epochs():
    for name in MODELS:
        for size in (GraphSize(20_000, 50, 100_000), GraphSize(20_000, 50, 10**8)):
            _, settings = resolve_recipe(name, "best", size, {})
            assert settings.negatives != "all" and (settings.epochs == 3) == (size.triple_count == 10**8)


def test_averaging_weights_snapshots_cubically(toy):
    snapshots = [train_with(toy, epochs=n).params["entity"] for n in (1, 2, 3)]
    expected = np.average(snapshots, axis=0, weights=[n * (n + 1) * (n + 2) for n in (1, 2, 3)])
    np.testing.assert_allclose(train_with(toy, epochs=3, averaging=True).params["entity"], expected, atol=1e-12)


def test_frequency_and_fact_weights_scale_query_loss(toy):
    full_batch = {"negatives": "all", "penalty": "none", "batch_size": 400, "epochs": 1}
    start = train_with(toy, **(full_batch | {"epochs": 0}))
    losses = []
    for side, anchor, answer in (("head", 2, 0), ("tail", 0, 2)):
        scores = start.scores(toy.train[:, [anchor, 1]], side)
        losses.append(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(200), toy.train[:, answer]])
    counts = np.bincount(toy.train[:, ::2].ravel())
    by_answer = (0.1 + 0.9 * counts / counts.max())[toy.train[:, ::2].T]
    assert train_with(toy, **full_batch, frequency_weighting=True).history[0].loss == pytest.approx(
        np.average(losses, weights=by_answer)
    )
    weighted = replace(toy, weights={"train": np.arange(200.0) ** 2})
    weights = weighted.compute_loss_weights()
    assert train_with(weighted, **full_batch).history[0].loss == pytest.approx(
        np.average(losses, weights=[weights, weights])
    )


@pytest.mark.parametrize("model", ["rescal", "rescal-als"])
def test_heavy_facts_rank_higher_and_keep_weight_after_grow(toy, model, tmp_path):
    is_heavy = np.arange(200) % 2 == 0
    graph = npembed.Graph(toy.entities, toy.relations, toy.train, weights={"train": np.where(is_heavy, 50, 1)})
    train(graph, model, dim=6).save(tmp_path / "m")
    loaded = npembed.load(tmp_path / "m")
    ranks = evaluate(loaded, graph, split="train").ranks
    assert ranks[is_heavy].mean() < 0.7 * ranks[~is_heavy].mean()
    grown = npembed.grow(loaded, [("new", "a", "e1")], epochs=0).fact_weights
    assert grown[0] / grown[1] == pytest.approx(50) and grown[-1] == pytest.approx(np.median(grown))


def test_bfloat16_rounds_products_to_three_digits(toy):
    step = {"backend": "jax", "dtype": "float32", "negatives": "all", "epochs": 1, "batch_size": 400, "init_scale": 1}
    exact, rounded = (train_with(toy, **step, precision=x).history[0].loss for x in ("highest", "bfloat16"))
    assert 1e-6 < abs(rounded / exact - 1) < 1e-2


def test_jax_backend_inherits_precision_and_rejects_float64_on_tpu(monkeypatch):
    with jax.default_matmul_precision("highest"), choose_backend("jax").make_context():
        assert jax.config.jax_default_matmul_precision == "highest"
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(InputError, match="not supported on a TPU"):
        choose_backend("jax", "float64")


def test_long_run_without_jax_logs_advice_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "jax", None)
    backend_choice._log_jax_recommendation.cache_clear()
    choose_backend("auto", numpy_seconds=10)
    choose_backend("numpy", numpy_seconds=100)
    assert not caplog.text
    assert [choose_backend("auto", numpy_seconds=100).name for _ in range(2)] == ["numpy", "numpy"]
    assert caplog.text.count("faster with JAX") == 1


def test_best_recipe_on_exclusive_relations_enables_relation_prediction(toy):
    exclusive = [(a, (a + 2 * b) % 5, b) for a in range(20) for b in range(20)]
    chosen, other = (train(graph, "complex", "best", epochs=0, dim=4).settings for graph in (exclusive, toy))
    assert chosen["relation_prediction"] > 0 and not chosen["reciprocal"]
    assert other["relation_prediction"] == 0 and other["reciprocal"]


@pytest.mark.parametrize("dim", [4, 10])
def test_resized_pretrained_vectors_preserve_products_and_freeze(toy, dim):
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(20, 3)) @ generator.normal(size=(3, 7))
    options = {"pretrained": (toy.entities[:20], vectors), "dim": dim}
    frozen, free, start = (
        train_with(toy, **options, **x).params["entity"] for x in ({"freeze": True}, {}, {"epochs": 0})
    )
    np.testing.assert_allclose(frozen[:20] @ frozen[:20].T, vectors @ vectors.T, atol=1e-9)
    assert (frozen[20:] != start[20:]).all() and (free != start).all()


def test_large_recipe_scores_all_entities_and_falls_back_on_best():
    dense, huge = GraphSize(20_000, 50, 300_000), GraphSize(10**6, 50, 10**7)
    assert [resolve_recipe("complex", "large", size, {})[1].negatives for size in (dense, huge)] == ["all", 8192]
    assert resolve_recipe("transh", "large", dense, {}) == resolve_recipe("transh", "best", dense, {})


def test_small_translation_best_recipe_is_default_unless_relations_are_exclusive():
    size = GraphSize(100, 20, 5000)
    assert resolve_recipe("transe", "best", size, {}) == resolve_recipe("transe", "default", size, {})
    assert resolve_recipe("transe", "best", size._replace(is_exclusive=True), {})[1].dim == 64
